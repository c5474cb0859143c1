//! `landfall reduce`

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use clap::Args;

use super::{Output, outcome::Outcome};
use crate::{
    base::{
        UserError, parse_duration,
        text::{columns, list},
    },
    judge::{JudgedScenario, Reduction},
    run::RunOptions,
    runtime::{interrupt, print},
    search::{Reducer, Sweep},
    session::Session,
};

#[derive(Args)]
pub struct Arguments {
    /// The session folder that holds the FAIL
    folder: PathBuf,
    /// Which scenario or arm, if several failed
    #[arg(long, value_name = "ID")]
    scenario: Option<String>,
    /// How long to go on; no run is begun that would end later
    #[arg(long, value_parser = parse_duration, default_value = "5m", value_name = "TIME")]
    time_limit: Duration,
    /// Where to write the smaller plan [default: artifacts/ID/reduced.toml in the session]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn run(arguments: &Arguments, output: Output) -> Result<Outcome> {
    let session = Session::open(&arguments.folder)?;
    let sweep = Sweep::is_in(&session).then(|| Sweep::open(session.clone())).transpose()?;
    let (own_session, failed) = match &sweep {
        Some(sweep) => {
            let is_meant = |judged: &JudgedScenario| match &arguments.scenario {
                Some(id) => judged.id == *id || judged.family() == id,
                None => sweep.leads(&judged.id),
            };
            let all = sweep.scenarios().filter(|(_, judged)| is_meant(judged));
            choose(all.map(|(own, judged)| (own, judged.clone())))?
        }
        None => {
            let wanted = session.plan.select(arguments.scenario.as_slice())?;
            let all = session.judge_stored()?.into_iter().filter(|it| wanted.contains(&it.id));
            choose(all.map(|judged| (&session, judged)))?
        }
    };
    if failed.runs.iter().any(|run| run.command.is_some()) {
        let cause = format!(
            "{} runs a command, and has no faults, clients or nodes to take away",
            failed.id
        );
        bail!(UserError::new(cause, "shrink the case with that tool's own shrinker"));
    }
    if let Some(taken) = arguments.out.as_ref().filter(|path| path.exists()) {
        let cause = format!("{} exists already", taken.display());
        bail!(UserError::new(cause, "give --out a new file"));
    }
    interrupt::listen()?;

    let reducer =
        Reducer::new(own_session, &failed, arguments.time_limit, RunOptions::new(output.verbose))?;
    let reduction = reducer.reduce(arguments.out.as_deref())?;
    session.note_reduction(&failed.id, &reduction)?;
    match sweep {
        Some(_) => super::sweep::write_reports(&Sweep::open(session)?).1?,
        None => session.write_reports(&session.judge_stored()?)?,
    }
    print(if output.json { serde_json::to_string(&reduction)? } else { summary(&reduction) });
    let [recurred, tried] = reduction.confirmed;
    Ok(Outcome::holds_if(recurred > 0 && recurred == tried))
}

type Candidate<'a> = (&'a Session, JudgedScenario);

fn choose<'a>(wanted: impl Iterator<Item = Candidate<'a>>) -> Result<Candidate<'a>, UserError> {
    let mut failed = Vec::from_iter(wanted.filter(|(_, judged)| judged.verdict.is_fail()));
    if failed.len() > 1 {
        let ids = list(failed.iter().map(|(_, judged)| &judged.id));
        return Err(UserError::new(format!("several failed: {ids}"), "choose one with --scenario"));
    }
    let none =
        || UserError::new("there is no such FAIL in the session", "only a FAIL can be reduced");
    failed.pop().ok_or_else(none)
}

fn summary(reduction: &Reduction) -> String {
    let header = ["", "FAULTS", "UNDER FAULT", "NODES", "CLIENTS", "DURATION"].map(String::from);
    let Reduction { runs, confirmed: [recurred, tried], reproduce, .. } = reduction;
    format!(
        "{}\n\nAfter {runs} runs, {}. It recurred in {recurred} of {tried} runs of:\n  {reproduce}",
        columns(&[header, reduction.before.row("before"), reduction.after.row("after")]),
        if reduction.is_minimal {
            "no smaller step keeps the violation"
        } else {
            "a smaller step was left undecided"
        }
    )
}
