//! A bank. Each key is one, whose accounts open at zero and may be overdrawn, so it needs no set-up.

use landfall_checker::{Consistency, Options};
use landfall_drivers::Request;
use landfall_protocol::Nanos;
use serde_json::{Value, json};

use crate::{
    base::Category,
    workloads::{
        generator::{ClientState, Generator},
        spec::{Object, Properties, Workload},
    },
};

const ACCOUNTS: usize = 8;
const LARGEST_AMOUNT: u64 = 100;

pub struct Bank;

impl Workload for Bank {
    fn properties(&self) -> Properties {
        let (usual, only_level) =
            (Properties::of(&[("read", 1), ("transfer", 1)]), Consistency::SnapshotIsolation);
        Properties {
            only_level,
            usual_keys: 1,
            is_sum: true,
            checks: &[Category::Isolation],
            ..usual
        }
    }

    fn apply(&self, object: &mut Object, op_type: &str, input: &Value) -> Option<Value> {
        let balances = &mut object.items;
        balances.resize(ACCOUNTS, 0.into());
        if op_type != "transfer" {
            return (op_type == "read").then(|| balances.iter().cloned().collect());
        }
        for (side, sign) in [("from", -1), ("to", 1)] {
            let balance = balances.get_mut(input[side].as_u64()? as usize)?;
            *balance = (balance.as_i64()? + sign * input["amount"].as_i64()?).into();
        }
        Some(Value::Null)
    }

    fn read_input(&self) -> Value {
        json!({ "accounts": ACCOUNTS })
    }

    fn write_input(&self, _: u64, _: Nanos) -> Value {
        json!({ "from": 0, "to": 1, "amount": 1 })
    }

    fn next(&self, generator: &Generator, client: &mut ClientState) -> Request {
        let ((op_type, key), random) = (generator.draw(client), &mut client.random);
        if op_type == "read" {
            return generator.read(&key);
        }
        let from = random.usize(..ACCOUNTS);
        let to = (from + random.usize(1..ACCOUNTS)) % ACCOUNTS;
        generator.request(
            op_type,
            &key,
            json!({ "from": from, "to": to, "amount": random.u64(1..=LARGEST_AMOUNT) }),
        )
    }

    fn configure(&self, options: Options) -> Options {
        options.total(0).allow_negative(true)
    }

    fn shows(&self, found: &Value, writes: &[(Request, Value)]) -> bool {
        found[1].as_u64() >= Some(writes.len() as u64)
    }
}
