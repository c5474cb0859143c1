//! Drives `examples/speaker.rs`, a process with sockets.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Command, Stdio},
};

use landfall_protocol::{PacketSelection, Target};

use crate::support::{
    AGENT, Reaped,
    network::{Namespace, packets},
};

/// It ends with its stdin.
pub struct Speaker(Reaped);

impl Speaker {
    pub fn start(namespace: &Namespace) -> Self {
        Self::from(namespace, &mut Command::new(program()))
    }

    pub fn from(namespace: &Namespace, command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        Self(Reaped(namespace.enter(|| command.spawn()).unwrap()))
    }

    pub fn target(&self) -> Target {
        Target::Process(self.pid())
    }

    pub fn pid(&self) -> u32 {
        self.0.0.id()
    }

    pub fn can(&mut self, command: &str) -> bool {
        writeln!(self.0.0.stdin.as_ref().unwrap(), "{command}").unwrap();
        let answer = BufReader::new(self.0.0.stdout.as_mut().unwrap()).lines().next();
        answer.unwrap().unwrap().parse().unwrap()
    }

    /// Whether its kept connection, a datagram and a new connection work.
    pub fn reaches(&mut self, address: &str) -> [bool; 3] {
        ["ask", "ping", "dial"].map(|command| self.can(&format!("{command} {address}")))
    }
}

pub fn program() -> std::path::PathBuf {
    Path::new(AGENT).with_file_name("examples/speaker")
}

pub fn with(peer: Target) -> PacketSelection {
    PacketSelection { peer_targets: vec![peer], ..packets(&[]) }
}
