//! Calls that do not run, lie, are cut short or are slow, and faults that share a target.

use std::{
    fs::{self, File},
    io::{Read, Write},
    path::Path,
    time::{Duration, Instant},
};

use landfall_protocol::{CallEffect, CallSelection, Fault, nanos};
use landfall_testkit::{eventually, process::state};
use libc::{ECONNREFUSED, EIO, ENOSPC, EXDEV};

use crate::{
    IS_ARM64, agents, fail_fdatasync, scaled,
    support::{
        Agent, assert_proven, in_guest,
        victim::{Seen, Victim, calls, calls_on, fail},
    },
};

#[test]
#[ignore = "needs root"]
fn a_failed_write_writes_nothing_and_is_counted_across_threads_and_forks() {
    for agent in agents() {
        let (mut victim, mut bystander, each) = (Victim::start(), Victim::start(), scaled(1_000));
        let fault =
            agent.arm(victim.target(), CallEffect::fail("ENOSPC").on(calls_on("write", "log")));
        bystander.begin_calls("here", 2, each, "write", "log");
        for (how, call) in [("here", "write"), ("child", "writev")] {
            victim.begin_calls(how, 3, each, call, "log");
            assert_eq!(victim.results(), [(-ENOSPC, 3 * each)].into());
        }
        assert_eq!(victim.call(5, "write", "other"), [(8, 5)].into());
        assert_eq!(bystander.results(), [(8, 2 * each)].into());
        let evidence = agent.heal(fault);

        assert_proven(&evidence);
        assert_eq!(evidence.by_file, [(victim.path("log"), 6 * each)].into());
        assert_eq!((evidence.matched, evidence.by_thread.len()), (6 * each, 6));
        assert_eq!(evidence.series.landed.iter().sum::<u64>(), 6 * each);
        assert_eq!((victim.size("log"), victim.size("other")), (0, 40));
        assert_eq!(victim.call(1, "write", "log"), [(8, 1)].into());
    }
}

#[test]
#[ignore = "needs root"]
fn the_cheapest_mechanism_of_this_kernel_is_used_and_named() {
    let mechanisms = |agent: Agent| {
        let victim = Victim::start();
        [fail(calls("write")), fail(calls("fsync")), fail(calls("rename"))]
            .map(|fault| agent.heal(agent.arm(victim.target(), fault)).mechanism)
    };
    let (everywhere, best) =
        (["stepping", "tracepoint trap", "stepping"], ["security hook", "fexit trap", "stepping"]);
    assert_eq!(mechanisms(Agent::with_tracepoints()), everywhere);
    // Debian's kernels have the better ones. A host's policy may refuse them.
    let chosen = mechanisms(Agent::start());
    assert!(chosen == best || (chosen == everywhere && !in_guest()), "{chosen:?}");
}

#[test]
#[ignore = "needs root"]
fn each_class_fails_with_its_errno_and_leaves_no_trace() {
    for agent in agents() {
        let mut victim = Victim::start();
        for (selection, call, errno) in [
            (calls_on("read", "log"), "read", EIO),
            (calls_on("open", "log.*"), "create", ENOSPC),
            (calls("connect"), "connect", ECONNREFUSED),
            (calls_on("rename", "*.moved"), "rename", EXDEV),
        ] {
            let selection = CallSelection { count: Some(4), ..selection };
            let fault =
                agent.arm(victim.target(), CallEffect::fail(&errno.to_string()).on(selection));
            assert_eq!(victim.call(4, call, "log"), [(-errno, 4)].into(), "{call}");
            let exists = |file| Path::new(&victim.path(file)).exists();
            assert!(!exists("log.3") && !exists("log.moved"));
            assert_eq!(victim.call(1, call, "log"), [(0, 1)].into(), "{call}");
            let evidence = agent.heal(fault);
            assert_proven(&evidence);
            assert_eq!((evidence.landed, evidence.spared), (4, 1), "{call}");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_call_that_this_cpu_lacks_means_the_one_in_its_place() {
    let (agent, mut victim) = (Agent::start(), Victim::start());
    for (name, call, other) in
        [("symlink", "symlink", "symlinkat"), ("sys_rename", "rename", "renameat")]
    {
        let fault = agent.arm(victim.target(), fail(calls_on(name, "log.*")));
        assert_eq!(victim.call(3, call, "log"), [(-EIO, 3)].into(), "{call}");
        let evidence = agent.heal(fault);
        assert_proven(&evidence);
        let caveat = format!("This CPU has no {call}, so each use of {other} was selected.");
        assert_eq!((evidence.landed, evidence.caveats.contains(&caveat)), (3, IS_ARM64));
    }
    if IS_ARM64 {
        let refusal = agent.refusal(victim.target(), fail(calls("arch_prctl")));
        assert_eq!(refusal, "aarch64 has no syscall arch_prctl");
    }
}

#[test]
#[ignore = "needs root"]
fn nth_and_count_pick_the_same_writes_by_every_mechanism() {
    for agent in agents() {
        let mut victim = Victim::start();
        let selection = CallSelection { nth: Some(3), count: Some(2), ..calls_on("write", "log") };
        let fault = agent.arm(victim.target(), fail(selection));
        let results = [(); 6].map(|()| victim.call(1, "write", "log").pop_first().unwrap().0);
        assert_eq!(results, [8, 8, -EIO, -EIO, 8, 8]);
        let evidence = agent.heal(fault);
        assert_eq!((evidence.landed, evidence.spared), (2, 4));
    }
}

#[test]
#[ignore = "needs root"]
fn the_user_can_have_a_failed_write_run() {
    let (agent, mut victim) = (Agent::start(), Victim::start());
    let effect = CallEffect::Fail { errno: "EIO".into(), run: Some(true) };
    let fault = agent.arm(victim.target(), effect.on(calls_on("write", "log")));
    assert_eq!(victim.call(5, "write", "log"), [(-EIO, 5)].into());
    assert_eq!(victim.size("log"), 40);
    assert!(agent.heal(fault).caveats.contains(&"Each failed call really ran.".into()));
}

#[test]
#[ignore = "needs root"]
fn a_sync_that_lies_or_is_skipped_does_not_run() {
    let (agent, mut victim) = (Agent::start(), Victim::start());
    // Only a sync that runs finds out that this file cannot be synced.
    std::os::unix::fs::symlink("/dev/null", victim.path("null")).unwrap();
    assert_eq!(victim.call(3, "fdatasync", "null"), [(-libc::EINVAL, 3)].into());
    let skip = CallEffect::Fail { errno: "EIO".into(), run: Some(false) };
    for (effect, result) in [(CallEffect::Lie, 0), (skip, -EIO)] {
        let fault = agent.arm(victim.target(), effect.on(calls("sync")));
        assert_eq!(victim.call(3, "fdatasync", "null"), [(result, 3)].into());
        let evidence = agent.heal(fault);
        assert_proven(&evidence);
        assert_eq!((evidence.landed, &*evidence.mechanism), (3, "stepping"));
    }
}

#[test]
#[ignore = "needs root"]
fn a_skipped_call_does_not_offend_a_seccomp_filter() {
    let (agent, mut victim) = (Agent::with_tracepoints(), Victim::start());
    let fault = agent.arm(victim.target(), fail(calls_on("write", "log")));
    victim.begin_calls("sandboxed", 2, 10, "write", "log");
    assert_eq!(victim.results(), [(-EIO, 20)].into());
    assert_eq!((agent.heal(fault).landed, victim.size("log")), (20, 0));
}

#[test]
#[ignore = "needs root"]
fn a_short_write_writes_what_it_says() {
    let (agent, mut victim) = (Agent::start(), Victim::start());
    for (bytes, call, taken, file) in [
        (None, "write", 4, "half"),
        (Some(1), "write", 1, "one"),
        (None, "writev", 3, "vector"),
        (Some(2), "gapped", 2, "gapped"),
    ] {
        let fault =
            agent.arm(victim.target(), CallEffect::Short { bytes }.on(calls_on("write", file)));
        assert_eq!(victim.call(10, call, file), [(taken, 10)].into());
        let evidence = agent.heal(fault);
        assert_proven(&evidence);
        assert_eq!((evidence.landed, victim.size(file)), (10, 10 * taken as u64));
    }
}

#[test]
#[ignore = "needs root"]
fn a_short_read_gives_less_and_is_spared_where_the_file_ends_first() {
    let (agent, mut victim) = (Agent::start(), Victim::start());
    for (bytes, call, contents, given, landed) in [
        (None, "read", "12345678", 4, 10),
        (Some(1), "read", "12345678", 1, 10),
        (None, "readv", "12345678", 3, 10),
        (Some(2), "readv", "12345678", 2, 10),
        (Some(6), "read", "12", 2, 0),
        (None, "readv", "12", 2, 0),
        (Some(1), "read", "", 0, 0),
    ] {
        fs::write(victim.path("input"), contents).unwrap();
        let short = CallEffect::ShortRead { bytes }.on(calls_on("read", "input"));
        let fault = agent.arm(victim.target(), short);
        assert_eq!(victim.call(10, call, "input"), [(given, 10)].into());
        let evidence = agent.heal(fault);
        assert_eq!(
            (evidence.landed, evidence.spared),
            (landed, 10 - landed),
            "{call} of {bytes:?}"
        );
    }
}

#[test]
#[ignore = "needs root"]
fn a_write_that_no_kernel_would_cut_is_spared() {
    let (agent, mut victim) = (Agent::start(), Victim::start());
    // The victim's answers are shorter than this.
    let fault = agent.arm(victim.target(), CallEffect::Short { bytes: Some(6) }.on(calls("write")));
    nix::unistd::mkfifo(victim.path("pipe").as_str(), nix::sys::stat::Mode::S_IRWXU).unwrap();
    std::os::unix::fs::symlink("/proc/self/comm", victim.path("name")).unwrap();
    for (call, file) in [
        ("datagram", "log"),
        ("event", "log"),
        ("write", "pipe"),
        ("writev", "pipe"),
        ("write", "name"),
    ] {
        assert_eq!(victim.call(3, call, file), [(8, 3)].into(), "{call} on {file}");
    }
    assert_eq!(agent.heal(fault).landed, 0);
}

#[test]
#[ignore = "needs root"]
fn a_slow_call_whose_thread_is_killed_was_held_until_then() {
    let (agent, mut victim) = (Agent::start(), Victim::start());
    let slow = CallEffect::Slow { by: nanos(Duration::from_secs(3_000)) };
    let fault = agent.arm(victim.target(), slow.on(calls("sync")));
    victim.begin("here", 1, 1, "log");
    eventually("a held call", || state(victim.pid()) == Some('t'));
    agent.await_tracer(victim.target());
    // The length of the hold is what is tested.
    let held = Duration::from_millis(50);
    std::thread::sleep(held);
    victim.kill();
    let evidence = agent.heal(fault);
    assert_eq!((evidence.landed, evidence.total_hold), (1, evidence.longest_hold));
    assert!(evidence.longest_hold >= Some(nanos(held)), "{evidence:?}");
}

#[test]
#[ignore = "needs root"]
fn a_short_write_that_is_still_waiting_at_the_end_is_made_again_whole() {
    let (agent, mut victim) = (Agent::start(), Victim::start());
    nix::unistd::mkfifo(victim.path("pipe").as_str(), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let mut pipe = File::options().read(true).write(true).open(victim.path("pipe")).unwrap();
    pipe.write_all(&[0; 65_536]).unwrap();
    let halve = CallEffect::Short { bytes: None }.on(calls_on("write", "pipe"));
    let fault = agent.arm(victim.target(), halve);
    victim.begin_calls("here", 1, 1, "pages", "pipe");
    let waits_in = || fs::read_to_string(format!("/proc/{}/syscall", victim.pid())).unwrap();
    eventually("half a write", || waits_in().split(' ').nth(3) == Some("0x1800"));
    let evidence = agent.heal(fault);
    pipe.read_exact(&mut [0; 65_536]).unwrap();
    assert_eq!((evidence.landed, victim.results()), (0, [(12_288, 1)].into()));
}

#[test]
#[ignore = "needs root"]
fn a_slow_call_returns_late_and_healing_ends_the_wait() {
    let (agent, mut victim) = (Agent::start(), Victim::start());
    let slow = |by| CallEffect::Slow { by: nanos(by) }.on(calls("sync"));
    let by = Duration::from_millis(40);
    let (fault, began) = (agent.arm(victim.target(), slow(by)), Instant::now());
    assert_eq!(victim.sync("here", 3, 5, "log"), Seen { ok: 15, eio: 0 });
    assert!(began.elapsed() >= 5 * by);
    let evidence = agent.heal(fault);
    assert_proven(&evidence);
    assert!(evidence.landed == 15 && evidence.total_hold >= Some(nanos(15 * by)), "{evidence:?}");

    let fault = agent.arm(victim.target(), slow(Duration::from_secs(3_000)));
    victim.begin("here", 1, 1, "log");
    eventually("a held call", || state(victim.pid()) == Some('t'));
    assert_eq!(agent.heal(fault).escaped, Some(0));
    assert_eq!(victim.finish(), Seen { ok: 1, eio: 0 });
}

#[test]
#[ignore = "needs root"]
fn faults_on_one_target_each_keep_their_own_count_and_end() {
    for agent in agents() {
        let mut victim = Victim::start();
        let syncs = agent.arm(victim.target(), fail_fdatasync());
        let writes = agent.arm(victim.target(), fail(calls_on("write", "log")));
        let slow = agent.arm(victim.target(), CallEffect::Slow { by: 1_000 }.on(calls("sync")));
        let both = |victim: &mut Victim| {
            ["fdatasync", "write"].map(|call| victim.call(7, call, "log").pop_first().unwrap())
        };
        assert_eq!(both(&mut victim), [(-EIO, 7), (-EIO, 7)]);
        let syncs = agent.heal(syncs);
        assert_eq!(both(&mut victim), [(0, 7), (-EIO, 7)]);
        let all = [syncs, agent.heal(writes), agent.heal(slow)];
        all.iter().for_each(assert_proven);
        assert_eq!(all.map(|evidence| evidence.landed), [7, 14, 14]);
        assert_eq!(both(&mut victim), [(0, 7), (8, 7)]);
        assert!(victim.is_free());
    }
}

#[test]
#[ignore = "needs root"]
fn a_thread_that_waits_in_epoll_does_not_notice_a_fault_begin_or_end() {
    let (agent, mut victim) = (Agent::start(), Victim::start());
    let mut pipe = victim.make_pipe("pipe");
    victim.begin_calls("here", 2, 1, "epoll", "pipe");
    let faults: [Fault; 2] = [CallEffect::Lie.on(calls("sync")), fail_fdatasync()];
    // For one event, and without a timeout.
    let is_the_wait = |call: &Vec<String>| call[3] == "0x1" && call[4].ends_with("ffffffff");
    for fault in faults.iter().cycle().take(4) {
        eventually("both waits", || victim.waiting_calls().filter(is_the_wait).count() == 2);
        agent.heal(agent.arm(victim.target(), fault.clone()));
    }
    pipe.write_all(b"!").unwrap();
    assert_eq!(victim.results(), [(1, 2)].into());

    // Only x86-64 can also hide a stop that comes just as the thread enters the call.
    if !IS_ARM64 {
        victim.begin_calls("here", 2, 4, "timed-epoll", "log");
        for fault in faults.iter().cycle().take(4) {
            agent.heal(agent.arm(victim.target(), fault.clone()));
        }
        assert_eq!(victim.results(), [(0, 8)].into());
    }
}
