//! Runs scenarios and writes down what happens. Whether that is good or bad is for `judge`.

mod cluster;
mod grounds;
mod job;
mod nemesis;
mod oracles;
mod program;
mod progress;
mod recorder;
mod recovery;
mod survey;
mod targets;
mod trial;
mod watch;
mod workload;

use std::{env, time::SystemTime};

use anyhow::Result;

pub use self::{
    program::Program,
    survey::{Survey, misfit},
    trial::{Manner, Trial},
};
use crate::{
    agent, interrupt,
    judge::{self, JudgedScenario},
    outcome::note,
    plan::{Plan, Scenario},
    report,
    session::Session,
};

pub struct Runner<'a> {
    pub session: &'a Session,
    pub program: Program,
    pub verbose: bool,
}

impl Runner<'_> {
    /// Makes every run that `judged`, the session's scenarios so far, still lack. It fails only if
    /// the session's folder cannot be written.
    pub fn run(&self, judged: &mut [JudgedScenario]) -> Result<()> {
        let Session { folder, manifest, .. } = self.session;
        report::write(folder, &self.session.sum_up(judged))?;
        for (position, scenario) in self.session.scenarios().enumerate() {
            let runs_before = judged[position].runs.len();
            while let Some((seed, purpose)) =
                judge::next_run(scenario, manifest, &judged[position].runs)
            {
                if interrupt::requested() {
                    break;
                }
                let mut runs = judged[position].runs.clone();
                if runs.len() == runs_before {
                    note(format!("{}  {}", scenario.id, scenario.name));
                }
                let files = &folder.run(&scenario.id, runs.len() + 1);
                let (program, manner) =
                    (&self.program, Manner { verbose: self.verbose, ..Manner::default() });
                let duration = scenario.budgets.up_to(manifest.tier).1.duration;
                let trial = Trial { program, scenario, duration, seed, files, manner };
                match &scenario.command {
                    Some(job) => trial.run_job(job, &self.session.plan.folder, purpose)?,
                    None => trial.run(purpose)?,
                }
                runs.push(self.session.judge_next(scenario, &runs)?);
                judged[position] = self.session.judge_scenario(scenario, runs)?;
                // After each run, so that there is a true report however the session ends.
                report::write(folder, &self.session.sum_up(judged))?;
            }
            let JudgedScenario { runs, verdict, .. } = &judged[position];
            if runs.len() > runs_before {
                note(format!("{}  {verdict}\n", scenario.id));
            }
        }
        Ok(())
    }
}

pub fn selected<'a>(plan: &'a Plan, ids: &[String]) -> Vec<&'a Scenario> {
    plan.scenarios.iter().filter(|scenario| ids.contains(&scenario.id)).collect()
}

/// Only the clients of a lab have to enter a namespace.
pub fn require_root_for(scenarios: &[&Scenario]) -> Result<()> {
    let has_lab = scenarios.iter().any(|scenario| scenario.cluster.is_lab());
    if has_lab { agent::require_root() } else { Ok(()) }
}

pub fn operator() -> String {
    ["SUDO_USER", "USER"].into_iter().find_map(|name| env::var(name).ok()).unwrap_or("root".into())
}

pub fn utc_now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

pub fn kernel_release() -> String {
    let system = nix::sys::utsname::uname();
    system.map_or_else(|_| "unknown".into(), |system| system.release().to_string_lossy().into())
}
