//! How the etcd driver classes failures. Its successes are tested against real etcd, by the
//! controller's tests.

use std::{
    io::{Read, Write},
    net::TcpListener,
    thread,
    time::Duration,
};

use landfall_checker::Model;
use landfall_drivers::{CallError, Endpoint, Fate, Request, by_name};
use serde_json::json;

fn cas(port: u16) -> CallError {
    let driver = by_name("etcd", json!({ "port": port }), Model::Register).unwrap();
    let mut client =
        driver.client(&Endpoint::alone([127, 0, 0, 1].into(), Duration::from_millis(500)));
    client
        .call(&Request { op_type: "cas".into(), key: "k".into(), input: json!([1, 2]) })
        .unwrap_err()
}

/// The error that a server's response leads to. `None` hangs up instead.
fn error_for(response: Option<&'static str>) -> CallError {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            let (mut stream, _) = listener.accept().unwrap();
            assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
            if let Some(response) = response {
                stream.write_all(response.as_bytes()).unwrap();
                _ = stream.read_to_end(&mut Vec::new());
            }
        });
        let error = cas(listener.local_addr().unwrap().port());
        listener.set_nonblocking(true).unwrap();
        assert!(listener.accept().is_err(), "the request was sent again");
        error
    })
}

#[test]
fn only_a_refused_connection_is_a_definite_failure() {
    // Bound but not listening: nobody else can take the port, and connections are refused.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let connected = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    assert!(cas(connected.local_addr().unwrap().port()).is_definite());

    assert!(!error_for(None).is_definite());
    assert!(!error_for(Some("")).is_definite());
}

#[test]
fn an_error_from_etcd_is_unknown_and_keeps_its_message() {
    let response = "HTTP/1.1 503 X\r\nContent-Length: 28\r\n\r\n{\"message\":\"leader changed\"}";
    let expected = CallError { fate: Fate::Unknown, message: "HTTP 503: leader changed".into() };
    assert_eq!(error_for(Some(response)), expected);
}

#[test]
fn an_empty_success_is_not_taken_for_a_mismatch() {
    assert!(!error_for(Some("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")).is_definite());
}
