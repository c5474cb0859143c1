//! Two small histories of a workload whose verdicts are known, to try a checker on.

use fastrand::Rng;
use landfall_checker::Operation;
use landfall_drivers::{Client, Request};
use serde_json::{Value, json};

use super::{
    generator::{ClientState, Generator},
    options::WorkloadOptions,
    reference::Reference,
    spec::Reads,
};

const OPERATIONS: usize = 60;
const STEP: u64 = 1_000_000;

/// One client takes turns on two nodes of a correct system, and then reads every key on both.
pub fn good(workload: &WorkloadOptions) -> Vec<Operation> {
    let (mut client, properties) = (Reference::new(workload.spec), workload.properties());
    let generator = Generator::new(&WorkloadOptions { keys: 2, ..workload.clone() }, "k");
    let (mut history, mut state) = (Vec::new(), ClientState::new(Rng::with_seed(1), false));
    let mut perform = |request: &Request| {
        let (op_id, result) = (history.len() as u64 + 1, client.call(request));
        history.push(Operation {
            op_id,
            process_id: 1,
            invoke_ts: 2 * op_id * STEP,
            complete_ts: Some((2 * op_id + 1) * STEP),
            op_type: request.op_type.clone(),
            key: (!request.key.is_empty()).then_some(request.key.as_str()).into(),
            input: request.input.clone(),
            output: result.clone().unwrap_or_default(),
            node_seen: Some(format!("n{}", op_id % 2 + 1)),
            ..Operation::default()
        });
        result
    };
    for _ in 0..OPERATIONS {
        let request = generator.next(&mut state);
        let result = perform(&request);
        generator.note(&mut state, request, result);
    }
    for key in generator.keys() {
        _ = perform(&generator.write(&key));
        while properties.reads == Reads::Consume
            && perform(&generator.read(&key)).is_ok_and(|next| !next.is_null())
        {}
        // A lease, which is held by now, is asked for and refused instead.
        let last =
            || if properties.has_reads() { generator.read(&key) } else { generator.write(&key) };
        for request in [last(), last()] {
            _ = perform(&request);
        }
    }
    history
}

/// The same, but its last read finds only what nobody wrote, or a held lease is granted.
pub fn bad(workload: &WorkloadOptions) -> Vec<Operation> {
    let mut history = good(workload);
    let output = &mut history.last_mut().expect("it ends with reads").output;
    let found = if workload.properties().has_transactions { &mut output[0][2] } else { output };
    *found = if found.is_array() { json!([-1]) } else { Value::from(-1) };
    history
}
