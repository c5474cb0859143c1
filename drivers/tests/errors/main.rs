//! How each built-in driver classes failures, on its real server. A failure that is wrongly called
//! definite blames the system for a write that "never happened", so each test looks at what did.

mod etcd;
mod nats;
mod postgres;
mod proxy;
mod redis;
mod server;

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
