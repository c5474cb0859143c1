//! Runs scenarios and writes down what happens. Whether that is good or bad is for `judge`.

mod cluster;
mod nemesis;
mod program;
mod progress;
mod recorder;
mod recovery;
mod targets;
mod trial;
mod workload;

use std::{collections::BTreeSet, path::Path, time::SystemTime};

use anyhow::Result;
use landfall_protocol::{Capability, Probe};

pub use self::program::Program;
use self::trial::Trial;
use crate::{
    agent::Agent,
    interrupt,
    judge::{self, JudgedRun, JudgedScenario, JudgedSession},
    outcome::note,
    plan::{Plan, Scenario, Tier},
    report,
    session::{self, Facts, Folder, Manifest},
};

pub struct Runner<'a> {
    pub plan: &'a Plan,
    pub plan_path: &'a Path,
    pub program: Program,
    /// The ids of the scenarios to run.
    pub scenarios: Vec<String>,
    pub tier: Tier,
    pub seed: u64,
    pub verbose: bool,
}

pub struct Finished {
    pub folder: Folder,
    pub session: JudgedSession,
    /// An error if the session ended because its folder could not be written.
    pub stored: Result<()>,
}

impl Runner<'_> {
    pub fn run(&self, out: Option<&Path>) -> Result<Finished> {
        let manifest = Manifest {
            format: session::FORMAT,
            landfall: env!("CARGO_PKG_VERSION").into(),
            started: utc_now(),
            kernel: kernel_release(),
            plan: self.plan_path.display().to_string(),
            program: self.program.path.display().to_string(),
            tier: self.tier,
            seed: self.seed,
            scenarios: self.scenarios.clone(),
            capabilities: self.probe()?,
        };
        let folder = Folder::create(out, self.plan_path, &manifest.started)?;
        folder.write("session.json", &serde_json::to_string_pretty(&manifest)?)?;
        folder.write("plan.toml", &self.plan.text)?;

        let judge_with = |scenario, runs| judge::scenario(scenario, &manifest, runs);
        let mut judged: Vec<JudgedScenario> =
            self.selected().map(|scenario| judge_with(scenario, Vec::new())).collect();
        let mut session = judge::session(self.plan, &manifest, judged.clone());
        let mut run_all = || -> Result<()> {
            report::write(&folder, &session)?;
            for (position, scenario) in self.selected().enumerate() {
                // Every scenario starts the same cluster, so one that never came up never will.
                let mut earlier = judged.iter().flat_map(|scenario| &scenario.runs).peekable();
                let never_came_up = earlier.peek().is_some() && !earlier.any(JudgedRun::started);
                if interrupt::requested() || never_came_up {
                    break;
                }
                note(format!("{}  {}", scenario.id, scenario.name));
                judged[position] =
                    judge_with(scenario, self.run_scenario(scenario, &manifest, &folder)?);
                note(format!("{}  {}\n", scenario.id, judged[position].verdict));
                // After each scenario, so that there is a true report however the session ends.
                session = judge::session(self.plan, &manifest, judged.clone());
                report::write(&folder, &session)?;
            }
            Ok(())
        };
        let stored = run_all();
        Ok(Finished { folder, session, stored })
    }

    fn selected(&self) -> impl Iterator<Item = &Scenario> {
        self.plan.scenarios.iter().filter(|scenario| self.scenarios.contains(&scenario.id))
    }

    fn probe(&self) -> Result<Vec<Probe>> {
        let needs: BTreeSet<Capability> = self.selected().flat_map(judge::needs).collect();
        let agent = Agent::start(self.verbose, drop)?;
        Ok(needs.into_iter().map(|capability| agent.probe(capability)).collect::<Result<_, _>>()?)
    }

    fn run_scenario(
        &self,
        scenario: &Scenario,
        manifest: &Manifest,
        folder: &Folder,
    ) -> Result<Vec<JudgedRun>> {
        let mut runs = Vec::new();
        while let Some((seed, purpose)) = judge::next_run(scenario, manifest, &runs) {
            if interrupt::requested() {
                break;
            }
            let files = folder.run(&scenario.id, runs.len() + 1);
            Trial { runner: self, scenario, seed, files: &files }.run(purpose)?;
            runs.push(judge::run(scenario, &files.name, Facts::load(&files)?));
        }
        Ok(runs)
    }
}

fn utc_now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

pub fn kernel_release() -> String {
    let system = nix::sys::utsname::uname();
    system.map_or_else(|_| "unknown".into(), |system| system.release().to_string_lossy().into())
}
