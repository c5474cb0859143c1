//! `landfall run`

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;

use super::report::conclude;
use crate::{
    Output, interrupt,
    outcome::{Outcome, Problem},
    plan::{Plan, Tier},
    run::{self, Program, Runner, Survey},
    session::{self, Manifest, Session},
    sweep::Sweep,
    text::secrets,
};

pub const ANEW: &str = "run it anew, into another folder";

#[derive(Args)]
pub struct Arguments {
    /// The plan, in TOML or Markdown; with --resume, the session folder will do
    #[arg(required_unless_present = "resume")]
    plan: Option<PathBuf>,
    /// Which budget to run [default: smoke]
    #[arg(long)]
    tier: Option<Tier>,
    /// Run only this scenario or arm; can be repeated
    #[arg(long = "scenario", value_name = "ID")]
    scenarios: Vec<String>,
    /// The first seed [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The session folder, new or empty [default: test-sessions/PLAN/TIME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Go on with a session that was interrupted or killed
    #[arg(long)]
    resume: bool,
}

pub fn run(arguments: &Arguments, output: Output) -> Result<Outcome> {
    let (session, program) = match &arguments.plan {
        Some(plan) if !arguments.resume => begin(plan, arguments, output)?,
        _ => resume(arguments)?,
    };
    let mut judged = session.judge_stored()?;
    let stored = Runner { session: &session, program, verbose: output.verbose }.run(&mut judged);
    conclude(&session, &judged, stored, output)
}

/// All that can be refused is refused before anything is made.
fn begin(path: &Path, arguments: &Arguments, output: Output) -> Result<(Session, Program)> {
    let plan = Plan::load(path)?;
    let scenarios = plan.select(&arguments.scenarios)?;
    let (manifest, program) = manifest_for(path, &plan, scenarios, output)?;
    let (tier, seed) =
        (arguments.tier.unwrap_or_default(), arguments.seed.unwrap_or(manifest.seed));
    let manifest = Manifest { tier, seed, ..manifest };
    Ok((Session::create(arguments.out.as_deref(), plan, manifest)?, program))
}

/// Finds what these scenarios need, here and on their hosts. The seed is random.
pub fn manifest_for(
    path: &Path,
    plan: &Plan,
    scenarios: Vec<String>,
    output: Output,
) -> Result<(Manifest, Program)> {
    secrets::learn(&plan.text);
    let program = Program::find(plan, &scenarios);
    let selected = run::selected(plan, &scenarios);
    run::require_root_for(&selected)?;
    let program = program?;
    interrupt::listen()?;
    let Survey { capabilities, hosts, builds, unfit } = Survey::of(&selected, output.verbose)?;
    let manifest = Manifest {
        format: session::FORMAT,
        landfall: env!("CARGO_PKG_VERSION").into(),
        started: run::utc_now(),
        kernel: run::kernel_release(),
        plan: path.display().to_string(),
        plan_home: std::path::absolute(path)?.parent().unwrap_or(path).into(),
        operator: run::operator(),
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

/// One report must not mix the runs of two plans.
pub fn reopen(plan: Option<&Path>, out: Option<&Path>, command: &str) -> Result<Session> {
    let Some(folder) = out.or(plan) else {
        let cure = format!("write `landfall {command} --resume DIR`");
        bail!(Problem::new("--resume needs a session folder", cure));
    };
    let session = Session::open(folder)?;
    if let Some(path) = plan.filter(|path| *path != folder)
        && Plan::load(path)?.text != session.plan.text
    {
        let cause = format!("{} is not the plan that the session began with", path.display());
        bail!(Problem::new(cause, ANEW));
    }
    Ok(session)
}

fn resume(arguments: &Arguments) -> Result<(Session, Program)> {
    let session = reopen(arguments.plan.as_deref(), arguments.out.as_deref(), "run")?;
    if Sweep::is_in(&session) {
        bail!(Problem::new("that session is a sweep", "go on with `landfall sweep --resume`"));
    }
    let manifest = &session.manifest;
    let has_others = !arguments.scenarios.is_empty()
        && session.plan.select(&arguments.scenarios)? != manifest.scenarios;
    if has_others
        || arguments.tier.is_some_and(|tier| tier != manifest.tier)
        || arguments.seed.is_some_and(|seed| seed != manifest.seed)
    {
        bail!(Problem::new(
            "the session began with another tier, seed or scenarios",
            "leave those options out"
        ));
    }
    let program = Program::find_again(&session, &manifest.scenarios)?;
    interrupt::listen()?;
    Ok((session, program))
}
