//! One client's watch of one key. Events are passed on as they come: none is sorted or left out.

use std::{
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::Duration,
};

use serde_json::{Value, json};

use super::gateway::{Gateway, encode, number, value_of};
use crate::{CallError, secrets::cut};

pub struct Watch {
    key: String,
    /// Where a new stream starts: after the last event, as etcd's own client resumes.
    pub next_revision: u64,
    /// How many events it has given.
    pub delivered: u64,
    messages: Option<Receiver<Value>>,
}

impl Watch {
    pub fn new(key: &str, first_revision: u64) -> Self {
        Self { key: key.into(), next_revision: first_revision, delivered: 0, messages: None }
    }

    /// The values that have come, or those of the first message within `patience`.
    pub fn next(
        &mut self,
        gateway: &mut Gateway,
        mut patience: Duration,
    ) -> Result<Vec<Value>, CallError> {
        let messages = self.messages.take().map_or_else(|| self.open(gateway), Ok)?;
        let mut values = Vec::new();
        let ending = loop {
            let message = match messages.recv_timeout(patience) {
                Ok(message) => message,
                Err(RecvTimeoutError::Timeout) => {
                    self.messages = Some(messages);
                    return Ok(values);
                }
                Err(RecvTimeoutError::Disconnected) => break "its stream has ended".into(),
            };
            if !message["result"].is_object() || message["result"]["canceled"] == true {
                break cut(message, 200);
            }
            for event in message["result"]["events"].as_array().into_iter().flatten() {
                values.push(value_of(&event["kv"]));
                (self.next_revision, patience) =
                    (number(&event["kv"]["mod_revision"]) + 1, Duration::ZERO);
                self.delivered += 1;
            }
        };
        if values.is_empty() {
            Err(CallError::definite(format!("the watch is over: {ending}")))
        } else {
            Ok(values)
        }
    }

    fn open(&self, gateway: &mut Gateway) -> Result<Receiver<Value>, CallError> {
        let request = json!({ "create_request": { "key": encode(&self.key), "start_revision": self.next_revision.to_string() } });
        let (stream, (sender, messages)) = (gateway.stream("watch", &request)?, mpsc::channel());
        thread::spawn(move || {
            stream.map_while(Result::ok).try_for_each(|message| sender.send(message))
        });
        Ok(messages)
    }
}
