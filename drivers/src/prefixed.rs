//! Keeps a run's keys apart from the keys of earlier runs, and from the data of a cluster's owner.

use serde_json::Value;

use crate::{CallError, Client, Request};

/// The system sees each key after the prefix, and the history sees it without.
pub struct Prefixed {
    pub client: Box<dyn Client>,
    pub prefix: String,
}

impl Client for Prefixed {
    fn ready(&mut self) -> Result<(), CallError> {
        self.client.ready()
    }

    fn prepare(&mut self, keys: &[String]) -> Result<(), CallError> {
        self.client.prepare(&Vec::from_iter(keys.iter().map(|key| self.prefix.clone() + key)))
    }

    fn leads_in_term(&mut self) -> Result<Option<u64>, CallError> {
        self.client.leads_in_term()
    }

    fn call(&mut self, request: &Request) -> Result<Value, CallError> {
        self.send(request, |client, request| client.call(request))
    }

    fn read_own(&mut self, read: &Request) -> Result<Value, CallError> {
        self.send(read, |client, read| client.read_own(read))
    }
}

impl Prefixed {
    fn send(
        &mut self,
        request: &Request,
        call: fn(&mut dyn Client, &Request) -> Result<Value, CallError>,
    ) -> Result<Value, CallError> {
        let (mut request, prefix) = (request.clone(), self.prefix.as_str());
        if !request.key.is_empty() {
            request.key.insert_str(0, prefix);
        }
        if request.op_type != "txn" {
            return call(&mut *self.client, &request);
        }
        keys_of(&mut request.input).for_each(|key| key.insert_str(0, prefix));
        let mut steps = call(&mut *self.client, &request)?;
        for key in keys_of(&mut steps).filter(|key| key.starts_with(prefix)) {
            key.drain(..prefix.len());
        }
        Ok(steps)
    }
}

fn keys_of(steps: &mut Value) -> impl Iterator<Item = &mut String> {
    steps.as_array_mut().into_iter().flatten().filter_map(|step| match step.get_mut(1)? {
        Value::String(key) => Some(key),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Answers with the key that the system sees, or with a transaction's steps.
    struct Echo;

    impl Client for Echo {
        fn ready(&mut self) -> Result<(), CallError> {
            Ok(())
        }

        fn leads_in_term(&mut self) -> Result<Option<u64>, CallError> {
            Ok(None)
        }

        fn call(&mut self, Request { key, input, .. }: &Request) -> Result<Value, CallError> {
            Ok(if input.is_array() { json!([["r", input[0][1], input[0][1]]]) } else { json!(key) })
        }
    }

    #[test]
    fn the_system_sees_the_prefix_and_the_history_does_not() {
        let request = |op_type: &str, key: &str, input| Request {
            op_type: op_type.into(),
            key: key.into(),
            input,
        };
        let mut client = Prefixed { client: Box::new(Echo), prefix: "a-".into() };
        assert_eq!(client.call(&request("read", "k", json!(null))), Ok(json!("a-k")));
        let steps = client.call(&request("txn", "", json!([["r", "k", null]])));
        assert_eq!(steps, Ok(json!([["r", "k", "a-k"]])));
    }
}
