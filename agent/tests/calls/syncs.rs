//! Failed syncs, which are trapped once they have run.

use std::{os::unix::process::ExitStatusExt, process::Command, thread, time::Duration};

use landfall_protocol::{CallSelection, Target};
use landfall_testkit::{
    eventually,
    process::{children, signal},
};
use nix::sys::signal::Signal;

use crate::{
    BUSY, agents, fail_fdatasync, scaled,
    support::{
        Agent, assert_proven, example, in_guest,
        victim::{Seen, Victim, calls, calls_on, fail},
    },
};

#[test]
#[ignore = "needs root"]
fn landed_equals_the_errors_seen_across_threads_and_forks() {
    for agent in agents() {
        let (mut victim, mut bystander) = (Victim::start(), Victim::start());
        let fault = agent.arm(victim.target(), fail_fdatasync());
        let each = if in_guest() { 400 } else { 20_000 };
        bystander.begin("here", 2, 2 * each, "log");
        assert_eq!(victim.sync("here", 4, each, "log"), Seen { ok: 0, eio: 4 * each });
        assert_eq!(victim.sync("child", 2, each / 2, "forked"), Seen { ok: 0, eio: each });
        assert_eq!(bystander.finish(), Seen { ok: 4 * each, eio: 0 });
        let evidence = agent.heal(fault);

        assert_proven(&evidence);
        assert_eq!((evidence.landed, evidence.spared), (5 * each, 0));
        assert_eq!(evidence.by_file[&victim.path("log")], 4 * each);
        assert_eq!(evidence.by_file[&victim.path("forked")], each);
        assert_eq!((evidence.by_process.len(), evidence.by_thread.len()), (2, 6));
        assert_eq!(evidence.by_thread[&format!("victim ({})", victim.pid())], each);
        assert_eq!(evidence.series.landed.iter().sum::<u64>(), 5 * each);
        assert!(victim.is_free());
        assert_eq!(victim.sync("here", 1, 10, "log"), Seen { ok: 10, eio: 0 });
    }
}

#[test]
#[ignore = "needs root"]
fn the_seed_decides_which_calls_a_probability_hits() {
    let (agent, mut victim) = (Agent::start(), Victim::start());
    let mut fates = |seed| {
        let selection = CallSelection { probability: 0.3, seed, ..calls("sync") };
        let fault = agent.arm(victim.target(), fail(selection));
        let fates = Vec::from_iter((0..60).map(|_| victim.sync("here", 1, 1, "log").eio));
        let (evidence, hits) = (agent.heal(fault), fates.iter().sum::<u64>());
        assert_eq!((evidence.landed, evidence.spared), (hits, 60 - hits));
        assert!((8..30).contains(&hits), "{hits}");
        fates
    };
    let first = fates(1);
    assert_eq!(fates(1), first);
    assert_ne!(fates(2), first);
}

#[test]
#[ignore = "needs root"]
fn calls_on_other_paths_do_not_leave_the_kernel() {
    for agent in agents() {
        let mut victim = Victim::start();
        let fault = agent.arm(victim.target(), fail(calls_on("sync", "*.wal")));
        assert_eq!(victim.sync("here", 1, 1_000, "0.wal.tmp"), Seen { ok: 1_000, eio: 0 });
        assert!(!victim.has_slept(100));
        assert_eq!(victim.sync("here", 1, 200, "0.wal"), Seen { ok: 0, eio: 200 });
        assert!(victim.has_slept(200));
        assert_proven(&agent.heal(fault));
    }
}

#[test]
#[ignore = "needs root"]
fn a_path_or_a_glob_that_is_too_long_for_the_kernel_is_matched_by_the_tracer() {
    let (agent, mut victim) = (Agent::start(), Victim::start());
    let deep = format!("{}/", "d".repeat(200)).repeat(6);
    std::fs::create_dir_all(victim.path(&deep)).unwrap();
    let (deep_hit, deep_miss) = (format!("{deep}0.wal"), format!("{deep}db"));
    for (glob, hit, miss) in
        [("*.wal", &*deep_hit, &*deep_miss), ("*Z????????????", "Z123456789012", "Z12")]
    {
        let fault = agent.arm(victim.target(), fail(calls_on("sync", glob)));
        assert_eq!(victim.sync("here", 1, 3, hit), Seen { ok: 0, eio: 3 });
        assert_eq!(victim.sync("here", 1, 3, miss), Seen { ok: 3, eio: 0 });
        let evidence = agent.heal(fault);
        assert_proven(&evidence);
        assert_eq!((evidence.matched, evidence.by_file[&victim.path(hit)]), (3, 3));
    }
}

#[test]
#[ignore = "needs root"]
fn a_target_in_its_own_pid_and_mount_namespaces_is_hit() {
    for agent in agents() {
        let unshare = ["--pid", "--fork", "--kill-child", "--mount-proc"];
        let mut victim = Victim::from(Command::new("unshare").args(unshare).arg(example("victim")));
        let init = Target::Process(children(victim.pid())[0]);
        let fault = agent.arm(init.clone(), fail(calls_on("sync", &victim.path("log"))));
        assert_eq!(victim.sync("here", 2, 50, "log"), Seen { ok: 0, eio: 100 });
        assert_eq!(victim.sync("child", 1, 50, "log"), Seen { ok: 0, eio: 50 });
        let evidence = agent.heal(fault);
        assert_proven(&evidence);
        assert_eq!(evidence.landed, 150);

        let fault = agent.arm(init, fail(calls_on("write", "log")));
        assert_eq!(victim.call(5, "write", "log"), [(-libc::EIO, 5)].into());
        assert_eq!(agent.heal(fault).landed, 5);
    }
}

#[test]
#[ignore = "needs root"]
fn path_nth_and_count_select_the_calls() {
    let (agent, mut victim) = (Agent::start(), Victim::start());
    let selection =
        CallSelection { path: Some("*.wal".into()), nth: Some(3), count: Some(2), ..calls("sync") };
    let fault = agent.arm(victim.target(), fail(selection));
    assert_eq!(victim.sync("here", 1, 10, "db"), Seen { ok: 10, eio: 0 });
    assert_eq!(victim.sync("here", 1, 2, "0.wal"), Seen { ok: 2, eio: 0 });
    assert_eq!(victim.sync("here", 1, 2, "0.wal"), Seen { ok: 0, eio: 2 });
    assert_eq!(victim.sync("here", 1, 3, "0.wal"), Seen { ok: 3, eio: 0 });
    let evidence = agent.heal(fault);
    assert_proven(&evidence);
    assert_eq!((evidence.matched, evidence.landed), (7, 2));
}

#[test]
#[ignore = "needs root"]
fn a_fault_that_matches_nothing_says_which_calls_and_files_were_seen() {
    let (agent, mut victim) = (Agent::start(), Victim::start());
    let fault = agent.arm(victim.target(), fail(calls("fsync")));
    assert_eq!(victim.sync("here", 1, 150, "log"), Seen { ok: 150, eio: 0 });
    assert_eq!(agent.heal(fault).seen_instead, ["0 fsync calls", "150 fdatasync calls"]);

    let elsewhere = CallSelection { path: Some("*.wal".into()), ..calls("fdatasync") };
    let fault = agent.arm(victim.target(), fail(elsewhere));
    assert_eq!(victim.sync("here", 1, 4, "log"), Seen { ok: 4, eio: 0 });
    assert!(agent.heal(fault).seen_instead.contains(&format!("4 on {}", victim.path("log"))));
}

#[test]
#[ignore = "needs root"]
fn a_process_that_the_tracer_does_not_hold_escapes_and_is_not_stopped() {
    let (agent, mut victim) = (Agent::start(), Victim::start());
    let fault = agent.arm(victim.target(), fail_fdatasync());
    assert_eq!(victim.sync("here", 1, 5, "log"), Seen { ok: 0, eio: 5 });
    assert_eq!(victim.sync("untraced", 1, 3, "log"), Seen { ok: 3, eio: 0 });
    assert_eq!(agent.heal(fault).doubts(), ["3 of 8 escaped"]);
}

#[test]
#[ignore = "needs root"]
fn traps_that_a_sigcont_discards_are_counted_as_escaped() {
    let (agent, mut victim) = (Agent::start(), Victim::start());
    let fault = agent.arm(victim.target(), fail_fdatasync());
    let pid = victim.pid();
    let seen = thread::scope(|scope| {
        let work = scope.spawn(|| victim.sync("here", 2, scaled(5_000), "log"));
        while !work.is_finished() {
            signal(pid, Signal::SIGCONT);
            // The rate of the signals.
            thread::sleep(Duration::from_micros(20));
        }
        work.join().unwrap()
    });
    let evidence = agent.heal(fault);
    assert_eq!(Seen { ok: evidence.escaped.unwrap(), eio: evidence.landed }, seen);
}

#[test]
#[ignore = "needs root"]
fn a_victim_that_dies_in_the_middle_of_calls_leaves_no_escapes() {
    let agent = Agent::start();
    for _ in 0..scaled(10) {
        let mut victim = Victim::start();
        let fault = agent.arm(victim.target(), fail_fdatasync());
        victim.begin("here", 4, BUSY, "log");
        eventually("traps", || victim.has_slept(50));
        signal(victim.pid(), Signal::SIGTERM);
        assert_eq!(victim.program.process.wait().unwrap().signal(), Some(libc::SIGTERM));
        assert_proven(&agent.heal(fault));
    }
}
