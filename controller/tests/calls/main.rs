//! Syscall and clock faults, triggers and `observe`, on real programs that count for themselves.

mod etcd;
mod go;
mod postgres;
#[path = "../support/mod.rs"]
mod support;
mod sweep;

use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;
use support::{LANDFALL, Running, assert_refused, inject};

/// A command with these words, once it has said `ready` on stderr.
fn started(words: &str, ready: &str) -> Running {
    let mut running = Running::start(Command::new(LANDFALL).args(words.split(' ')).arg("--json"));
    running.await_line(ready);
    running
}

/// The evidence of a fault that was armed during `work`, and is proven.
fn during(fault: &str, work: impl FnOnce()) -> Value {
    let running = started(&format!("inject {fault} --for 2m"), "armed");
    work();
    ended(running)
}

fn ended(running: Running) -> Value {
    running.signal(Signal::SIGINT);
    let run = running.finish();
    assert_eq!(run.code, Some(0), "{run:?}");
    run.json()
}

#[test]
fn options_that_do_not_fit_are_refused_before_an_agent_starts() {
    for (words, cause, advice) in [
        ("fail --syscall wirte --errno EIO --for 1s", "no syscall \"wirte\"", "class"),
        ("fail --syscall connect --errno EIO --path x --for 1s", "no path to match", "leave out"),
        ("lie --syscall write --for 1s", "is not a sync", "name sync"),
        ("short-write --bytes 0 --for 1s", "takes something", "1 or more"),
        ("slow --syscall read --by 2h --for 1s", "cannot be slowed", "up to 1h"),
        ("clock --offset -1s --clock both --for 1s", "cannot run backwards", "rate below 1"),
        ("clock --rate 1 --for 1s", "leaves the clock as it is", "give an offset"),
        ("clock --offset 51y --for 1s", "over 50 years", "smaller"),
        ("kill --when-nth 3", "about calls", "--when-syscall"),
        ("kill --when-syscall exit", "has no result", "another"),
    ] {
        assert_refused(&inject(&format!("{words} --pid 4194304")), cause, advice);
    }
}
