//! The other ways to read, write and sync. Each is hit, or leaves the fault unproven.

use std::fs;

use landfall_protocol::{CallEffect, CallSelection, Event, Evidence, Fault};
use libc::{EIO, RWF_DSYNC, RWF_SYNC};

use crate::{
    IS_ARM64, agents,
    support::{
        Agent, assert_proven,
        victim::{Victim, calls, calls_on, fail},
    },
};

const COPIES: [&str; 3] = ["copy-sendfile", "copy-range", "copy-splice"];

fn victim_with_sources() -> Victim {
    let victim = Victim::start();
    for source in ["log.source", "other.source"] {
        fs::write(victim.path(source), "12345678").unwrap();
    }
    victim
}

/// Makes each call once on each of two files, and checks its result.
fn make_all(victim: &mut Victim, calls: &[(&str, i32)]) {
    for (call, result) in calls {
        for file in ["log", "other"] {
            assert_eq!(victim.call(1, call, file), [(*result, 1)].into(), "{call}");
        }
    }
}

#[track_caller]
fn assert_escapes(evidence: &Evidence, victim: &Victim, expected: &[(u64, &str)]) {
    let line = |(count, way): &(u64, &str)| {
        format!("{count} {} went round the fault", way.replace("log", &victim.path("log")))
    };
    assert_eq!(evidence.gaps, Vec::from_iter(expected.iter().map(line)));
    assert_eq!(evidence.escaped, Some(expected.iter().map(|(count, _)| count).sum()));
}

#[test]
#[ignore = "needs root"]
fn a_copy_is_a_write_of_one_file_and_a_read_of_the_other() {
    for agent in agents() {
        let mut victim = victim_with_sources();
        for (class, path) in [("write", "log"), ("read", "log.source")] {
            let later = CallSelection { nth: Some(2), count: Some(6), ..calls_on(class, path) };
            let fault = agent.arm(victim.target(), fail(later));
            assert_eq!(victim.call(1, "copy-sendfile", "log"), [(8, 1)].into());
            fs::write(victim.path("log"), "").unwrap();
            for copy in COPIES {
                assert_eq!(victim.call(2, copy, "log"), [(-EIO, 2)].into(), "{class} {copy}");
                assert_eq!(victim.call(1, copy, "other"), [(8, 1)].into(), "{class} {copy}");
            }
            let evidence = agent.heal(fault);
            assert_proven(&evidence);
            assert_eq!((evidence.by_file, evidence.spared), ([(victim.path(path), 6)].into(), 1));
            assert_eq!(victim.size("log"), 0);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_short_write_cuts_a_copy_or_says_that_it_could_not() {
    let (agent, mut victim) = (Agent::start(), victim_with_sources());
    let fault =
        agent.arm(victim.target(), CallEffect::Short { bytes: None }.on(calls_on("write", "log")));
    for copy in COPIES {
        assert_eq!(victim.call(1, copy, "log"), [(4, 1)].into(), "{copy}");
    }
    assert_eq!(victim.call(1, "copy-all", "log"), [(8, 1)].into());
    let evidence = agent.heal(fault);
    assert_eq!((evidence.landed, evidence.spared, evidence.escaped), (3, 0, Some(1)));
}

#[test]
#[ignore = "needs root"]
fn a_sync_fault_hits_synced_writes_and_msync_and_no_other_write() {
    let (agent, mut victim) = (Agent::start(), Victim::start());
    let flagged = [RWF_DSYNC, RWF_SYNC].map(|flags| format!("flagged-{flags}"));
    for run in [None, Some(false)] {
        let effect = CallEffect::Fail { errno: "EIO".into(), run };
        let fault = agent.arm(victim.target(), effect.on(calls_on("sync", "log")));
        for call in ["dsync", "osync", &flagged[0], &flagged[1], "map-sync"] {
            assert_eq!(victim.call(2, call, "log"), [(-EIO, 2)].into(), "{call}");
            assert_eq!(victim.call(1, call, "other"), [(8, 1)].into(), "{call}");
        }
        make_all(&mut victim, &[("write", 8), ("flagged-0", 8)]);
        let evidence = agent.heal(fault);
        assert_proven(&evidence);
        assert_eq!((evidence.by_file, evidence.matched), ([(victim.path("log"), 10)].into(), 10));
    }
}

#[test]
#[ignore = "needs root"]
fn a_write_whose_sync_cannot_lie_escapes() {
    let (agent, mut victim) = (Agent::start(), Victim::start());
    let fault = agent.arm(victim.target(), CallEffect::Lie.on(calls("sync")));
    assert_eq!(victim.call(3, &format!("flagged-{RWF_DSYNC}"), "log"), [(8, 3)].into());
    assert_eq!(victim.call(2, "dsync", "other"), [(8, 2)].into());
    let evidence = agent.heal(fault);
    assert_eq!((evidence.landed, evidence.escaped), (3, Some(2)));
    assert_eq!([victim.size("log"), victim.size("other")], [8, 8]);
}

#[test]
#[ignore = "needs root"]
fn a_trigger_on_syncs_fires_at_a_synced_write() {
    let (agent, mut victim) = (Agent::start(), Victim::start());
    let trigger = agent.arm(victim.target(), CallEffect::Hold { before: false }.on(calls("sync")));
    victim.call(3, "write", "other");
    victim.begin_calls("here", 1, 1, "dsync", "log");
    let event = agent.next_event();
    assert!(matches!(event, Event::Triggered { .. }), "{event:?}");
    assert_eq!(agent.heal(trigger).by_file, [(victim.path("log"), 1)].into());
    assert_eq!(victim.results(), [(8, 1)].into());
}

#[test]
#[ignore = "needs root"]
fn requests_and_mappings_escape_the_class_whose_work_they_do() {
    let all = [
        ("aio-write", 8),
        ("aio-read", 8),
        ("aio-sync", 0),
        ("ring-write", 8),
        ("ring-fixed", 8),
        ("ring-polled", 8),
        ("ring-dsync", 8),
        ("ring-flagged", 8),
        ("ring-read", 8),
        ("ring-sync", 0),
        ("map-write", 8),
        ("map-read", 8),
    ];
    let mapped = (1, "writable mapping on log");
    let writes = [(5, "io_uring writes on log"), (2, "AIO writes on log"), mapped];
    let reads =
        [(2, "AIO reads on log"), (1, "io_uring read on log"), (1, "mapping on log"), mapped];
    let syncs =
        [(2, "AIO syncs on log"), (2, "io_uring writes on log"), (1, "io_uring sync on log")];
    for agent in agents() {
        let mut victim = Victim::start();
        let classes = [("write", &writes[..]), ("read", &reads), ("sync", &syncs)];
        let faults =
            classes.map(|(class, _)| agent.arm(victim.target(), fail(calls_on(class, "log"))));
        make_all(&mut victim, &all);
        make_all(&mut Victim::start(), &all[..5]);
        for (fault, (_, expected)) in faults.into_iter().zip(classes) {
            assert_escapes(&agent.heal(fault), &victim, expected);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_mapping_counts_however_it_came_to_be_written() {
    let agent = Agent::start();
    // The kernel cannot match the second glob.
    for glob in ["log", "{log,*Z????????????}"] {
        let writes = || fail(calls_on("write", glob));
        let mut victim = Victim::start();
        let fault = agent.arm(victim.target(), writes());
        make_all(&mut victim, &[("map-protect", 8)]);
        assert_escapes(&agent.heal(fault), &victim, &[(1, "writable mapping on log")]);

        make_all(&mut victim, &[("map-keep", 8)]);
        let fault = agent.arm(victim.target(), writes());
        victim.kill();
        assert_escapes(&agent.heal(fault), &victim, &[(1, "writable mapping on log")]);
    }
}

#[test]
#[ignore = "needs root"]
fn without_a_path_shared_memory_and_libraries_are_no_way_round() {
    let (agent, mut victim) = (Agent::start(), Victim::start());
    let slow = |class| CallEffect::Slow { by: 1 }.on(calls(class));
    let faults = ["read", "write"].map(|class| agent.arm(victim.target(), slow(class)));
    // Its files are in /dev/shm.
    make_all(&mut victim, &[("map-keep", 8), ("read", 8)]);
    assert_proven(&agent.heal(faults[0]));
    assert_eq!(victim.call(1, "ring-write", "log"), [(8, 1)].into());
    assert_escapes(&agent.heal(faults[1]), &victim, &[(1, "io_uring write on log")]);
}

#[test]
#[ignore = "needs root"]
fn work_whose_file_cannot_be_told_escapes() {
    for agent in agents() {
        let mut victim = Victim::start();
        for (syscall, call, way) in [
            ("fsync", "32-bit", "32-bit call"),
            ("write", "ring-silent", "io_uring write"),
            ("sync", "syncfs", "syncfs call on log"),
        ] {
            let fault = agent.arm(victim.target(), fail(calls_on(syscall, "*.wal")));
            assert_eq!(victim.call(1, call, "log"), [(0, 1)].into(), "{call}");
            let evidence = agent.heal(fault);
            // The `execve` that starts arm64's 32-bit program returns as one of its calls.
            let sees_exec = IS_ARM64 && call == "32-bit" && evidence.mechanism == "tracepoint trap";
            let expected = if sees_exec { (2, "32-bit calls") } else { (1, way) };
            assert_escapes(&evidence, &victim, &[expected]);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_name_that_leads_through_a_link_matches_by_its_real_folder() {
    let (agent, mut victim) = (Agent::start(), Victim::start());
    fs::create_dir(victim.path("wal")).unwrap();
    std::os::unix::fs::symlink("wal", victim.path("link")).unwrap();
    let fault = agent.arm(victim.target(), fail(calls_on("open", "wal/log.*")));
    assert_eq!(victim.call(2, "create", "link/log"), [(-EIO, 2)].into());
    assert_eq!(agent.heal(fault).landed, 2);
}

#[test]
#[ignore = "needs root"]
fn an_observation_has_copies_synced_writes_and_what_went_past_the_syscalls() {
    let (agent, mut victim) = (Agent::start(), victim_with_sources());
    victim.call(1, "map-keep", "kept");
    let observer = agent.arm(victim.target(), Fault::Observe);
    for call in COPIES.into_iter().chain(["dsync", "map-sync", "aio-write", "ring-fixed"]) {
        assert_eq!(victim.call(3, call, "log"), [(8, 3)].into(), "{call}");
    }
    let seen = agent.heal(observer).observation.unwrap();
    let files = seen.files.into_iter().map(|it| (it.path, it.writes, it.bytes, it.syncs));
    assert_eq!(Vec::from_iter(files), [(victim.path("log"), 12, 96, 6)]);
    let mut calls = Vec::from_iter(seen.file_calls.iter().map(|it| &*it.syscall));
    calls.sort_unstable();
    assert_eq!(calls, ["copy_file_range", "msync", "sendfile", "splice", "write"]);
    let bypasses =
        seen.bypasses.unwrap().into_iter().map(|it| it.to_string().replace(&victim.path(""), ""));
    let expected = [
        "6 AIO writes on log",
        "3 io_uring writes on log",
        "1 writable mapping on kept",
        "1 writable mapping on log",
    ];
    assert_eq!(Vec::from_iter(bypasses), expected);
}
