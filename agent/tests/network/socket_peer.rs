//! Drives `examples/socket_peer.rs`, a process with sockets.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Command, Stdio},
    time::Duration,
};

use landfall_protocol::{PacketSelection, Target};
use landfall_testkit::{TIMEOUT, network::Namespace};

use crate::support::{WaitOnDrop, example, network::packets};

/// Nothing tells a sender of a silent drop, so a command that is to fail is given this long. A slow
/// host cannot fail a test by that, and the fault's own counts show that the packets were dropped.
pub const SILENCE: Duration = Duration::from_millis(300);

/// It ends with its stdin.
pub struct SocketPeer(WaitOnDrop);

impl SocketPeer {
    pub fn start(namespace: &Namespace) -> Self {
        Self::from(namespace, &mut Command::new(example("socket_peer")))
    }

    pub fn from(namespace: &Namespace, command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        Self(WaitOnDrop(namespace.enter(|| command.spawn()).unwrap()))
    }

    pub fn target(&self) -> Target {
        Target::Process(self.pid())
    }

    pub fn pid(&self) -> u32 {
        self.0.0.id()
    }

    /// Whether a command that is expected to work does.
    pub fn can(&mut self, command: &str) -> bool {
        self.works_within(TIMEOUT, command)
    }

    /// Whether a command that is expected to fail does.
    pub fn cannot(&mut self, command: &str) -> bool {
        !self.works_within(SILENCE, command)
    }

    fn works_within(&mut self, timeout: Duration, command: &str) -> bool {
        writeln!(self.0.0.stdin.as_ref().unwrap(), "{} {command}", timeout.as_millis()).unwrap();
        let answer = BufReader::new(self.0.0.stdout.as_mut().unwrap()).lines().next();
        answer.unwrap().unwrap().parse().unwrap()
    }

    /// Its kept connection, a datagram and a new connection all work.
    #[track_caller]
    pub fn assert_reaches(&mut self, address: &str) {
        for command in ["ask", "ping", "dial"] {
            assert!(self.can(&format!("{command} {address}")), "{command} {address} failed");
        }
    }

    /// None of those works.
    #[track_caller]
    pub fn assert_cut_from(&mut self, address: &str) {
        for command in ["ask", "ping", "dial"] {
            assert!(self.cannot(&format!("{command} {address}")), "{command} {address} worked");
        }
    }
}

pub fn with(peer: Target) -> PacketSelection {
    PacketSelection { peer_targets: vec![peer], ..packets(&[]) }
}
