//! The `model` driver: a correct system in memory. Checkers are calibrated on it, and a
//! differential oracle compares results with it.

use std::{collections::HashMap, sync::Arc};

use landfall_checker::Model;
use landfall_drivers::{CallError, Client, Driver, Endpoint, Request};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::spec::{Answer, Object, Workload};

pub const REFERENCE: &str = "model";

#[derive(Clone)]
pub struct Reference {
    workload: &'static dyn Workload,
    objects: Arc<Mutex<HashMap<String, Object>>>,
}

impl Reference {
    pub fn new(workload: &'static dyn Workload) -> Self {
        Self { workload, objects: Arc::default() }
    }
}

impl Driver for Reference {
    fn client(&self, _: &Endpoint) -> Box<dyn Client> {
        Box::new(self.clone())
    }

    fn serves(&self, _: Model) -> bool {
        true
    }
}

impl Client for Reference {
    fn ready(&mut self) -> Result<(), CallError> {
        Ok(())
    }

    fn leads_in_term(&mut self) -> Result<Option<u64>, CallError> {
        Ok(None)
    }

    fn call(&mut self, request: &Request) -> Answer {
        let (mut objects, Request { op_type, key, input }) = (self.objects.lock(), request);
        let mut apply = |op_type: &str, key: &str, input: &Value| {
            self.workload.apply(objects.entry(key.into()).or_default(), op_type, input)
        };
        let output = match input.as_array().filter(|_| op_type == "txn") {
            Some(steps) => {
                let take = |step: &Value| {
                    let output = apply(step[0].as_str()?, step[1].as_str()?, step.get(2)?)?;
                    Some(json!([step[0], step[1], output]))
                };
                steps.iter().map(take).collect()
            }
            None => apply(op_type, key, input),
        };
        output.ok_or_else(|| CallError::unsupported(request))
    }
}
