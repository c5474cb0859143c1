//! Any error of etcd's can come after the entry was replicated.

use std::{
    io::{Read, Write},
    net::TcpListener,
    thread,
};

use landfall_checker::Model;
use landfall_drivers::Fate;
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
