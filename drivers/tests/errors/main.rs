//! How each built-in driver classes failures, on its real server. A failure that is wrongly called
//! definite blames the system for a write that "never happened", so each test looks at what did.

mod access;
mod amqp;
mod etcd;
mod mongodb;
mod mysql;
mod nats;
mod postgres;
mod proxy;
mod redis;
mod server;
mod zookeeper;

use landfall_checker::Model;
use landfall_drivers::{CallError, Fate, Request};
use landfall_testkit::eventually;
use serde_json::{Value, json};

use self::{
    proxy::{Loss, Proxy},
    server::{Server, System},
};

fn request(op_type: &str, key: &str, input: Value) -> Request {
    Request { op_type: op_type.into(), key: key.into(), input }
}

#[track_caller]
fn assert_fails(result: Result<Value, CallError>, fate: Fate, text: &str) {
    let is_so = |error: &CallError| error.fate == fate && error.message.contains(text);
    assert!(result.as_ref().is_err_and(is_so), "{result:?} is not {fate:?} with {text:?}");
}

/// What every driver has to do. `op_type` adds to a list, and is in force once the server has read
/// `request_text`.
fn assert_only_an_unsent_write_is_definite(mut server: Server, op_type: &str, request_text: &str) {
    let System { model, .. } = server.system;
    let keys = ["k1", "k2"].map(String::from);
    let mut observer = server.client(model, json!({}));
    observer.prepare(&keys).unwrap();
    for (loss, key) in [Loss::HangUp, Loss::Silence].into_iter().zip(&keys) {
        let proxy = Proxy::before(&server);
        let mut client = proxy.client(model);
        client.ready().unwrap();
        proxy.lose_the_answer_to(request_text, loss);
        assert_fails(client.call(&request(op_type, key, json!(7))), Fate::Unknown, "");
        assert_eq!(proxy.times_sent(), 1);
        let read = request("read", key, Value::Null);
        eventually("the write shows", || observer.call(&read) == Ok(json!([7])));
        assert_eq!(client.call(&read), Ok(json!([7])), "the next call gets its own answer");
    }
    server.stop();
    let refused = server.client(model, json!({})).call(&request(op_type, "k1", json!(8)));
    assert_fails(refused, Fate::Definite, "refused");
}

/// One after another, so a correct system has one answer to each.
fn assert_serves_registers_and_transactions(server: &Server) {
    let call = |model, op_type, key, input| {
        server.client(model, json!({})).call(&request(op_type, key, input))
    };
    let swaps = [json!([null, 1]), json!([null, 2]), json!([1, 3]), json!([1, 4])];
    let swapped = swaps.map(|pair| call(Model::Register, "cas", "r", pair) == Ok(json!(true)));
    assert_eq!(
        (swapped, call(Model::Register, "read", "r", Value::Null)),
        ([true, false, true, false], Ok(json!(3)))
    );
    let steps = json!([["r", "l", null], ["append", "l", 1], ["append", "l", 2], ["r", "l", null]]);
    let taken = call(Model::ListAppend, "txn", "", steps).unwrap();
    assert_eq!([&taken[0][2], &taken[3][2]], [&json!([]), &json!([1, 2])]);
    for (from, to) in [(0, 1), (1, 2), (0, 1)] {
        call(Model::Bank, "transfer", "b", json!({ "from": from, "to": to, "amount": 5 })).unwrap();
    }
    assert_eq!(call(Model::Bank, "read", "b", json!({ "accounts": 4 })), Ok(json!([-10, 5, 5, 0])));
}
