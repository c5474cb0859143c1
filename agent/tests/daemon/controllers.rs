//! Two controllers cannot heal each other's faults, on one agent or on two.

use std::{fs, io::Write, os::unix::fs::MetadataExt, path::Path, thread};

use landfall_protocol::{
    DiskFault, Fault, Filesystem, Limit, PacketEffect, Resource, Target, VolumeRequest, VolumeSpec,
};
use landfall_testkit::{
    eventually,
    process::{cgroup_of, children, state},
};

use crate::{
    fixtures::{Daemon, Lab, cause, create_lab},
    support::{
        Agent, as_its_lab_sees, assert_proven, in_guest,
        network::{Pair, hooked_sides, packets, settings},
        node, shell,
        victim::{self, calls},
    },
};

const CLAIMED: &str = "is in use by another controller's fault, lab or run";

#[test]
#[ignore = "needs root"]
fn a_fault_belongs_to_its_connection_and_ends_with_it() {
    let (daemon, pair) = (Daemon::start(&[]), Pair::new());
    let (owner, stranger, flow) = (daemon.bridge(), daemon.bridge(), pair.flow_to("10.1.0.2"));
    let lab = Lab::start(&owner, &[]);
    let fault = owner.arm(pair.near.target(), PacketEffect::Drop.on(packets(&[])));
    assert_eq!(cause(stranger.connection.heal(&[fault])), "fault 1 is unknown or used up");
    stranger.heal(stranger.arm(pair.near.target(), PacketEffect::Drop.on(packets(&[]))));
    stranger.connection.destroy_lab().unwrap();
    assert!(stranger.connection.cleanup().unwrap().in_use > 0);
    drop(stranger);
    assert!(flow.exchange(5) == 0 && state(lab.pid).is_some() && lab.data.exists());
    drop(owner);
    assert!(flow.exchange(5) == 5 && lab.is_gone());
}

#[test]
#[ignore = "needs root"]
fn a_target_that_one_controller_pauses_or_traces_is_refused_to_others_by_any_name() {
    let daemon = Daemon::start(&[]);
    let (owner, strangers) = (daemon.bridge(), [daemon.bridge(), Agent::start()]);
    create_lab(&owner.connection, &[]);
    owner.connection.start_node("a", Some(shell("sleep 600 & sleep 600 & wait"))).unwrap();
    let pid = owner.await_start();
    eventually("the children", || children(pid).len() == 2);
    let [child, sibling] = children(pid)[..] else { unreachable!() };
    let names = [Target::Process(child), Target::Process(pid), Target::Cgroup(cgroup_of(pid))];
    let fail = || victim::fail(calls("fdatasync"));

    for (target, fault) in [(node(), Fault::Pause), (Target::Process(child), fail())] {
        let held = owner.connection.prepare(target, fault).unwrap();
        for (stranger, name) in strangers.iter().flat_map(|it| names.iter().map(move |n| (it, n))) {
            for fault in [Fault::Pause, fail()] {
                assert_eq!(stranger.refusal(name.clone(), fault), format!("{name} {CLAIMED}"));
            }
        }
        owner.heal(held);
    }
    let pause = owner.arm(Target::Process(child), Fault::Pause);
    assert_proven(&strangers[0].heal(strangers[0].arm(Target::Process(sibling), Fault::Pause)));
    assert_eq!(state(child), Some('T'));
    assert_proven(&owner.heal(pause));
    assert_proven(&strangers[1].heal(strangers[1].arm(Target::Process(pid), Fault::Pause)));
}

#[test]
#[ignore = "needs root"]
fn a_limit_that_one_controller_holds_is_refused_to_another() {
    let (owner, stranger) = (Agent::start(), Agent::start());
    let lab = Lab::start(&owner, &[Resource::Cpu]);
    let limit = |amount| Fault::Limit(Limit { resource: Resource::Cpu, amount, path: None });
    let fault = owner.arm(node(), limit(500_000));
    let refusal = stranger.refusal(Target::Process(lab.pid), limit(100_000));
    assert!(refusal.ends_with("is set by another fault"), "{refusal}");
    assert_eq!(owner.heal(fault).gaps, [""; 0]);
}

#[test]
#[ignore = "needs root"]
fn volumes_that_one_controller_owns_or_faults_are_refused_to_another() {
    let (owner, stranger, folder) = (Agent::start(), Agent::start(), tempfile::tempdir().unwrap());
    let spec = VolumeSpec { size: Filesystem::Ext4.smallest(), ..VolumeSpec::of(Filesystem::Ext4) };
    let assert_refused = |folder: &Path| {
        for request in [VolumeRequest::Remove, VolumeRequest::Sync] {
            assert!(cause(stranger.connection.volumes(request(folder.into()))).ends_with(CLAIMED));
        }
        let full = Fault::Disk(DiskFault::Full);
        assert!(stranger.refusal(Target::Folder(folder.into()), full).ends_with(CLAIMED));
    };
    let data = create_lab(&owner.connection, &[]);
    let made = owner.connection.volumes(VolumeRequest::ForNode { node: "a".into(), spec }).unwrap();
    assert_refused(&data);
    let device = |folder: &Path| fs::metadata(folder).unwrap().dev();
    assert_ne!(device(&as_its_lab_sees(&made[0])), device(data.parent().unwrap()));
    owner.connection.destroy_lab().unwrap();

    let folder = folder.path();
    stranger.connection.volumes(VolumeRequest::Create { folder: folder.into(), spec }).unwrap();
    let mut file = fs::File::create(folder.join("table")).unwrap();
    let fault = owner.arm(
        Target::Folder(folder.into()),
        Fault::Disk(DiskFault::WritebackFailure { path: None }),
    );
    assert_refused(folder);
    let written = file.write_all(&[1; 4_096]).and_then(|()| file.sync_data());
    assert_eq!(written.unwrap_err().raw_os_error(), Some(libc::EIO));
    assert_proven(&owner.heal(fault));
    drop(file);
    stranger.connection.volumes(VolumeRequest::Remove(folder.into())).unwrap();
}

#[test]
#[ignore = "needs root"]
fn classic_filters_that_come_and_go_never_take_anothers_with_them() {
    let pair = Pair::new();
    let before = settings(&pair.near);
    let come_and_go = || {
        for _ in 0..if in_guest() { 1 } else { 6 } {
            let agent = Agent::classic();
            let fault = agent.arm(pair.near.target(), PacketEffect::Drop.on(packets(&[])));
            assert_eq!(hooked_sides(&pair.near, "wire"), 2);
            assert_eq!(agent.heal(fault).gaps, [""; 0]);
        }
    };
    thread::scope(|scope| _ = [scope.spawn(come_and_go), scope.spawn(come_and_go)]);
    assert_eq!(settings(&pair.near), before);
}
