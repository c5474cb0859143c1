//! Limits on CPU, memory and I/O.

use std::{fs, path::PathBuf, process::Command};

use landfall_protocol::{Evidence, Exit, Fault, Limit, Resource, Target};
use landfall_testkit::{eventually, process::signal};
use nix::sys::signal::Signal;
use tempfile::NamedTempFile;

use crate::{
    fixtures::{Node, Tree},
    support::{Agent, assert_proven, node},
};

const MIB: u64 = 1 << 20;

fn limit(resource: Resource, amount: u64) -> Fault {
    Fault::Limit(Limit { resource, amount, path: None })
}

/// The file that held the limit.
fn file_of(evidence: &Evidence) -> PathBuf {
    evidence.read_back[0].split_once(" is ").unwrap().0.into()
}

fn is_unlimited(file: &PathBuf) -> bool {
    let shown = fs::read_to_string(file).unwrap();
    shown.starts_with("max") || shown.starts_with("-1")
}

#[test]
#[ignore = "needs root"]
fn a_cpu_limit_throttles_a_busy_victim_and_goes_with_the_lab() {
    let lab = Node::with_load(Some(Resource::Cpu));
    let fault = lab.agent.arm(node(), limit(Resource::Cpu, 50_000));
    let refusal = lab.agent.refusal(node(), limit(Resource::Cpu, 20_000));
    assert!(refusal.ends_with("is set by another fault"), "{refusal}");
    let used = lab.ask("spin 1000");
    let evidence = lab.agent.heal(fault);
    assert_proven(&evidence);
    assert_eq!(evidence.escaped, None);
    assert!(used < 200, "it got {used} ms");
    assert_eq!(evidence.series.landed.iter().sum::<u64>(), evidence.landed);
    let file = file_of(&evidence);
    assert!(is_unlimited(&file));
    lab.agent.connection.destroy_lab().unwrap();
    assert!(!file.ancestors().nth(2).unwrap().exists());
}

#[test]
#[ignore = "needs root"]
fn a_memory_limit_is_proven_only_when_the_victim_runs_into_it() {
    let lab = Node::with_load(Some(Resource::Memory));
    let fault = lab.agent.arm(node(), limit(Resource::Memory, 32 * MIB));
    assert_eq!(lab.ask("grow 1"), 1);
    let idle = lab.agent.heal(fault);
    assert_eq!(idle.doubts(), ["nothing matched; seen instead: 0 limit hits"]);
    assert_eq!(lab.ask("grow 40"), 40);

    let fault = lab.agent.arm(node(), limit(Resource::Memory, 56 * MIB));
    lab.send("grow 64");
    // Where there is swap, it lives.
    let killed = fs::read_to_string("/proc/swaps").unwrap().lines().count() == 1;
    if killed {
        assert_eq!(lab.exit(), Exit::Signal(9));
    } else {
        assert_eq!(lab.line().1, "64");
    }
    let evidence = lab.agent.heal(fault);
    assert_proven(&evidence);
    assert_eq!(evidence.escaped, None);
    assert_eq!(evidence.oom_kills, Some(killed.into()));
}

/// A loop device of the test's own.
struct Disk(String);

impl Disk {
    fn attach(image: &NamedTempFile) -> Self {
        image.as_file().set_len(MIB).unwrap();
        // Busybox has no --show, and another program can take a free device first.
        let attempt = || {
            let free = Command::new("losetup").arg("-f").output().unwrap().stdout;
            let free = String::from_utf8(free).unwrap().trim().to_owned();
            let attached = Command::new("losetup").arg(&free).arg(image.path()).status().unwrap();
            attached.success().then(|| Self(free))
        };
        (0..5).find_map(|_| attempt()).unwrap()
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        _ = Command::new("losetup").args(["-d", &self.0]).status();
    }
}

#[test]
#[ignore = "needs root"]
fn an_io_limit_holds_a_writer_to_its_rate() {
    let image = NamedTempFile::new_in("/dev/shm").unwrap();
    let (disk, lab) = (Disk::attach(&image), Node::with_load(Some(Resource::Io)));
    let on_disk = |resource, amount| {
        Fault::Limit(Limit { resource, amount, path: Some(disk.0.clone().into()) })
    };
    let write = |milliseconds: u64| lab.ask(&format!("write {milliseconds} {}", disk.0));
    for fault in [on_disk(Resource::Iops, 20), on_disk(Resource::Io, 20 * 4096)] {
        let fault = lab.agent.arm(node(), fault);
        let written = write(2_000);
        let evidence = lab.agent.heal(fault);
        assert_proven(&evidence);
        assert!(written <= 60, "it wrote {written} blocks");
        assert_eq!(fs::read_to_string(file_of(&evidence)).unwrap(), "");
    }
    let fault = lab.agent.arm(node(), on_disk(Resource::Iops, 100_000_000));
    assert!(write(700) > 0);
    assert_eq!(lab.agent.heal(fault).landed, 0);

    for (path, cause) in [("/dev/shm", "no block device"), ("/", " is on ")] {
        let limit = Limit { resource: Resource::Iops, amount: 20, path: Some(path.into()) };
        let refusal = lab.agent.refusal(node(), Fault::Limit(limit));
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
#[ignore = "needs root"]
fn the_old_value_is_back_when_the_agent_is_frozen_or_killed() {
    let lab = Node::with_load(Some(Resource::Cpu));
    let (target, fault) = (Target::Process(lab.pid), limit(Resource::Cpu, 100_000));
    let file = file_of(&lab.agent.heal(lab.agent.arm(target.clone(), fault.clone())));
    fs::write(&file, "70000").unwrap();
    let shows = |quota: &str| fs::read_to_string(&file).unwrap().starts_with(quota);
    let looser = lab.agent.refusal(target.clone(), limit(Resource::Cpu, 900_000));
    assert!(looser.contains("is 70000"), "{looser}");

    for (sent, with_helper) in [(Signal::SIGSTOP, false), (Signal::SIGKILL, true)] {
        let agent = Agent::start();
        let armed = agent.arm(target.clone(), fault.clone());
        assert!(shows("10000"));
        if with_helper {
            signal(agent.helper("undo-helper"), sent);
        }
        signal(agent.pid(), sent);
        eventually("the old value", || shows("70000"));
        if sent == Signal::SIGSTOP {
            signal(agent.pid(), Signal::SIGCONT);
            assert!(agent.heal(armed).lapsed_at.is_some());
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_process_that_leaves_the_limited_cgroup_leaves_the_limit_unproven() {
    let lab = Node::with_load(Some(Resource::Cpu));
    let (target, fault) = (Target::Process(lab.pid), limit(Resource::Cpu, 50_000));
    let file = file_of(&lab.agent.heal(lab.agent.arm(target.clone(), fault.clone())));
    let beside = file.parent().unwrap().with_file_name("beside");
    fs::create_dir(&beside).unwrap();
    let armed = lab.agent.arm(target, fault);
    lab.ask("spin 200");
    fs::write(beside.join("cgroup.procs"), lab.pid.to_string()).unwrap();
    let gaps = lab.agent.heal(armed).gaps;
    fs::write(file.with_file_name("cgroup.procs"), lab.pid.to_string()).unwrap();
    fs::remove_dir(beside).unwrap();
    assert!(gaps.concat().contains("left the cgroup"), "{gaps:?}");
}

#[test]
#[ignore = "needs root"]
fn a_cgroup_that_holds_others_is_refused_and_a_limit_is_lifted_when_one_enters() {
    let (lab, stranger) = (Node::with_load(Some(Resource::Cpu)), Tree::start("exec sleep 60"));
    let (target, fault) = (Target::Process(lab.pid), limit(Resource::Cpu, 500_000));
    let file = file_of(&lab.agent.heal(lab.agent.arm(target.clone(), fault.clone())));
    let armed = lab.agent.arm(target.clone(), fault.clone());
    fs::write(file.with_file_name("cgroup.procs"), stranger.pid().to_string()).unwrap();
    eventually("the limit's end", || is_unlimited(&file));
    let gaps = lab.agent.heal(armed).gaps;
    assert!(gaps[0].contains("entered the cgroup"), "{gaps:?}");

    let refusal = lab.agent.refusal(target, fault);
    assert!(refusal.ends_with(&format!("with sleep ({})", stranger.pid())), "{refusal}");
}
