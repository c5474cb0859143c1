//! What a session runs on: found when it begins, and required again when it goes on.

use std::{env, path::Path};

use anyhow::{Result, bail};

use super::Session;
use crate::{
    agents::require_root,
    base::{UserError, secrets},
    facts::{Build, FORMAT, Manifest},
    plan::{Plan, Scenario},
    run::{Preflight, Program, utc_now},
    runtime::interrupt,
};

/// Finds what these scenarios need, here and on their hosts. The seed is random.
pub fn manifest_for(
    path: &Path,
    plan: &Plan,
    scenarios: Vec<String>,
    verbose: bool,
) -> Result<(Manifest, Program)> {
    secrets::learn(&plan.text);
    let program = Program::find(plan, &scenarios);
    let selected = plan.selected(&scenarios);
    require_root_for(&selected)?;
    let program = program?;
    interrupt::listen()?;
    let Preflight { capabilities, hosts, builds, unfit } = Preflight::of(&selected, verbose)?;
    let manifest = Manifest {
        format: FORMAT,
        landfall: env!("CARGO_PKG_VERSION").into(),
        started: utc_now(),
        kernel: kernel_release(),
        plan: path.display().to_string(),
        plan_home: std::path::absolute(path)?.parent().unwrap_or(path).into(),
        operator: operator(),
        programs: [program.builds()?, builds].concat(),
        seed: fastrand::u64(1..1_000_000),
        capabilities,
        hosts,
        unfit,
        scenarios,
        ..Manifest::default()
    };
    Ok((manifest, program))
}

impl Session {
    /// One report must not mix the runs of two builds.
    pub fn find_program_again(&self, scenarios: &[String]) -> Result<Program> {
        let mut selected = self.plan.selected(scenarios);
        require_root_for(&selected)?;
        selected.retain(|scenario| !scenario.cluster.features.private_network);
        let (program, before) = (Program::find(&self.plan, scenarios)?, &self.manifest.programs);
        let is_same = |new: &&Build| {
            before.iter().any(|old| (&old.name, &old.sha256) == (&new.name, &new.sha256))
        };
        let builds = [program.builds()?, Preflight::of(&selected, false)?.builds].concat();
        if let Some(changed) = builds.iter().find(|new| !is_same(new)) {
            let cause =
                format!("{} has changed, come or gone since the session began", changed.name);
            bail!(UserError::new(
                cause,
                "keep PATH as it was, also under sudo, or run the plan anew"
            ));
        }
        Ok(program)
    }
}

/// Only the clients of a lab have to enter a namespace.
fn require_root_for(scenarios: &[&Scenario]) -> Result<()> {
    let has_lab = scenarios.iter().any(|scenario| scenario.cluster.features.private_network);
    if has_lab { require_root() } else { Ok(()) }
}

fn operator() -> String {
    ["SUDO_USER", "USER"].into_iter().find_map(|name| env::var(name).ok()).unwrap_or("root".into())
}

fn kernel_release() -> String {
    let system = nix::sys::utsname::uname();
    system.map_or_else(|_| "unknown".into(), |system| system.release().to_string_lossy().into())
}
