//! Any error of etcd's can come after the entry was replicated.

use std::{
    io::{Read, Write},
    net::TcpListener,
    thread,
};

use landfall_checker::Model;
use landfall_drivers::Fate;
use landfall_testkit::eventually;
use serde_json::json;

use crate::{
    assert_fails, assert_only_an_unsent_write_is_definite, request,
    server::{Server, System},
};

const ETCD: System = System { driver: "etcd", model: Model::Set };
const START: &str = r#"client=http://$IP:$PORT peer=http://$IP:$((PORT + 1))
    exec etcd --data-dir data --max-request-bytes 1000 --initial-cluster "default=$peer" \
        --listen-client-urls "$client" --advertise-client-urls "$client" \
        --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer""#;

#[test]
#[ignore = "needs etcd"]
fn only_an_unsent_write_is_definite() {
    assert_only_an_unsent_write_is_definite(Server::start(ETCD, START), "add", "kv/put");
}

#[test]
#[ignore = "needs etcd"]
fn an_error_is_unknown_and_keeps_its_message() {
    let server = Server::start(ETCD, START);
    let large = request("cas", "k", json!([null, "x".repeat(2_000)]));
    let result = server.client(Model::Register, json!({})).call(&large);
    assert_fails(result, Fate::Unknown, "HTTP 400: etcdserver: request is too large");
}

#[test]
fn the_empty_success_of_another_server_is_not_taken_for_a_mismatch() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}").unwrap();
        _ = stream.read_to_end(&mut Vec::new());
    });
    let mut client = ETCD.client(address.ip(), Model::Register, json!({ "port": address.port() }));
    assert_fails(client.call(&request("cas", "k", json!([1, 2]))), Fate::Unknown, "HTTP 200");
}

#[test]
#[ignore = "needs etcd"]
fn it_takes_a_password_and_tls() {
    let script = r#"client=https://$IP:$PORT peer=http://$IP:$((PORT + 1))
    manage() { etcdctl --endpoints "$client" --cacert ca.crt --cert client.crt --key client.key "$@"; }
    (
        for _ in $(seq 20); do manage user add "root:$(cat right)" && break; done
        manage user add "tester:$(cat right)"
        manage user grant-role tester root
        manage auth enable
    ) &
    exec etcd --data-dir data --initial-cluster "default=$peer" --bcrypt-cost 4 \
        --cert-file server.crt --key-file server.key --client-cert-auth --trusted-ca-file ca.crt \
        --listen-client-urls "$client" --advertise-client-urls "$client" \
        --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer""#;
    crate::access::assert_it_takes_a_password_and_tls(ETCD, script, ["add", "read"]);
}

#[test]
#[ignore = "needs etcd"]
fn a_watch_goes_on_after_its_last_event_when_the_server_is_back_and_ends_at_a_compaction() {
    let mut server = Server::start(ETCD, START);
    let [mut writer, mut watcher] = [0; 2].map(|_| server.client(Model::Watch, json!({})));
    let mut seen = Vec::new();
    for offset in 0..3 {
        assert_eq!(writer.call(&request("write", "k", json!(offset + 7))), Ok(json!(offset)));
        eventually("the event comes", || {
            let events =
                watcher.call(&request("watch", "k", seen.len().into())).unwrap_or(json!([]));
            seen.extend(events.as_array().unwrap().clone());
            seen.len() > offset
        });
        server.stop();
        server.run(START);
        server.await_ready();
    }
    let replay = request("watch", "k", json!(null));
    assert_eq!([Ok(seen.into()), watcher.call(&replay)], [0; 2].map(|_| Ok(json!([7, 8, 9]))));
    server.shell(r#"etcdctl --endpoints "$IP:$PORT" compact --physical 4"#);
    assert_fails(watcher.call(&replay), Fate::Definite, "compact_revision");
}

#[test]
#[ignore = "needs etcd"]
fn a_lease_is_held_until_it_is_released_or_runs_out() {
    let server = Server::start(ETCD, START);
    let mut clients = [0; 2].map(|_| server.client(Model::Lease, json!({})));
    let mut call = |owner: usize, name| {
        clients[owner]
            .call(&request(name, "k", json!({ "owner": owner, "ttl": 2_000_000_000 })))
            .unwrap()
    };
    assert_eq!(
        [call(0, "acquire"), call(1, "release"), call(1, "acquire"), call(0, "renew")],
        [json!(true), json!(null), json!(false), json!(true)]
    );
    eventually("it runs out", || call(1, "acquire") == true);
    assert_eq!(
        [call(0, "renew"), call(1, "release"), call(0, "acquire")],
        [json!(false), json!(null), json!(true)]
    );
}
