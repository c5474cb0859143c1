//! Whatever ends a connection or the daemon, nothing is left behind.

use std::{
    io::{Read, Write},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use landfall_protocol::{
    Fault, HEARTBEAT, LabNetwork, Nanos, PacketEffect, Reply, Request, Target, ToAgent, frame,
};
use landfall_testkit::{
    eventually,
    process::{children, signal, state},
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    fixtures::{Daemon, HELLO, Lab, answer, send},
    support::{
        AGENT, Agent, WaitOnDrop, in_guest,
        network::{Pair, hooked_sides, packets},
        shell,
        victim::{self, Victim, calls},
    },
};

/// A guest can stall a test for longer than the shortest.
fn silence_limit() -> [&'static str; 2] {
    ["--silence-limit", if in_guest() { "5s" } else { "2s" }]
}

/// Starts a node that writes more than any buffer takes, and returns the lab's folder.
fn flood(reader: &mut impl Read, writer: &mut (impl Write + Send)) -> PathBuf {
    let launch = Some(shell("head -c 4000000 /dev/zero | tr '\\0' x; exec sleep 600"));
    let (nodes, network) = (vec!["a".into()], LabNetwork::Loopback);
    send(writer, HELLO);
    send(writer, Request::CreateLab { nodes, network, limits: Vec::new() });
    let (waiting, answered) = mpsc::channel::<()>();
    let lab = thread::scope(|scope| {
        let (_waiting, writer) = (waiting, &mut *writer);
        scope.spawn(move || {
            while answered.recv_timeout(HEARTBEAT / 5) == Err(RecvTimeoutError::Timeout) {
                frame::write(writer, &ToAgent::Heartbeat).unwrap();
            }
        });
        answer(reader).and_then(|_| answer(reader))
    });
    let Ok(Reply::Lab(lab)) = lab else { panic!("{lab:?}") };
    let folder = lab.nodes[0].data.parent().unwrap().to_owned();
    assert!(folder.exists());
    send(writer, Request::StartNode { node: "a".into(), launch });
    folder
}

#[test]
#[ignore = "needs root"]
fn a_controller_that_is_silent_or_reads_nothing_loses_its_lab_and_one_that_is_idle_does_not() {
    let daemon = Daemon::start(&silence_limit());
    let idle = daemon.bridge();
    let flooded = || {
        let stream = daemon.dial();
        (flood(&mut &stream, &mut &stream), stream)
    };
    let [(first, _silent), (second, deaf)] = [flooded(), flooded()];
    eventually("the labs' end", || {
        _ = frame::write(&mut &deaf, &ToAgent::Heartbeat);
        // The rate of the heartbeats.
        thread::sleep(HEARTBEAT / 5);
        !first.exists() && !second.exists()
    });
    daemon.await_ends(3);
    let log = std::fs::read_to_string(&daemon.log).unwrap();
    assert!(log.contains("was silent for") && log.contains("read nothing for"), "{log}");
    idle.connection.measure_clock().unwrap();
}

#[test]
#[ignore = "needs root"]
fn behind_a_dead_network_a_private_agent_cleans_up_and_exits() {
    let mut command = Command::new(AGENT);
    command.arg("stdio").args(silence_limit()).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut agent = WaitOnDrop(command.spawn().unwrap());
    let mut pipes = (agent.0.stdout.take().unwrap(), agent.0.stdin.take().unwrap());
    let folder = flood(&mut pipes.0, &mut pipes.1);
    // More than it queues, so that its reading thread is held up too.
    (0..200).for_each(|_| send(&mut pipes.1, Request::Clock));
    eventually("its exit", || agent.0.try_wait().unwrap().is_some());
    assert!(agent.0.wait().unwrap().success() && !folder.exists());
}

#[test]
#[ignore = "needs root"]
fn a_closed_stderr_does_not_cut_the_clean_up_short() {
    let (folder, (closed, stderr)) = (tempfile::tempdir().unwrap(), std::io::pipe().unwrap());
    drop(closed);
    let mut command = Command::new(AGENT);
    command.args(["--verbose", "stdio", "--audit-log"]).arg(folder.path().join("log"));
    let agent = Agent::from(command.stderr(stderr).process_group(0));
    let lab = Lab::start(&agent, &[]);
    // From here on it has a missing log to warn of.
    drop(folder);
    let Agent { connection, mut process, .. } = agent;
    connection.heal(&[]).unwrap();
    drop(connection);
    assert!(process.0.wait().unwrap().success() && lab.is_gone());
}

#[test]
#[ignore = "needs root"]
fn sigterm_to_all_its_processes_leaves_no_fault_lab_or_socket() {
    let (mut daemon, pair) = (Daemon::start(&[]), Pair::new());
    let (paused, mut failing, flow) = (Victim::start(), Victim::start(), pair.flow_to("10.1.0.2"));
    let (agent, _ungreeted) = (daemon.bridge(), daemon.dial());
    let lab = Lab::start(&agent, &[]);
    let for_ever = Duration::from_nanos(Nanos::MAX / 2);
    agent.arm_for(pair.near.target(), PacketEffect::Drop.on(packets(&[])), for_ever);
    agent.arm_for(paused.target(), Fault::Pause, for_ever);
    agent.arm_for(failing.target(), victim::fail(calls("fdatasync")), for_ever);
    agent.arm_for(Target::Node("a".into()), Fault::Pause, for_ever);
    assert_eq!((flow.exchange(5), failing.sync("here", 1, 5, "log").eio), (0, 5));

    let helpers = children(daemon.pid());
    for pid in [daemon.pid()].iter().chain(&helpers) {
        // The agent may have ended it already.
        _ = kill(Pid::from_raw(pid.cast_signed()), Signal::SIGTERM);
    }
    assert!(daemon.stop().success());
    assert!(lab.is_gone() && !daemon.socket.exists());
    assert!(helpers.iter().all(|pid| state(*pid).is_none()));
    assert!(paused.is_free() && failing.is_free());
    assert_eq!((flow.exchange(5), failing.sync("here", 1, 5, "log").ok), (5, 5));
    assert_eq!(hooked_sides(&pair.near, "wire"), 0);
    assert_eq!(daemon.entries().last().unwrap()["cause"], "the agent was told to stop");
}

#[test]
#[ignore = "needs root"]
fn a_daemon_starts_by_undoing_what_a_dead_agent_left() {
    let idle = Agent::with_private_journals();
    let mut agent = Agent::from(idle.command_beside().arg("stdio"));
    let lab = Lab::start(&agent, &[]);
    signal(agent.helper("watchdog"), Signal::SIGKILL);
    signal(agent.pid(), Signal::SIGKILL);
    agent.process.0.wait().unwrap();
    assert!(!lab.is_gone());
    let _daemon = Daemon::from(idle.command_beside(), &[]);
    eventually("the clean-up", || lab.is_gone());
}
