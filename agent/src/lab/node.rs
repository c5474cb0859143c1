//! One node's program: started inside its namespace and cgroup, its output and exit reported.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, PipeReader, Read, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, Command, Stdio},
    sync::{Mutex, MutexGuard},
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use landfall_protocol::{Event, Exit, LabNode, Launch, Refusal, monotonic_now};

use super::EventSink;
use crate::{cgroup::Cgroup, netns::Netns, wait_until};

/// Longer log lines are split.
const MAX_LINE: u64 = 64 * 1024;

pub struct Node {
    pub description: LabNode,
    pub netns: Netns,
    pub cgroup: Cgroup,
    events: EventSink,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    launch: Option<Launch>,
    reporters: Vec<JoinHandle<()>>,
}

impl Node {
    pub fn new(description: LabNode, netns: Netns, cgroup: Cgroup, events: EventSink) -> Self {
        Self { description, netns, cgroup, events, state: Mutex::default() }
    }

    /// Starts `launch`, or else the last one again, and returns the process id.
    pub fn start(&self, launch: Option<Launch>) -> Result<u32> {
        let name = &self.description.name;
        if self.cgroup.is_populated() {
            bail!(Refusal::bad_request(format!("{name} is running"), "kill it first"));
        }
        self.await_last_events();
        let mut state = self.state();
        let Some(launch) = launch.or_else(|| state.launch.clone()) else {
            bail!(Refusal::bad_request(format!("{name} was never started"), "say what to run"));
        };
        let (output, output_writer) = io::pipe()?;
        let mut command = Command::new(&launch.program);
        command.args(&launch.arguments).env_clear().envs(&launch.environment);
        command.current_dir(&self.description.data).process_group(0);
        command.stdin(Stdio::null()).stdout(output_writer.try_clone()?).stderr(output_writer);
        join_before_exec(&mut command, &self.cgroup)?;
        let child = self
            .netns
            .enter(move || Ok(command.spawn()?))
            .with_context(|| format!("cannot start {}", launch.program.display()))?;

        let pid = child.id();
        (self.events)(Event::Started { node: name.clone(), at: monotonic_now(), pid });
        state.launch = Some(launch);
        state.reporters = vec![self.report_output(output), self.report_exit(child)];
        Ok(pid)
    }

    /// After the node's processes have ended, waits until their last events are sent.
    pub fn await_last_events(&self) {
        let state = self.state();
        // Bounded, because a process that left the cgroup could hold the pipe open.
        wait_until(Duration::from_secs(2), || state.reporters.iter().all(JoinHandle::is_finished));
    }

    fn report_output(&self, output: PipeReader) -> JoinHandle<()> {
        let (events, node) = (self.events.clone(), self.description.name.clone());
        thread::spawn(move || {
            let (mut output, mut line) = (BufReader::new(output), Vec::new());
            while (&mut output).take(MAX_LINE).read_until(b'\n', &mut line).is_ok_and(|n| n > 0) {
                let text = String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n']).into();
                events(Event::Log { node: node.clone(), at: monotonic_now(), line: text });
                line.clear();
            }
        })
    }

    fn report_exit(&self, mut child: Child) -> JoinHandle<()> {
        let (events, node) = (self.events.clone(), self.description.name.clone());
        thread::spawn(move || {
            let Ok(status) = child.wait() else { return };
            let exit = status.signal().map(Exit::Signal).or(status.code().map(Exit::Code));
            if let Some(exit) = exit {
                events(Event::Exited { node, at: monotonic_now(), exit });
            }
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }
}

/// The program is inside the cgroup from its first instruction, so none of its forks can miss it.
#[expect(unsafe_code, reason = "std has no safe way to act between fork and exec")]
fn join_before_exec(command: &mut Command, cgroup: &Cgroup) -> io::Result<()> {
    let mut members = File::options().write(true).open(cgroup.0.join("cgroup.procs"))?;
    // SAFETY: the closure makes one `write` call and neither allocates nor locks.
    unsafe { command.pre_exec(move || members.write_all(b"0")) };
    Ok(())
}
