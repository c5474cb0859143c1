//! A limit on time or memory gives `unknown`, whichever work it interrupts.

use std::{
    io::{self, BufReader, Read},
    time::Duration,
};

use landfall_checker::{Model, Options, Validity, check, check_reader};

use crate::{
    linearizability::simulation::Workload,
    support::{history, options, script},
    transactions::examples::committed,
};

#[test]
fn a_limit_stops_each_checker() {
    let model = Model::Counter;
    let workload =
        Workload { model, ops: 2000, clients: 5, values: Some(3), latency_max: 9, timeouts: 0.0 };
    for (rule, history, bytes) in [
        ("register", history(&script("1 2 write 1; 3 4 read - 1")), 1),
        ("counter linearizable", history(&workload.run(&mut fastrand::Rng::with_seed(0))), 200_000),
        ("set", history(&script("1 2 add 1; 3 4 read - [1]")), 100),
        ("rw-register", committed(&["[:w :x 1]", "[:r :x 1]"]), 100),
    ] {
        for (limit, options) in [
            ("time limit", options(rule).time_limit(Duration::ZERO)),
            ("memory limit", options(rule).memory_limit(bytes)),
        ] {
            let report = check(&history, &options).unwrap();
            assert_eq!((report.result, report.checked), (Validity::Unknown, 0), "{report}");
            assert!(report.reason.as_ref().unwrap().contains(limit), "{report}");
        }
    }
}

/// The same bytes over and over, for a gigabyte.
fn endless(record: &'static [u8]) -> impl io::BufRead {
    struct Cycle(std::iter::Cycle<std::slice::Iter<'static, u8>>);
    impl Read for Cycle {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            buffer.iter_mut().zip(&mut self.0).for_each(|(slot, byte)| *slot = *byte);
            Ok(buffer.len())
        }
    }
    BufReader::new(Cycle(record.iter().cycle()).take(1 << 30))
}

#[test]
fn a_history_too_big_to_read_within_the_limits_is_unknown() {
    let writes = b"{:type :invoke :f :write :value 1} {:type :ok :f :write :value 1}\n";
    let register = || Options::new(Model::Register);
    for (input, options, limit) in [
        (&writes[..], register().memory_limit(1 << 20), "memory limit"),
        (writes, register().time_limit(Duration::ZERO), "time limit"),
        (b"chatter in a log\n", register().time_limit(Duration::ZERO), "time limit"),
    ] {
        let report = check_reader(endless(input), &options).unwrap();
        assert_eq!(report.result, Validity::Unknown);
        assert!(report.reason.as_ref().unwrap().contains(limit), "{report}");
    }
}
