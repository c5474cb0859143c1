//! `landfall sweep`

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, bail};
use clap::{Args, value_parser};

use super::{
    Output,
    outcome::Outcome,
    report::outcome_of,
    run::{ANEW, reopen},
};
use crate::{
    base::{UserError, parse_duration, text::list},
    facts::Manifest,
    judge::{JudgedSweep, Shard},
    plan::{Plan, Scenario},
    report,
    run::Program,
    runtime::{interrupt, note, print},
    search::{Labs, PlanWriter, Shards, Sweep},
    session::{Session, manifest_for},
    store::load_plan,
};

#[derive(Args)]
pub struct Arguments {
    /// The plan, in TOML or Markdown; with --resume, the session folder will do
    #[arg(required_unless_present = "resume")]
    plan: Option<PathBuf>,
    /// The scenario or arm whose workload and checks to use [default: the only one that is no
    /// control]
    #[arg(long, value_name = "ID")]
    scenario: Option<String>,
    /// How long to go on; runs that are under way by then are finished
    #[arg(long, value_parser = parse_budget, default_value = "10m", value_name = "TIME")]
    budget: Duration,
    /// Decides the order of the points, and each scenario's seed [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How many clusters run side by side [default: as many as keep the host about 90% busy]
    #[arg(long, value_parser = value_parser!(u8).range(1..=64), value_name = "N")]
    jobs: Option<u8>,
    /// Try only the Kth of N shares of the points, with K from 1 to N; `landfall report` merges the
    /// shards' folders
    #[arg(long, value_name = "K/N")]
    shard: Option<Shard>,
    /// The session folder, new or empty [default: test-sessions/PLAN/TIME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Go on with an earlier sweep, for another budget
    #[arg(long)]
    resume: bool,
}

fn parse_budget(text: &str) -> Result<Duration, String> {
    let budget = parse_duration(text)?;
    if budget.is_zero() { Err("nothing can be tried in no time".into()) } else { Ok(budget) }
}

pub fn run(arguments: &Arguments, output: Output) -> Result<Outcome> {
    let (mut sweep, program) = match &arguments.plan {
        Some(plan) if !arguments.resume => begin(plan, arguments, output)?,
        _ => resume(arguments)?,
    };
    let (plan, manifest) = (sweep.session.plan.clone(), &sweep.session.manifest);
    let swept = choose(&plan, manifest.scenarios.first(), arguments)?;
    let count = if swept.cluster.features.runs_side_by_side {
        arguments.jobs.map(usize::from)
    } else {
        Some(1)
    };
    let (writer, program) = (&PlanWriter::new(&plan, swept)?.for_host(manifest), &program);
    let (budget, verbose) = (arguments.budget, output.verbose);
    let saved_folders = Default::default();
    let stored = Labs { writer, program, budget, count, verbose, saved_folders }.run(&mut sweep);
    conclude(&sweep, stored, output)
}

/// Writes the reports and prints the result, which stands even if `stored` is an error.
pub fn conclude(sweep: &Sweep, stored: Result<()>, output: Output) -> Result<Outcome> {
    let (judged, written) = write_reports(sweep);
    tell(&judged, Some(&sweep.session.folder.path("")), stored.and(written), output)
}

/// The same for the shards in these folders, whose own files stay as they are.
pub fn merge(folders: &[PathBuf], out: Option<&Path>, output: Output) -> Result<Outcome> {
    let shards = Shards::open(folders)?;
    let folder = out.map(|out| shards.make_folder(out)).transpose()?;
    let judged = shards.judge(out);
    let written = folder.map_or(Ok(()), |folder| Shards::write_reports(&folder, &judged));
    tell(&judged, out, written, output)
}

fn tell(
    judged: &JudgedSweep,
    folder: Option<&Path>,
    stored: Result<()>,
    output: Output,
) -> Result<Outcome> {
    print(match output.json {
        true => serde_json::to_string_pretty(judged)?,
        false => report::sweep_summary(judged, folder),
    });
    let stored = stored.inspect_err(|error| note(format!("error: {error:#}")));
    Ok(outcome_of(judged.session.status, stored.is_ok()))
}

pub fn write_reports(sweep: &Sweep) -> (JudgedSweep, Result<()>) {
    let (judged, folder) = (sweep.judge(), &sweep.session.folder);
    let written = folder
        .write(judged.session.leaves().map(report::scenario_file))
        .and(sweep.write_reports(&judged));
    (judged, written)
}

/// All that can be refused is refused before anything is made.
fn begin(path: &Path, arguments: &Arguments, output: Output) -> Result<(Sweep, Program)> {
    let plan = load_plan(path)?;
    let swept = choose(&plan, arguments.scenario.as_ref(), arguments)?;
    let sampler = Plan::of_text(&PlanWriter::new(&plan, swept)?.sampler()?, path, &plan.folder)?;
    let (manifest, program) = manifest_for(path, &sampler, sampler.select(&[])?, output.verbose)?;
    if let Some(why) = manifest.unfit.values().next() {
        let cause = format!("{} cannot be swept on its nodes: {why}", swept.id);
        bail!(UserError::new(cause, "put that right, or sweep in a lab"));
    }
    if swept.possible_faults().next().is_some() {
        note(format!("the faults that {} has of its own are left out", swept.id));
    }
    let manifest = Manifest {
        scenarios: vec![swept.id.clone()],
        seed: arguments.seed.unwrap_or(manifest.seed),
        ..manifest
    };
    let session = Session::create(arguments.out.as_deref(), plan, manifest)?;
    Ok((Sweep::create(session, arguments.shard)?, program))
}

fn resume(arguments: &Arguments) -> Result<(Sweep, Program)> {
    let session = reopen(arguments.plan.as_deref(), arguments.out.as_deref(), "sweep")?;
    if !Sweep::is_in(&session) {
        bail!(UserError::new("that session is no sweep", "go on with `landfall run --resume`"));
    }
    let Session { plan, manifest, .. } = &session;
    let swept =
        choose(plan, arguments.scenario.as_ref().or(manifest.scenarios.first()), arguments)?;
    let has_other_seed = arguments.seed.is_some_and(|seed| seed != manifest.seed);
    if has_other_seed || !manifest.scenarios.contains(&swept.id) {
        bail!(UserError::new("the sweep began with another seed or scenario", ANEW));
    }
    let sampler =
        Plan::of_text(&PlanWriter::new(plan, swept)?.sampler()?, Path::new(""), &plan.folder)?;
    let ids = sampler.select(&[])?;
    let program = Session { plan: sampler.into(), ..session.clone() }.find_program_again(&ids)?;
    interrupt::listen()?;
    let sweep = Sweep::open(session)?;
    if let Some(shard) = arguments.shard.filter(|shard| Some(*shard) != sweep.shard()) {
        let began = sweep.shard().map_or("a whole one".into(), |own| format!("shard {own}"));
        bail!(UserError::new(
            format!("the sweep began as {began}, and not as shard {shard}"),
            ANEW
        ));
    }
    Ok((sweep, program))
}

fn choose<'a>(plan: &'a Plan, id: Option<&String>, arguments: &Arguments) -> Result<&'a Scenario> {
    let ids = plan.select(&Vec::from_iter(id.cloned()))?;
    let mut wanted = plan.selected(&ids);
    if wanted.iter().any(|scenario| scenario.expect.is_none()) {
        wanted.retain(|scenario| scenario.expect.is_none());
    }
    let [swept] = wanted[..] else {
        let ids = list(wanted.iter().map(|scenario| &scenario.id));
        let cause = format!("a sweep takes one scenario or arm, and there are {ids}");
        bail!(UserError::new(cause, "choose one with --scenario"));
    };
    let id = &swept.id;
    let (cause, help) = if swept.command.is_some() {
        (format!("{id} runs a command, and has no nodes to observe"), "choose one with a workload")
    } else if let Some(reason) = &swept.not_run {
        (format!("{id} is not to be run: {reason}"), "choose another arm")
    } else if !swept.cluster.features.starts_nodes {
        let cause =
            format!("the nodes of {id} run already, and a sweep can leave their data broken");
        (cause, "give the cluster a `start`, so that each point gets fresh nodes")
    } else if !swept.cluster.features.runs_side_by_side && arguments.jobs > Some(1) {
        (format!("the hosts of {id} can hold only one cluster at a time"), "leave out --jobs")
    } else {
        return Ok(swept);
    };
    bail!(UserError::new(cause, help))
}
