//! What observing reports, against what the victim was told to do.

use landfall_protocol::Fault;

use crate::{
    IS_ARM64,
    support::{Agent, victim::Victim},
};

#[test]
#[ignore = "needs root"]
fn calls_errors_and_files_are_counted_exactly_without_stopping_the_target() {
    let (agent, mut victim, mut bystander) = (Agent::start(), Victim::start(), Victim::start());
    std::os::unix::fs::symlink("/dev/null", victim.path("null")).unwrap();
    let observer = agent.arm(victim.target(), Fault::Observe);
    bystander.sync("here", 2, 100, "log");
    victim.sync("here", 3, 100, "log");
    victim.sync("child", 1, 20, "forked");
    victim.call(50, "write", "log");
    victim.call(7, "fdatasync", "null");
    assert!(victim.is_free());
    let evidence = agent.heal(observer);
    assert_eq!(evidence.gaps, [""; 0]);

    let seen = evidence.observation.unwrap();
    let syncs = seen.syscalls.iter().find(|one| one.name == "fdatasync").unwrap();
    assert_eq!((syncs.calls, &syncs.errors), (327, &[("EINVAL".into(), 7)].into()));
    assert!(0 < syncs.p50 && syncs.p50 <= syncs.p99 && syncs.p99 <= syncs.longest, "{syncs:?}");
    assert!(syncs.longest < syncs.total);
    let files = seen.files.into_iter().map(|it| (it.path, it.writes, it.bytes, it.syncs));
    let expected = [(victim.path("log"), 50, 400, 300), (victim.path("forked"), 0, 0, 20)];
    assert_eq!(Vec::from_iter(files), expected);
}

#[test]
#[ignore = "needs root"]
fn calls_that_change_a_file_are_counted_by_syscall_with_numbered_files_together() {
    let (agent, mut victim) = (Agent::start(), Victim::start());
    let observer = agent.arm(victim.target(), Fault::Observe);
    for (times, call, file) in
        [(9, "write", "1.log"), (8, "write", "20.log"), (5, "fdatasync", "1.log")]
    {
        victim.call(times, call, file);
    }
    assert_eq!(victim.call(2, "rename", "20.log").len(), 2, "the second finds no file");

    let seen = agent.heal(observer).observation.unwrap();
    let calls =
        seen.file_calls.iter().map(|it| (&*it.syscall, it.path.clone(), it.files, it.calls));
    let (log, moved) = (victim.path("1.log"), victim.path("20.log.moved"));
    let rename = if IS_ARM64 { "renameat" } else { "rename" };
    let expected = [("write", log.clone(), 2, 17), ("fdatasync", log, 1, 5), (rename, moved, 1, 1)];
    assert_eq!((Vec::from_iter(calls), seen.unclassed), (expected.into(), 0));
}
