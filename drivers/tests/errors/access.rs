//! A server that takes only TLS, a client's certificate and a password.

use serde_json::{Value, json};

use crate::{
    request,
    server::{Server, System},
};

/// Those of the server and of the client are also in one file each, with their keys.
const CERTIFICATES: &str = r#"
    make() { name=$1; shift; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
        -subj "/O=$name" -keyout "$name.key" -out "$name.crt" "$@"; }
    make ca
    make stranger
    for name in server client; do
        make $name -CA ca.crt -CAkey ca.key -addext "subjectAltName=IP:$IP" -addext basicConstraints=CA:FALSE
        cat $name.crt $name.key >$name.pem
    done
    echo Right-0ne >right
    echo Wrong-0ne >wrong"#;

/// `script` starts it for the user `tester`, whose password is in the file `right`.
pub fn assert_it_takes_a_password_and_tls(system: System, script: &str, [write, read]: [&str; 2]) {
    let mut server = Server::unstarted(system);
    server.shell(CERTIFICATES);
    let folder = server.folder.path().to_owned();
    let tls = |ca| json!({ "ca": folder.join(ca), "identity": folder.join("client.pem") });
    let password = |name| json!({ "file": folder.join(name) });
    server.options =
        json!({ "user": "tester", "password": password("right"), "tls": tls("ca.crt") });
    server.run(script);
    server.await_ready();

    let (mut client, read) =
        (server.client(system.model, json!({})), request(read, "k1", Value::Null));
    client.prepare(&["k1".into()]).unwrap();
    client.call(&request(write, "k1", json!(7))).unwrap();
    for wrong in [
        json!({ "password": password("wrong") }),
        json!({ "tls": tls("stranger.crt") }),
        json!({ "tls": null }),
    ] {
        let error =
            server.client(system.model, wrong.clone()).call(&read).expect_err(&wrong.to_string());
        assert!(!error.message.contains("-0ne"), "{error:?}");
    }
    let found = client.call(&read).unwrap();
    assert_eq!(found.get(0).unwrap_or(&found), 7);
}
