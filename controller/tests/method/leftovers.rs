//! What a killed controller leaves running. `commands/scenarios.rs` has the command scenarios.

use std::{
    fs,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    SOUND, Toy, driver,
    support::{LANDFALL, Running, Turn},
};

/// It reads no stdin and minds no signal, and has a child and a daemon that do the same.
const HANGS: &str = r#"trap '' HUP INT PIPE TERM
sleep 600 & child=$!
daemon=$(setsid sleep 600 >/dev/null 2>&1 & echo $!)
echo $$ $child $daemon >"$0.new" && mv "$0.new" "$0.ids"
wait"#;

/// Kills the controller once it has started the script, which it is given as a path.
fn assert_only_the_spared_are_left(
    spares_daemon: bool,
    landfall: impl FnOnce(&Turn, &str) -> Command,
) {
    let turn = Turn::take();
    fs::write(turn.path("hangs"), HANGS).unwrap();
    let running = Running::start(&mut landfall(&turn, turn.path("hangs").to_str().unwrap()));
    within_a_minute("it never started", || turn.path("hangs.ids").exists());
    let ids = fs::read_to_string(turn.path("hangs.ids")).unwrap();
    let is_running = |id: &&str| {
        fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
    };
    let count = || ids.split_whitespace().filter(is_running).count();
    assert_eq!(count(), 3);
    running.signal(Signal::SIGKILL);
    running.finish();
    let spared = usize::from(spares_daemon);
    within_a_minute(&format!("some of these are left: {ids}"), || count() == spared);
    if spares_daemon {
        let daemon = ids.split_whitespace().last().unwrap();
        assert!(is_running(&daemon));
        kill(Pid::from_raw(daemon.parse().unwrap()), Signal::SIGKILL).unwrap();
    }
}

/// ssh has 15 s to end by itself.
#[track_caller]
fn within_a_minute(or_else: &str, holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "{or_else}");
        thread::sleep(Duration::from_millis(10));
    }
}

#[test]
#[ignore = "needs root"]
fn a_hung_driver_ends_with_its_controller() {
    assert_only_the_spared_are_left(false, |turn, script| {
        let run = driver("none").split_once("run = ").unwrap().1.to_owned();
        turn.command(&SOUND.plan().replace(&run, &format!("['sh', '{script}'] }}")))
    });
}

#[test]
#[ignore = "needs root"]
fn a_hung_oracle_ends_with_its_controller() {
    assert_only_the_spared_are_left(false, |turn, script| {
        let more = &format!("oracle = [{{ kind = 'final-state', run = ['sh', '{script}'] }}]");
        turn.command(&Toy { more, ..SOUND }.plan())
    });
}

#[test]
#[ignore = "needs root"]
fn a_hung_ssh_ends_with_its_controller_and_leaves_a_connection_that_it_shares() {
    assert_only_the_spared_are_left(true, |_, script| {
        let mut command = Command::new(LANDFALL);
        command.args(["doctor", "--host", "stand-in", "--ssh", &format!("sh {script}")]);
        command
    });
}
