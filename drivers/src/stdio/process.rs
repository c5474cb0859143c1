//! A driver's program, which may hang, crash or print anything without harming the controller.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write},
    os::{fd::AsFd, unix::fs::fchown},
    process::Command,
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::Duration,
};

use crate::{Endpoint, secrets::cut, supervisor::Supervised};

/// As for a line of a history.
const LONGEST_LINE: u64 = 16 << 20;
/// Enough for the end of a traceback.
const LINES_SHOWN: usize = 12;

/// Dropping it kills the program and all that it started.
pub struct Process {
    program: Supervised,
    /// Taken to another thread, since a write to a program that does not read never returns.
    requests: mpsc::Sender<String>,
    answers: Receiver<String>,
    /// Ends with the program's stderr, and gives its last lines.
    errors: Option<JoinHandle<VecDeque<String>>>,
}

impl Process {
    /// Errors are worded to follow "the driver".
    pub fn start(
        words: &[String],
        Endpoint { folder, log, user, .. }: &Endpoint,
    ) -> Result<Self, String> {
        let spawn = || -> io::Result<_> {
            let log = log.as_ref().map(|log| File::options().create(true).append(true).open(log));
            let has_path = words[0].contains('/');
            let mut command =
                Command::new(if has_path { folder.join(&words[0]) } else { (&words[0]).into() });
            command.args(&words[1..]).current_dir(folder);
            let [(its_input, input), (output, its_output), (errors, its_errors)] =
                [io::pipe()?, io::pipe()?, io::pipe()?];
            // Only a pipe's owner can open it again, as /dev/stderr.
            for pipe in [input.as_fd(), output.as_fd(), errors.as_fd()] {
                user.iter().try_for_each(|user| fchown(pipe, Some(user.uid), None))?;
            }
            command.stdin(its_input).stdout(its_output).stderr(its_errors);
            Ok((
                Supervised::start(command, user.as_ref())?,
                log.transpose()?,
                (input, output, errors),
            ))
        };
        let (program, log, (input, output, errors)) =
            spawn().map_err(|error| format!("cannot be started: {error}"))?;
        let ((requests, to_send), (received, answers)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || relay(input, output, &to_send, &received));
        let errors = Some(thread::spawn(move || keep_errors(errors, log)));
        Ok(Self { program, requests, answers, errors })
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
                let lines = self.errors.take().and_then(|thread| thread.join().ok());
                let quoted = lines.into_iter().flatten().map(|line| format!("\n    | {line}"));
                Err(format!(
                    "ended{status}; its stderr is in driver.log{}",
                    String::from_iter(quoted)
                ))
            }
        }
    }
}

fn relay(
    mut input: PipeWriter,
    output: PipeReader,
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

/// Every process of the driver adds to one log, so each keeps its own last lines too.
fn keep_errors(stderr: PipeReader, mut log: Option<File>) -> VecDeque<String> {
    let (mut stderr, mut line, mut last) = (BufReader::new(stderr), Vec::new(), VecDeque::new());
    while let Ok(1..) = (&mut stderr).take(LONGEST_LINE).read_until(b'\n', &mut line) {
        log.iter_mut().for_each(|log| _ = log.write_all(&line));
        last.push_back(cut(String::from_utf8_lossy(&line).trim_end(), 200));
        last.drain(..last.len().saturating_sub(LINES_SHOWN));
        line.clear();
    }
    last
}
