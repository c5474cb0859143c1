//! A driver's program, which may hang, crash or print anything without harming the controller.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    process::{ChildStdin, ChildStdout, Command, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::Duration,
};

use crate::{Endpoint, supervisor::Supervised};

/// As for a line of a history.
const LONGEST_LINE: u64 = 16 << 20;

/// Dropping it kills the program and all that it started.
pub struct Process {
    program: Supervised,
    /// Taken to another thread, since a write to a program that does not read never returns.
    requests: mpsc::Sender<String>,
    answers: Receiver<String>,
}

impl Process {
    /// Errors are worded to follow "the driver".
    pub fn start(
        words: &[String],
        Endpoint { folder, log, .. }: &Endpoint,
    ) -> Result<Self, String> {
        let spawn = || -> io::Result<Supervised> {
            let log = log.as_ref().map(|log| File::options().create(true).append(true).open(log));
            let has_path = words[0].contains('/');
            let mut command =
                Command::new(if has_path { folder.join(&words[0]) } else { (&words[0]).into() });
            command
                .args(&words[1..])
                .current_dir(folder)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(log.transpose()?.map_or_else(Stdio::null, Stdio::from));
            Supervised::start(command)
        };
        let mut program = spawn().map_err(|error| format!("cannot be started: {error}"))?;
        let pipes = program.supervisor.stdin.take().zip(program.supervisor.stdout.take());
        let (input, output) = pipes.expect("both are pipes");
        let ((requests, to_send), (received, answers)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || relay(input, output, &to_send, &received));
        Ok(Self { program, requests, answers })
    }

    pub fn exchange(&mut self, request: &str, timeout: Duration) -> Result<String, String> {
        _ = self.requests.send(format!("{request}\n"));
        match self.answers.recv_timeout(timeout) {
            Ok(line) => Ok(line),
            Err(RecvTimeoutError::Timeout) => Err(format!("hung: no answer in {timeout:?}")),
            Err(RecvTimeoutError::Disconnected) => {
                // Its exit comes a moment after the end of its output.
                thread::sleep(Duration::from_millis(50));
                self.program.kill();
                let ended = self.program.supervisor.wait();
                let status = ended.map_or(String::new(), |status| format!(" ({status})"));
                Err(format!("ended{status}; its stderr is in driver.log"))
            }
        }
    }
}

fn relay(
    mut input: ChildStdin,
    output: ChildStdout,
    requests: &Receiver<String>,
    answers: &mpsc::Sender<String>,
) -> io::Result<()> {
    let mut output = BufReader::new(output);
    for request in requests {
        // If the program has stopped reading, what it printed first may still say why.
        _ = input.write_all(request.as_bytes());
        let mut line = Vec::new();
        if (&mut output).take(LONGEST_LINE).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        _ = answers.send(String::from_utf8_lossy(&line).into());
    }
    Ok(())
}
