//! Faults that the volume carries out. The victim counts what its calls return.

use std::{
    fs,
    time::{Duration, Instant},
};

use landfall_protocol::{CallEffect, CallSelection, DiskFault, Evidence, Fault, WriteHarm, nanos};
use libc::{EIO, ENOSPC};

use super::Lab;
use crate::support::{
    assert_proven, node,
    victim::{calls, calls_on, fail},
};

#[track_caller]
fn assert_landed(evidence: &Evidence, landed: u64) {
    assert_proven(evidence);
    assert_eq!((evidence.mechanism.as_str(), evidence.landed), ("journalled volume", landed));
}

#[test]
#[ignore = "needs root"]
fn an_error_reaches_the_caller_whichever_call_it_made() {
    let lab = Lab::new();
    let mut victim = lab.victim();
    fs::write(lab.path("log.source"), "12345678").unwrap();
    for (class, call, each) in [
        ("write", "write", 1),
        ("write", "writev", 1),
        ("write", "direct", 1),
        ("write", "copy-sendfile", 1),
        ("write", "copy-range", 1),
        ("write", "aio-write", 2),
        ("write", "ring-write", 1),
        ("write", "ring-polled", 1),
        ("write", "map-sync", 1),
        ("sync", "fdatasync", 1),
        ("sync", "flagged-2", 1),
        ("sync", "map-sync", 1),
        ("sync", "aio-sync", 2),
        ("sync", "ring-sync", 1),
        ("rename", "rename", 1),
    ] {
        let fault = lab.agent.arm(node(), fail(calls_on(class, &lab.glob("log"))));
        assert_eq!(lab.call(&mut victim, 3, call, "log"), [(-EIO, 3)].into(), "{call}");
        assert_eq!(lab.call(&mut victim, 1, "dsync", "other"), [(8, 1)].into());
        assert!(victim.is_free());
        let evidence = lab.agent.heal(fault);
        assert_eq!(evidence.landed, 3 * each, "{call}: {evidence:?}");
        assert_landed(&evidence, 3 * each);
    }
}

#[test]
#[ignore = "needs root"]
fn a_call_that_the_kernel_splits_counts_once() {
    let lab = Lab::new();
    let mut victim = lab.victim();
    // With 3 bytes first, a call crosses into the next page. With 8, one ends exactly at a page's end.
    for (file, first) in [("crossing", "123"), ("aligned", "12345678")] {
        fs::write(lab.path(file), first).unwrap();
        let half = CallSelection { probability: 0.5, ..calls_on("write", &lab.glob(file)) };
        let fault = lab.agent.arm(node(), fail(half));
        let calls = if crate::support::in_guest() { 1_200 } else { 4_000 };
        let results = lab.call(&mut victim, calls, "write", file);
        let evidence = lab.agent.heal(fault);
        assert_eq!(results, [(-EIO, evidence.landed), (8, evidence.spared)].into());
        assert_eq!(lab.read(file).len() as u64, first.len() as u64 + 8 * evidence.spared);
    }
}

#[test]
#[ignore = "needs root"]
fn a_fault_that_may_hit_files_elsewhere_stays_with_the_tracer() {
    let lab = Lab::new();
    let mut victim = lab.victim();
    lab.create("log");
    for (selection, is_on_volume) in [
        (calls_on("sync", "log"), true),
        (calls("sync"), false),
        (calls_on("fdatasync", &lab.glob("log")), false),
        (calls_on("sync", "*.elsewhere"), false),
    ] {
        let fault = lab.agent.arm(node(), fail(selection));
        lab.call(&mut victim, 1, "fdatasync", "log");
        assert_eq!(lab.agent.heal(fault).mechanism == "journalled volume", is_on_volume);
    }
    let fault = lab.agent.arm(node(), fail(calls_on("sync", "log")));
    lab.call(&mut victim, 2, "syncfs", "log");
    assert_eq!(lab.agent.heal(fault).escaped, Some(2));
}

#[test]
#[ignore = "needs root"]
fn writes_are_short_and_syncs_are_slow_or_lie() {
    let lab = Lab::new();
    let mut victim = lab.victim();
    let on = |class| calls_on(class, &lab.glob("*"));
    let fault = lab.agent.arm(node(), CallEffect::Short { bytes: Some(3) }.on(on("write")));
    assert_eq!(lab.call(&mut victim, 2, "write", "short"), [(3, 2)].into());
    assert_eq!(lab.call(&mut victim, 1, "ring-write", "ring"), [(3, 1)].into());
    assert_landed(&lab.agent.heal(fault), 3);
    assert_eq!([lab.read("short"), lab.read("ring")], [&b"123123"[..], b"123"]);

    let by = Duration::from_millis(40);
    let (fault, began) =
        (lab.agent.arm(node(), CallEffect::Slow { by: nanos(by) }.on(on("sync"))), Instant::now());
    assert_eq!(lab.call(&mut victim, 3, "ring-sync", "ring"), [(0, 3)].into());
    let (took, evidence) = (began.elapsed(), lab.agent.heal(fault));
    assert_landed(&evidence, 3);
    assert!((nanos(3 * by)..=nanos(took)).contains(&evidence.total_hold.unwrap()), "{evidence:?}");

    lab.create("lied");
    let fault = lab.agent.arm(node(), CallEffect::Lie.on(on("sync")));
    assert_eq!(lab.call(&mut victim, 1, "dsync", "lied"), [(8, 1)].into());
    assert_landed(&lab.agent.heal(fault), 1);
    lab.lose_power();
    assert_eq!(lab.read("lied"), b"");
}

#[test]
#[ignore = "needs root"]
fn a_write_that_needs_no_space_is_cut_only_between_sectors() {
    let lab = Lab::new();
    let mut victim = lab.victim();
    fs::write(lab.path("long"), [9; 20_000]).unwrap();
    lab.create("empty");
    let halve = CallEffect::Short { bytes: None }.on(calls_on("write", &lab.glob("*")));
    let fault = lab.agent.arm(node(), halve);
    assert_eq!(lab.call(&mut victim, 1, "flagged-0", "empty"), [(4, 1)].into());
    assert_eq!(lab.call(&mut victim, 1, "flagged-0", "long"), [(8, 1)].into());
    assert_eq!(lab.call(&mut victim, 1, "pages", "long"), [(6_144, 1)].into());
    let evidence = lab.agent.heal(fault);
    assert_eq!((evidence.landed, evidence.spared), (2, 1));
}

#[test]
#[ignore = "needs root"]
fn a_failed_writeback_of_one_file_is_reported_once_and_its_data_is_gone() {
    let lab = Lab::new();
    let mut victim = lab.victim();
    for file in ["bad", "rewritten", "good"] {
        lab.create(file);
        lab.call(&mut victim, 1, "pages", file);
    }
    let earlier = fs::File::open(lab.path("bad")).unwrap();
    let path = Some(lab.glob("{bad,rewritten}"));
    let fault = lab.agent.arm(node(), Fault::Disk(DiskFault::WritebackFailure { path }));
    assert_eq!(lab.call(&mut victim, 3, "fdatasync", "bad"), [(-EIO, 1), (0, 2)].into());
    assert_eq!(lab.call(&mut victim, 1, "fdatasync", "rewritten"), [(-EIO, 1)].into());
    assert_eq!(lab.call(&mut victim, 1, "fdatasync", "good"), [(0, 1)].into());
    assert!(earlier.sync_all().is_err() && earlier.sync_all().is_ok());
    drop(earlier);
    assert_eq!(lab.read("bad"), [1; 12_288], "the cache still has it");
    lab.call(&mut victim, 1, "flagged-0", "rewritten");
    let evidence = lab.agent.heal(fault);
    assert_landed(&evidence, 6);
    assert_eq!(evidence.bytes, Some(24_576));
    let written = |file| lab.read(file).iter().filter(|byte| **byte != 0).count();
    assert_eq!(["bad", "rewritten", "good"].map(written), [0, 4_096, 12_288]);
    lab.lose_power();
    assert_eq!(["bad", "good"].map(written), [0, 12_288]);
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_refuses_only_the_calls_that_need_more_space() {
    let lab = Lab::new();
    let mut victim = lab.victim();
    lab.call(&mut victim, 1, "write", "log");
    let fault = lab.agent.arm(node(), Fault::Disk(DiskFault::Full));
    assert_eq!(lab.call(&mut victim, 513, "write", "log"), [(8, 511), (-ENOSPC, 2)].into());
    assert_eq!(lab.call(&mut victim, 3, "create", "log"), [(-ENOSPC, 3)].into());
    assert_eq!(rustix::fs::statvfs(lab.path("log")).unwrap().f_bavail, 0);
    assert_landed(&lab.agent.heal(fault), 5);
    assert_eq!(lab.call(&mut victim, 1, "write", "log"), [(8, 1)].into());
}

#[test]
#[ignore = "needs root"]
fn a_write_that_is_lost_torn_or_misdirected_reports_success() {
    let lab = Lab::new();
    let mut victim = lab.victim();
    let mut runs_after = |harm, file: &str, call| {
        fs::write(lab.path(file), [9; 512]).unwrap();
        let writes = calls_on("write", &lab.glob(file));
        let fault = lab.agent.arm(node(), Fault::Disk(DiskFault::BadWrites { harm, writes }));
        assert!(lab.call(&mut victim, 1, call, file).keys().all(|result| *result > 0));
        assert_landed(&lab.agent.heal(fault), 1);
        Vec::from_iter(lab.read(file).chunk_by(u8::eq).map(|run| (run[0], run.len())))
    };
    assert_eq!(runs_after(WriteHarm::Lost, "lost", "pages"), [(9, 512), (0, 11_776)]);
    let [(1, kept), (0, lost)] = runs_after(WriteHarm::Torn, "torn", "pages")[..] else { panic!() };
    assert_eq!((kept % 512, kept + lost), (0, 12_288));
    let misdirected = runs_after(WriteHarm::Misdirected, "misdirected", "write");
    assert_eq!((misdirected[0], &misdirected[8..]), ((b'1', 1), &[(9, 504), (0, 8)][..]));
}
