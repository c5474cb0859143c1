//! Models whose operations are transactions of a few steps, each `[verb, key, value]`.

use landfall_drivers::Request;
use serde_json::{Value, json};

use crate::{
    base::Category,
    workloads::{
        generator::{ClientState, Generator, transaction},
        spec::{Object, Properties, Workload, holds},
    },
};

const MOST_STEPS: usize = 4;
const TRANSACTIONAL: Properties = Properties {
    has_transactions: true,
    writes_per_key: Some(32),
    checks: &[Category::Isolation],
    decides: &[(Category::Safety, &[]), (Category::Isolation, &[])],
    ..Properties::of(&[])
};

pub struct ListAppend;
pub struct RwRegister;

impl Workload for ListAppend {
    fn properties(&self) -> Properties {
        Properties { operations: &[("r", 1), ("append", 1)], ..TRANSACTIONAL }
    }

    fn apply(&self, object: &mut Object, verb: &str, input: &Value) -> Option<Value> {
        match verb {
            "r" => return Some(object.items.iter().cloned().collect()),
            "append" => object.items.push_back(input.clone()),
            _ => return None,
        }
        Some(input.clone())
    }

    fn next(&self, generator: &Generator, client: &mut ClientState) -> Request {
        draw_steps(generator, client)
    }

    fn canonical(&self, mut output: Value) -> Value {
        let lists = output.as_array_mut().into_iter().flatten().filter_map(|step| step.get_mut(2));
        lists.filter(|list| list.is_null()).for_each(|list| *list = json!([]));
        output
    }

    fn shows(&self, found: &Value, writes: &[(Request, Value)]) -> bool {
        writes.last().is_some_and(|(last, _)| holds(&found[0][2], &last.input[0][2]))
    }
}

impl Workload for RwRegister {
    fn properties(&self) -> Properties {
        Properties { operations: &[("r", 1), ("w", 1)], ..TRANSACTIONAL }
    }

    fn apply(&self, object: &mut Object, verb: &str, input: &Value) -> Option<Value> {
        if verb == "w" {
            object.value = input.clone();
        }
        matches!(verb, "r" | "w").then(|| object.value.clone())
    }

    fn next(&self, generator: &Generator, client: &mut ClientState) -> Request {
        draw_steps(generator, client)
    }

    fn shows(&self, found: &Value, writes: &[(Request, Value)]) -> bool {
        writes.last().is_some_and(|(last, _)| found[0][2] == last.input[0][2])
    }
}

fn draw_steps(generator: &Generator, client: &mut ClientState) -> Request {
    let steps = (0..client.random.usize(1..=MOST_STEPS)).map(|_| {
        let (verb, key) = generator.draw(client);
        json!([verb, key, (verb != "r").then(|| generator.new_value())])
    });
    transaction(steps.collect())
}
