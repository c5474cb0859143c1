//! What the faults are aimed at.

use std::{
    fs::File,
    io::Write,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use landfall_protocol::{Event, Evidence, Exit, Fault, LabNetwork, Launch, Resource, Target};
use landfall_testkit::{eventually, process::children};
use nix::{sys::stat::Mode, unistd::mkfifo};

use crate::support::{Agent, example, shell};

pub const STOPPED: Option<char> = Some('T');

/// A process of the test's own. It is killed with its descendants when dropped.
pub struct Tree(pub Child);

impl Tree {
    pub fn start(script: &str) -> Self {
        let mut shell = Command::new("sh");
        Self(shell.args(["-c", script]).process_group(0).stdin(Stdio::piped()).spawn().unwrap())
    }

    /// Waits for its child, and returns that too.
    pub fn with_child(script: &str) -> (Self, u32) {
        let tree = Self::start(script);
        eventually("the child", || children(tree.pid()).len() == 1);
        let child = children(tree.pid())[0];
        (tree, child)
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn target(&self) -> Target {
        Target::Process(self.pid())
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        let group = nix::unistd::Pid::from_raw(self.pid() as i32);
        _ = nix::sys::signal::killpg(group, nix::sys::signal::SIGKILL);
        _ = self.0.wait();
    }
}

/// A lab of one node.
pub struct Node {
    pub agent: Agent,
    pub pid: u32,
    pub data: PathBuf,
}

impl Node {
    /// The script prints a line when it is ready.
    pub fn start(script: &str) -> Self {
        let lab = Self::launch(LabNetwork::Bridge, None, shell(script));
        lab.line();
        lab
    }

    /// Runs `examples/load.rs`.
    pub fn with_load(limit: Option<Resource>) -> Self {
        let mut launch = shell(r#"exec "$0" <>commands"#);
        launch.arguments.push(example("load").display().to_string());
        let lab = Self::launch(LabNetwork::Loopback, limit, launch);
        lab.ask("gap");
        lab
    }

    fn launch(network: LabNetwork, limit: Option<Resource>, launch: Launch) -> Self {
        let (agent, limits) = (Agent::start(), Vec::from_iter(limit));
        let lab = agent.connection.create_limitable_lab(vec!["a".into()], network, limits);
        let data = lab.unwrap().nodes.remove(0).data;
        mkfifo(&data.join("commands"), Mode::S_IRWXU).unwrap();
        agent.connection.start_node("a", Some(launch)).unwrap();
        let mut lab = Self { agent, pid: 0, data };
        lab.pid = lab.started();
        lab
    }

    pub fn send(&self, command: &str) {
        let mut commands = File::options().write(true).open(self.data.join("commands")).unwrap();
        commands.write_all(format!("{command}\n").as_bytes()).unwrap();
    }

    pub fn ask(&self, command: &str) -> u64 {
        self.send(command);
        self.line().1.parse().unwrap()
    }

    /// The next line of output, after its source.
    pub fn line(&self) -> (String, String) {
        self.next(|event| match event {
            Event::Log { node, line, .. } => Some((node, line)),
            _ => None,
        })
    }

    pub fn started(&self) -> u32 {
        self.next(|event| if let Event::Started { pid, .. } = event { Some(pid) } else { None })
    }

    pub fn exit(&self) -> Exit {
        self.next(|event| if let Event::Exited { exit, .. } = event { Some(exit) } else { None })
    }

    fn next<T>(&self, pick: impl Fn(Event) -> Option<T>) -> T {
        std::iter::repeat_with(|| self.agent.next_event()).find_map(pick).unwrap()
    }
}

/// For a fault that ends by itself.
pub fn run_to_end(agent: &Agent, target: Target, fault: Fault) -> Evidence {
    let fault = agent.arm(target, fault);
    eventually("the fault's end", || agent.connection.are_over(&[fault]).unwrap());
    agent.heal(fault)
}
