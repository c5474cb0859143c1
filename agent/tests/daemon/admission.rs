//! Whom the daemon admits, and when it refuses to start.

use std::{
    fs::{self, File, Permissions},
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, PermissionsExt},
    },
    process::{Command, Stdio},
};

use landfall_protocol::{Connection, ConnectionError};
use landfall_testkit::network::on_new_thread;
use rustix::thread::{Gid, Uid, set_thread_gid, set_thread_groups, set_thread_uid};

use crate::{
    fixtures::{Daemon, HELLO, ask, cause},
    support::{AGENT, WaitOnDrop},
};

const USER: u32 = 54_321;
const GROUP: u32 = 54_322;
const OTHER_GROUP: u32 = 54_323;

/// On a thread that ends with `work`.
fn as_user<T: Send>(primary: u32, supplementary: &[u32], work: impl FnOnce() -> T + Send) -> T {
    on_new_thread(|| {
        set_thread_groups(&Vec::from_iter(supplementary.iter().copied().map(Gid::from_raw)))
            .unwrap();
        set_thread_gid(Gid::from_raw(primary)).unwrap();
        set_thread_uid(Uid::from_raw(USER)).unwrap();
        work()
    })
}

fn through_bridge(daemon: &Daemon, groups: &[u32]) -> Result<(), ConnectionError> {
    // The user may have no way into the folder of the build.
    let program = File::open(AGENT).unwrap();
    let mut command = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
    command.args(["bridge", "--socket"]).arg(&daemon.socket);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut bridge = WaitOnDrop(as_user(OTHER_GROUP, groups, || command.spawn().unwrap()));
    let (reader, writer) = (bridge.0.stdout.take().unwrap(), bridge.0.stdin.take().unwrap());
    Connection::open(reader, writer, drop)?.measure_clock().map(drop)
}

fn owner_and_mode(daemon: &Daemon) -> (u32, u32, u32) {
    let about = fs::metadata(&daemon.socket).unwrap();
    (about.uid(), about.gid(), about.mode() & 0o7777)
}

fn open_to_all(daemon: &Daemon) {
    fs::set_permissions(&daemon.socket, Permissions::from_mode(0o666)).unwrap();
}

#[test]
#[ignore = "needs root"]
fn the_groups_members_are_admitted_and_others_are_told_why_not() {
    let daemon = Daemon::start(&["--group", &GROUP.to_string()]);
    assert_eq!(owner_and_mode(&daemon), (0, GROUP, 0o660));
    through_bridge(&daemon, &[7, GROUP]).unwrap();
    ask(&mut as_user(GROUP, &[], || daemon.dial()), HELLO).unwrap();
    let refusal = cause(through_bridge(&daemon, &[7]));
    assert!(refusal.ends_with("which admits root and group 54322"), "{refusal}");

    open_to_all(&daemon);
    let refusal = "user 54321 is neither root nor in the group 54322";
    assert_eq!(cause(through_bridge(&daemon, &[7])), refusal);
    let last = daemon.entries().into_iter().rfind(|it| it["event"] == "turned_away").unwrap();
    assert!(last["uid"] == USER && last["refusal"]["cause"] == refusal, "{last}");
}

#[test]
#[ignore = "needs root"]
fn without_a_group_only_root_is_admitted_whatever_the_mode() {
    let daemon = Daemon::start(&[]);
    assert_eq!(owner_and_mode(&daemon), (0, 0, 0o600));
    open_to_all(&daemon);
    let answer = ask(&mut as_user(0, &[0], || daemon.dial()), HELLO);
    assert_eq!(answer.unwrap_err(), "user 54321 is not root");
}

#[test]
#[ignore = "needs root"]
fn the_agent_does_not_start_with_an_unknown_group_on_a_taken_socket_or_on_a_shifted_clock() {
    let failure = |command: &mut Command| {
        let output = command.output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    let daemon = Daemon::start(&[]);
    let mut second = Command::new(AGENT);
    second.args(["serve", "--socket"]).arg(&daemon.socket).arg("--audit-log").arg(&daemon.log);
    assert!(failure(&mut second).contains("an agent already listens"));
    assert!(failure(second.args(["--group", "no-such"])).contains("has no group no-such"));
    daemon.greeted();

    let shifted = |by| {
        let mut unshare = Command::new("unshare");
        unshare.args(["--time", "--fork", "--monotonic", by, AGENT, "stdio"]).stdin(Stdio::null());
        unshare
    };
    assert!(failure(&mut shifted("100")).contains("shifts the monotonic clock"));
    assert!(shifted("0").status().unwrap().success());
}
