//! Models whose operations are transactions of a few steps, each `[verb, key, value]`.

use landfall_checker::Consistency;
use landfall_drivers::Request;
use landfall_protocol::Nanos;
use serde_json::{Value, json};

use crate::{
    base::Category,
    workloads::{
        generator::{ClientState, Generator, transaction},
        spec::{Object, Properties, Workload, holds},
    },
};

const MOST_STEPS: usize = 4;
const LARGEST_GROUP: usize = 16;
const TRANSACTIONAL: Properties = Properties {
    has_transactions: true,
    // A key that is soon retired is often new, so that the inserts which make it race.
    writes_per_key: &[32, 4],
    checks: &[Category::Isolation],
    decides: &[(Category::Safety, &[]), (Category::Isolation, &[])],
    ..Properties::of(&[])
};

pub struct ListAppend;
pub struct RwRegister;
/// Each key is written once, alone, and the latest keys are read together.
pub struct LongFork;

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

impl Workload for LongFork {
    fn properties(&self) -> Properties {
        let (operations, only_level) = (&[("r", 1), ("w", 1)], Consistency::SnapshotIsolation);
        Properties { operations, only_level, writes_per_key: &[1], decides: &[], ..TRANSACTIONAL }
    }

    fn apply(&self, object: &mut Object, verb: &str, input: &Value) -> Option<Value> {
        RwRegister.apply(object, verb, input)
    }

    /// The key tells the writes apart.
    fn write_input(&self, _: u64, _: Nanos) -> Value {
        1.into()
    }

    fn next(&self, generator: &Generator, client: &mut ClientState) -> Request {
        let (verb, key) = generator.draw(client);
        if verb != "r" {
            return generator.write(&key);
        }
        let mut keys = generator.keys_in_use();
        client.random.shuffle(&mut keys);
        transaction(keys.iter().take(LARGEST_GROUP).map(|key| json!(["r", key, null])).collect())
    }

    fn shows(&self, found: &Value, writes: &[(Request, Value)]) -> bool {
        RwRegister.shows(found, writes)
    }
}

fn draw_steps(generator: &Generator, client: &mut ClientState) -> Request {
    let steps = (0..client.random.usize(1..=MOST_STEPS)).map(|_| {
        let (verb, key) = generator.draw(client);
        json!([verb, key, (verb != "r").then(|| generator.new_value())])
    });
    transaction(steps.collect())
}
