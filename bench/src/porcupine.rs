//! porcupine-rs as a program. It has no parser, so it gets Landfall's, and the two differ only in
//! their search.

use std::{fs::File, io::BufReader, path::PathBuf};

use anyhow::{Result, ensure};
use landfall_checker::History;
use porcupine_rs::{Model, Operation, check_operations};

#[derive(Clone, Debug)]
struct Register;

#[derive(Clone, Debug)]
enum Call {
    Read(Option<u64>),
    Write(Option<u64>),
    /// A cas that timed out may also have found another value.
    Cas {
        old: Option<u64>,
        new: Option<u64>,
        timed_out: bool,
    },
}

impl Model for Register {
    type State = Option<u64>;
    type Op = Call;
    type Metadata = ();

    fn init() -> Option<u64> {
        None
    }

    fn step(holds: &Option<u64>, call: &Call) -> (bool, Option<u64>) {
        match *call {
            Call::Read(seen) => (seen == *holds, *holds),
            Call::Write(new) => (true, new),
            Call::Cas { old, new, .. } if old == *holds => (true, new),
            Call::Cas { timed_out, .. } => (timed_out, *holds),
        }
    }
}

pub fn run(paths: &[PathBuf]) -> Result<()> {
    let mut all_valid = true;
    for path in paths {
        all_valid &= is_linearizable(&History::read(BufReader::new(File::open(path)?))?);
    }
    ensure!(all_valid, "a history is invalid");
    Ok(())
}

/// Failures and unanswered reads are left out, which spares the peer work.
fn is_linearizable(history: &History) -> bool {
    let calls = history.operations().filter_map(|operation| {
        let timed_out = operation.timeout_marker;
        let op = match operation.op_type.as_str() {
            _ if operation.error.is_some() && !timed_out => return None,
            "read" if timed_out => return None,
            "read" => Call::Read(operation.output.as_u64()),
            "write" => Call::Write(operation.input.as_u64()),
            _ => Call::Cas {
                old: operation.input[0].as_u64(),
                new: operation.input[1].as_u64(),
                timed_out,
            },
        };
        let call_time = operation.invoke_ts.cast_signed();
        let return_time = operation.complete_ts.map_or(i64::MAX, u64::cast_signed);
        Some(Operation::<Register> { client_id: None, call_time, return_time, op, metadata: None })
    });
    check_operations(&calls.collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use landfall_checker::{Model, Options, Validity, check};

    use super::*;
    use crate::register::{Planted, Shape, generate};

    #[test]
    fn landfall_and_the_peer_agree_on_small_histories_and_find_what_was_planted() {
        let plants = [Planted::Nothing, Planted::RareValue, Planted::Flips, Planted::Scrambled];
        for (seed, planted) in (0..80).zip(plants.into_iter().cycle()) {
            let shape =
                Shape { operations: 60, clients: 3, timeouts: 0.05, values: Some(5), planted };
            let mut edn = Vec::new();
            generate(shape, seed, &mut edn).unwrap();
            let history = History::read(&edn[..]).unwrap();
            let ours = check(&history, &Options::new(Model::CasRegister)).unwrap().result;
            let theirs =
                if is_linearizable(&history) { Validity::Valid } else { Validity::Invalid };
            assert_eq!(ours, theirs, "seed {seed}");
            let is_as_expected = (theirs == Validity::Valid) == (planted == Planted::Nothing);
            assert!(planted == Planted::Scrambled || is_as_expected, "seed {seed}");
        }
    }
}
