//! One run of a command scenario: its program, for a bounded time and with bounded output.

mod output;

use std::{
    fs, io,
    os::unix::{
        fs::{fchown, lchown},
        process::ExitStatusExt,
    },
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use humantime::format_duration;
use landfall_drivers::supervisor::{KillPolicy, Supervised};
use landfall_protocol::{Account, Exit};

use self::output::Output;
use super::{other_user, progress::Progress, recorder::Recorder, single::SingleRun, utc_now};
use crate::{
    base::Purpose,
    facts::{COMMAND_LOG, Fact},
    plan::{Job, Placeholders},
    runtime::{SystemClock, interrupt},
};

/// After SIGTERM. A test runner needs it to end the groups of its own.
const TIME_TO_END: Duration = Duration::from_secs(2);

impl SingleRun<'_> {
    /// It fails only if the run's facts cannot be kept.
    pub fn run_job(&self, job: &Job, folder: &Path, purpose: Purpose) -> Result<()> {
        let progress = Progress::start(&self.files.name, self.duration, self.options);
        progress.note_lines(Duration::ZERO, 0);
        let recorder = Recorder::create(self.files, [COMMAND_LOG.into()], progress, &SystemClock)
            .context("cannot write to the session folder")?;
        recorder.record(Fact::Began { seed: self.seed, purpose, utc: utc_now() });
        let cut_short = |error| recorder.cut_short(error);
        match self.start(job, folder, &recorder) {
            Ok((mut supervised, mut output)) => {
                self.follow(job, &mut supervised, &mut output, &recorder).unwrap_or_else(cut_short);
                output.end_lines();
                recorder.record(Fact::TearingDown);
                // The verdict is settled, and dropping it ends the command in any case.
                _ = wind_down(&mut supervised, &mut output);
            }
            Err(error) => cut_short(error.context(format!("{} cannot be started", job.program))),
        }
        recorder.finish()
    }

    fn start<'a>(
        &self,
        job: &Job,
        folder: &Path,
        recorder: &'a Recorder,
    ) -> Result<(Supervised, Output<'a>)> {
        let artifacts = &std::path::absolute(self.files.artifact("files"))?;
        fs::create_dir_all(artifacts)?;
        let values = Placeholders { seed: self.seed, duration: self.duration, artifacts, folder };
        let arguments = Vec::from_iter(job.arguments.iter().map(|word| values.fill(word)));
        let ((stdout, its_stdout), (stderr, its_stderr)) = (io::pipe()?, io::pipe()?);
        let mut command = Command::new(&self.program.paths[&job.program]);
        // A build that ran as root would leave root's files in the user's checkout.
        let invoker = other_user(None)?;
        if let Some(invoker) = &invoker {
            let (uid, gid) = (Some(invoker.uid), Some(invoker.gid));
            lchown(artifacts, uid, gid)?;
            // Only a pipe's owner can open it again as /dev/stdout.
            [&stdout, &stderr].into_iter().try_for_each(|pipe| fchown(pipe, uid, gid))?;
        }
        command
            .args(&arguments)
            .current_dir(folder)
            .stdin(Stdio::null())
            .stdout(its_stdout)
            .stderr(its_stderr);
        ensure!(folder.is_dir(), "there is no folder {}", folder.display());
        // Taken first, so that a command which lasts just as long as it is told to is not short.
        let at = recorder.now();
        let supervised = Supervised::start_with(command, KillPolicy::default(), |command| {
            invoker.iter().for_each(|invoker| invoker.impersonate_in(command));
            command.envs(job.environment.iter().map(|(name, value)| (name, values.fill(value))));
        })?;
        let words = [vec![job.program.clone()], arguments].concat();
        let user =
            invoker.map_or_else(|| Account::named(&nix::unistd::geteuid().to_string()), Ok)?.name();
        recorder.record_at(at, Fact::CommandStarted { words, user });
        Ok((supervised, Output::new([stdout, stderr], job.max_output, recorder)))
    }

    /// Until it has exited and all that it printed is read, or else says why it has to be stopped.
    fn follow(
        &self,
        job: &Job,
        supervised: &mut Supervised,
        output: &mut Output,
        recorder: &Recorder,
    ) -> Result<()> {
        let (started, limit) = (Instant::now(), self.duration + job.grace);
        let too_much = format!("it printed over {} bytes, its `max_output`", job.max_output);
        loop {
            output.read()?;
            recorder.progress.note_lines(started.elapsed(), output.lines);
            if let Some(status) = supervised.supervisor.try_wait()? {
                let exit = status.code().map(Exit::Code).or(status.signal().map(Exit::Signal));
                let exit = exit.context("it has no exit status")?;
                recorder.record(Fact::CommandEnded { exit });
                while output.read()? {}
                output.end_lines();
                ensure!(!output.is_full(), too_much);
                return Ok(());
            }
            ensure!(!output.is_full(), too_much);
            interrupt::require_none()?;
            ensure!(
                started.elapsed() < limit,
                "it took over {}, its duration and its `grace`",
                format_duration(limit)
            );
        }
    }
}

fn wind_down(supervised: &mut Supervised, output: &mut Output) -> Result<()> {
    let deadline = Instant::now() + TIME_TO_END;
    supervised.terminate();
    while supervised.supervisor.try_wait()?.is_none() && Instant::now() < deadline {
        output.read()?;
    }
    supervised.kill();
    supervised.supervisor.wait()?;
    while output.read()? {}
    output.end_lines();
    Ok(())
}
