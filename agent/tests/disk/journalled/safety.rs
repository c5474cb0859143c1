//! Whatever dies or freezes, no caller stays stuck and no mount is left.

use std::{fs, process::Command, time::Duration};

use landfall_protocol::{
    CallEffect, Capability, Event, Fault, FaultId, Filesystem, LabNetwork, VolumeRequest,
    VolumeSpec,
};
use landfall_testkit::{
    eventually,
    process::{signal, state},
};
use nix::sys::signal::Signal::{SIGKILL, SIGSTOP};

use super::Lab;
use crate::support::{
    AGENT, Agent, assert_proven, node,
    victim::{Victim, calls_on},
};

/// With its volume among the host's mounts, where one that is left would show.
fn lab_on_host() -> Lab {
    Lab::on(VolumeSpec::of(Filesystem::Journalled), LabNetwork::Host)
}

fn is_mounted(lab: &Lab) -> bool {
    fs::read_to_string("/proc/self/mountinfo")
        .unwrap()
        .contains(lab.volume.folder.to_str().unwrap())
}

/// A victim whose sync the volume has read, and is to hold for most of an hour.
fn held_victim(lab: &Lab) -> (Victim, FaultId) {
    let slow = CallEffect::Slow { by: 3_000_000_000_000 }.on(calls_on("sync", &lab.glob("*")));
    let (mut victim, fault) = (lab.victim(), lab.agent.arm(node(), slow));
    victim.begin("here", 1, 1, &lab.path("log"));
    let call = || fs::read_to_string(format!("/proc/{}/syscall", victim.pid())).unwrap();
    eventually("the sync", || call().starts_with(&format!("{} ", libc::SYS_fdatasync)));
    // Requests are read in their order.
    rustix::fs::statvfs(lab.path("")).unwrap();
    (victim, fault)
}

#[test]
#[ignore = "needs root"]
fn a_server_that_dies_or_freezes_frees_its_callers_and_is_reported() {
    for sent in [SIGKILL, SIGSTOP] {
        let lab = lab_on_host();
        let (mut victim, _) = held_victim(&lab);
        signal(lab.agent.helper("volume-server"), sent);
        // The bound is the subject.
        let answer = victim.program.answers.recv_timeout(Duration::from_secs(3)).unwrap();
        assert!(answer.starts_with('-'), "{answer}");
        assert!(matches!(lab.agent.next_event(), Event::VolumeLost { node } if node == "a"));
        eventually("the mount's end", || !is_mounted(&lab));
        assert!(lab.agent.connection.volumes(VolumeRequest::SyncNode("a".into())).is_err());
        victim.kill();
    }
}

#[test]
#[ignore = "needs root"]
fn a_dead_agent_leaves_no_mount_and_a_frozen_one_no_held_call() {
    let lab = lab_on_host();
    let ((mut victim, _), server) = (held_victim(&lab), lab.agent.helper("volume-server"));
    signal(lab.agent.pid(), SIGSTOP);
    assert_eq!(victim.results(), [(0, 1)].into());
    signal(lab.agent.pid(), SIGKILL);
    eventually("the end of all", || {
        !is_mounted(&lab)
            && !lab.volume.folder.exists()
            && [server, victim.pid()].map(state) == [None; 2]
    });
}

#[test]
#[ignore = "needs root"]
fn a_held_call_keeps_no_node_from_being_paused_killed_or_cut_off() {
    let lab = Lab::new();
    for fault in [Some(Fault::Pause), Some(Fault::Kill), None] {
        let (_victim, slow) = held_victim(&lab);
        assert_proven(
            &fault.map_or_else(|| lab.lose_power(), |it| lab.agent.heal(lab.agent.arm(node(), it))),
        );
        assert_eq!(lab.agent.heal(slow).landed, 1);
    }
}

#[test]
#[ignore = "needs root"]
fn a_host_without_fuse_is_told_how_to_ask_for_a_real_filesystem() {
    let script = r#"mount -t tmpfs tmpfs /dev && mknod -m 666 /dev/null c 1 3 && exec "$0" stdio"#;
    let agent = Agent::from(Command::new("unshare").args(["--mount", "sh", "-c", script, AGENT]));
    let probe = agent.connection.probe(Capability::JournalledVolume).unwrap();
    assert!(!probe.works && probe.detail.contains("cannot open /dev/fuse"), "{probe:?}");
    assert!(probe.help.unwrap().contains(r#"volume = { filesystem = "ext4" }"#));
}

#[test]
#[ignore = "needs root"]
fn a_sync_that_is_still_held_when_the_power_fails_has_saved_nothing() {
    let lab = Lab::new();
    lab.create("log");
    lab.call(&mut lab.victim(), 1, "write", "log");
    let _held = held_victim(&lab);
    assert_proven(&lab.lose_power());
    assert_eq!(lab.read("log"), b"");
}
