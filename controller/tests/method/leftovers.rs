//! What a killed controller leaves running. `commands/scenarios.rs` has the command scenarios.

use std::{fs, process::Command};

use landfall_testkit::{
    TIMEOUT, eventually, eventually_within,
    process::{signal, state},
};
use nix::sys::signal::Signal;

use crate::{
    SOUND, Toy, driver,
    support::{LANDFALL, Running, TestDir},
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
    landfall: impl FnOnce(&TestDir, &str) -> Command,
) {
    let dir = TestDir::new();
    fs::write(dir.path("hangs"), HANGS).unwrap();
    let running = Running::start(&mut landfall(&dir, dir.path("hangs").to_str().unwrap()));
    eventually("the script's start", || dir.path("hangs.ids").exists());
    let ids = fs::read_to_string(dir.path("hangs.ids")).unwrap();
    let ids = Vec::from_iter(ids.split_whitespace().map(|id| id.parse::<u32>().unwrap()));
    let left = || Vec::from_iter(ids.iter().copied().filter(|id| state(*id).is_some()));
    assert_eq!(left().len(), 3);
    running.signal(Signal::SIGKILL);
    running.finish();
    let spared = if spares_daemon { &ids[2..] } else { &[] };
    // ssh has 15 s to end by itself.
    eventually_within(2 * TIMEOUT, &format!("of {ids:?}, only {spared:?} are left"), || {
        left() == spared
    });
    spared.iter().for_each(|daemon| signal(*daemon, Signal::SIGKILL));
}

#[test]
#[ignore = "needs root"]
fn a_hung_driver_ends_with_its_controller() {
    assert_only_the_spared_are_left(false, |dir, script| {
        let run = driver("none").split_once("run = ").unwrap().1.to_owned();
        dir.command(&SOUND.plan().replace(&run, &format!("['sh', '{script}'] }}")))
    });
}

#[test]
#[ignore = "needs root"]
fn a_hung_oracle_ends_with_its_controller() {
    assert_only_the_spared_are_left(false, |dir, script| {
        let more = &format!("oracle = [{{ kind = 'final-state', run = ['sh', '{script}'] }}]");
        dir.command(&Toy { more, ..SOUND }.plan())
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
