//! The server says "no responders" only of a message that it gave to nobody.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpStream,
};

use landfall_checker::Model;
use landfall_drivers::Fate;
use serde_json::{Value, json};

use crate::{
    assert_fails, assert_only_an_unsent_write_is_definite, request,
    server::{PORT, Server, System},
};

fn start() -> Server {
    let script = r#"exec nats-server --jetstream --store_dir . --addr "$IP" --port "$PORT""#;
    Server::start(System { driver: "nats", model: Model::Log }, script)
}

/// A request to JetStream's API, without the driver.
fn manage(server: &Server, subject: &str, body: &Value) {
    let (mut stream, body) = (TcpStream::connect((server.ip, PORT)).unwrap(), body.to_string());
    let publish = format!("PUB $JS.API.{subject} answer {}\r\n{body}\r\n", body.len());
    write!(stream, "CONNECT {{}}\r\nSUB answer 1\r\n{publish}").unwrap();
    let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
    let answer = lines.find(|line| line.starts_with('{')).unwrap();
    assert!(!answer.contains("\"error\""), "{answer}");
}

#[test]
#[ignore = "needs NATS"]
fn only_an_unsent_write_is_definite() {
    assert_only_an_unsent_write_is_definite(start(), "append", "PUB landfall.");
}

#[test]
#[ignore = "needs NATS"]
fn no_responders_is_definite_and_an_error_of_jetstream_is_not() {
    let server = start();
    let mut client = server.client(Model::Log, json!({}));
    let mut append = |key, value: u8| client.call(&request("append", key, value.into()));
    assert_fails(append("k1", 1), Fate::Definite, "no responders");
    let one_only =
        json!({ "name": "k1", "subjects": ["landfall.k1"], "max_msgs": 1, "discard": "new" });
    manage(&server, "STREAM.CREATE.k1", &one_only);
    assert_eq!(append("k1", 2), Ok(json!(0)));
    assert_fails(append("k1", 3), Fate::Unknown, "maximum messages");
    assert_fails(append("k 1", 4), Fate::DriverBroke, "cannot name a stream");
    assert_eq!(client.call(&request("read", "k1", Value::Null)), Ok(json!([2])));
    assert_fails(client.call(&request("read", "k2", Value::Null)), Fate::Unknown, "not found");
}

#[test]
#[ignore = "needs NATS"]
fn a_read_goes_on_past_missing_messages() {
    let server = start();
    let mut client = server.client(Model::Log, json!({}));
    client.prepare(&["k1".into()]).unwrap();
    let mut log = Vec::from_iter((0..40).map(Value::from));
    log.iter().for_each(|value| _ = client.call(&request("append", "k1", value.clone())).unwrap());
    for offset in [0, 3].into_iter().chain(6..20) {
        manage(&server, "STREAM.MSG.DELETE.k1", &json!({ "seq": offset + 1 }));
        log[offset] = Value::Null;
    }
    for offset in [0, 5, 10, 39, 40] {
        assert_eq!(client.call(&request("read", "k1", offset.into())), Ok(log[offset..].into()));
    }
}

#[test]
#[ignore = "needs NATS"]
fn it_takes_a_password_and_tls() {
    let script = r#"exec nats-server --jetstream --store_dir . --addr "$IP" --port "$PORT" --user tester --pass "$(cat right)" \
        --tlsverify --tlscert server.crt --tlskey server.key --tlscacert ca.crt"#;
    crate::access::assert_it_takes_a_password_and_tls(
        System { driver: "nats", model: Model::Log },
        script,
        ["append", "read"],
    );
}
