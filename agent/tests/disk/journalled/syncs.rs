//! Every way in which the target can sync counts, and no sync by a stranger does.

use std::fs::{self, File};

use landfall_protocol::{Filesystem, LabNetwork, VolumeRequest, VolumeSpec};

use super::Lab;
use crate::support::{assert_proven, victim::Victim};

/// How many bytes of what these calls wrote are left after a power loss.
fn survivors(lab: &Lab, calls: &[&str]) -> usize {
    let mut victim = lab.victim();
    lab.create("file");
    for call in calls {
        assert!(lab.call(&mut victim, 1, call, "file").keys().all(|it| *it >= 0), "{call}");
    }
    assert_proven(&lab.lose_power());
    lab.read("file").iter().filter(|byte| **byte != 0).count()
}

#[test]
#[ignore = "needs root"]
fn every_way_to_sync_saves_the_data_and_nothing_else_does() {
    let (lab, flagged) = (Lab::new(), format!("flagged-{}", libc::RWF_DSYNC));
    for (calls, left) in [
        (&["write", "fdatasync"][..], 8),
        (&["osync"], 8),
        (&["dsync"], 8),
        (&[&flagged], 8),
        (&["map-sync"], 8),
        (&["aio-write", "aio-sync"], 8),
        (&["aio-direct"], 4_096),
        (&["ring-write", "ring-sync"], 8),
        (&["ring-dsync"], 8),
        (&["ring-flagged"], 8),
        (&["write", "syncfs"], 8),
        (&["map-keep", "syncfs"], 8),
        (&["write"], 0),
        (&["direct"], 0),
        (&["map-keep"], 0),
        (&["aio-write"], 0),
        (&["ring-polled"], 0),
    ] {
        assert_eq!(survivors(&lab, calls), left, "{calls:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_sync_of_all_filesystems_counts_only_if_the_target_makes_it() {
    let lab = Lab::new();
    assert_eq!(survivors(&lab, &["write", "everything"]), 8);
    assert_eq!(survivors(&lab, &["map-keep", "everything"]), 8);
    let mut victim = lab.victim();
    lab.create("file");
    lab.call(&mut victim, 1, "write", "file");
    rustix::fs::sync();
    assert_eq!((lab.lose_power().bytes, lab.read("file").len()), (Some(8), 0));
}

#[test]
#[ignore = "needs root"]
fn a_strangers_sync_saves_nothing_and_on_a_real_filesystem_leaves_the_loss_unproven() {
    for (filesystem, left) in [(Filesystem::Journalled, 0), (Filesystem::Ext4, 8)] {
        let lab = Lab::on(
            VolumeSpec { size: 16 << 20, ..VolumeSpec::of(filesystem) },
            LabNetwork::Loopback,
        );
        lab.create("file");
        lab.agent.connection.volumes(VolumeRequest::SyncNode("a".into())).unwrap();
        // The second time, the volume has been mounted anew.
        for _ in 0..2 {
            let (mut victim, before) = (lab.victim(), lab.read("file").len());
            lab.call(&mut victim, 1, "write", "file");
            let file = File::open(lab.path("file")).unwrap();
            rustix::fs::syncfs(&file).unwrap();
            file.sync_all().map(|()| drop(file)).unwrap();
            let doubts = lab.lose_power().doubts().concat();
            assert_eq!(lab.read("file").len() - before, left);
            assert_eq!(doubts.contains("outside the target, called sync"), left > 0, "{doubts}");
        }
        let mut victim = lab.victim();
        lab.call(&mut victim, 1, "syncfs", "file");
        assert_proven(&lab.lose_power());
    }
}

#[test]
#[ignore = "needs root"]
fn the_sync_after_the_set_up_saves_names_and_mapped_pages() {
    let lab = Lab::new();
    let mut victim = lab.victim();
    lab.call(&mut victim, 1, "map-keep", "early");
    lab.agent.connection.volumes(VolumeRequest::SyncNode("a".into())).unwrap();
    lab.call(&mut victim, 1, "dsync", "late");
    let evidence = lab.lose_power();
    assert_eq!(lab.read("early"), b"12345678");
    assert!(!fs::exists(lab.path("late")).unwrap());
    assert_eq!(
        evidence.read_back,
        ["the creation of `late` was lost; no sync of the data folder follows it"]
    );
    assert!(evidence.changes[0].to_string().ends_with("late: gone, with 8 bytes"));
}

#[test]
#[ignore = "needs root"]
fn unsynced_changes_past_the_bound_leave_a_power_loss_unproven() {
    let spec = VolumeSpec { journal: Some(1 << 20), ..VolumeSpec::of(Filesystem::Journalled) };
    let lab = Lab::on(spec, LabNetwork::Loopback);
    let mut victim = lab.victim();
    for _ in 0..10 {
        lab.call(&mut victim, 40, "pages", "file");
        lab.call(&mut victim, 1, "fdatasync", "file");
    }
    assert_proven(&lab.lose_power());
    lab.call(&mut lab.victim(), 100, "pages", "file");
    assert!(lab.lose_power().doubts()[0].contains("passed the journal's bound of 1 MiB"));
}

#[test]
#[ignore = "needs root"]
fn what_a_stranger_stores_in_a_mapped_page_is_saved() {
    let lab = Lab::new();
    Victim::start().call(1, "map-sync", &lab.path("file"));
    assert_proven(&lab.lose_power());
    assert_eq!(lab.read("file"), b"12345678");
}
