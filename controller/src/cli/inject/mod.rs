//! `landfall inject`. Its subcommands and their flags are those of the kinds of fault.

mod host;
mod when;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{ArgMatches, Args, Command, FromArgMatches};
use landfall_protocol::{Evidence, Pod};
use serde_json::json;

use self::{
    host::LazyHost,
    when::{NeverFired, When},
};
use super::{Output, agent_options::AgentOptions, outcome::Outcome};
use crate::{
    agents::{Fleet, Prepared},
    base::{
        UserError,
        text::{columns, list},
    },
    facts::Part,
    faults::{Effect, Injection, Kind, Layout},
    proof::{Intent, combine, trigger_doubts},
    report::{evidence_rows, link_rows},
    runtime::{interrupt, note, print},
};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    fault: Chosen,
    #[command(flatten)]
    when: when::Options,
    #[command(flatten)]
    agent: AgentOptions,
}

/// The subcommand, with its flags.
struct Chosen(String, ArgMatches);

impl FromArgMatches for Chosen {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let (name, own) = matches
            .subcommand()
            .ok_or(clap::Error::new(clap::error::ErrorKind::MissingSubcommand))?;
        Ok(Self(name.into(), own.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

impl Args for Chosen {
    fn augment_args(command: Command) -> Command {
        command
            .subcommands(Kind::subcommands())
            .subcommand_required(true)
            .arg_required_else_help(true)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

pub fn run(
    Arguments { fault: Chosen(name, flags), when, agent }: Arguments,
    output: Output,
) -> Result<Outcome> {
    let when = when.check()?;
    let pods = flags.try_get_many::<Pod>("pod").into_iter().flatten().flatten().cloned();
    let host = LazyHost::new(agent.hosts_for(&Vec::from_iter(pods))?, output.verbose);
    let mut injection = Kind::injection(&name, &flags, &host)?;
    let effects = std::mem::take(&mut injection.layout.effects);
    let carried_out = carry_out(host.fleet()?, when, effects, injection.lasts);
    match carried_out.map_err(anyhow::Error::downcast) {
        Ok(parts) => show(injection, &parts, output.json),
        Err(Ok(NeverFired(cause))) => show_unarmed(cause, output.json),
        Err(Err(error)) => Err(error),
    }
}

/// The evidence's times count from when the effects were armed.
fn carry_out(
    fleet: &Fleet,
    when: Option<When>,
    effects: Vec<Effect>,
    span: Duration,
) -> Result<Vec<Part>> {
    let targets = Vec::from_iter(effects.iter().map(|effect| effect.target.clone()));
    let prepared = Prepared::new(fleet, effects)?;
    let trigger = when.as_ref().map(|when| when.wait(fleet, &targets)).transpose()?;
    if interrupt::requested() {
        bail!(UserError::new("interrupted before the fault was armed", "nothing was changed"));
    }
    let armed_at = prepared.arm(fleet.after(span))?.at;
    note("armed");
    let held = trigger.flatten().map(|trigger| trigger.release()).transpose()?;
    let since_armed = fleet.now().saturating_sub(armed_at);
    prepared.await_end(span.saturating_sub(Duration::from_nanos(since_armed)))?;
    let mut parts = prepared.heal()?;
    for part in &mut parts {
        part.evidence.convert_times(|time| time.saturating_sub(armed_at));
    }
    if let Some((part, held)) = parts.last_mut().zip(held) {
        part.evidence.gaps.extend(trigger_doubts(&held));
    }
    Ok(parts)
}

fn show_unarmed(cause: String, as_json: bool) -> Result<Outcome> {
    if as_json {
        let mut object = serde_json::to_value(Evidence::default())?;
        (object["proven"], object["doubts"]) = (false.into(), json!([cause]));
        print(object);
    } else {
        print(format!("not proven  {cause}"));
    }
    Ok(Outcome::Inconclusive)
}

fn show(
    Injection { kind, layout, members, caveat, .. }: Injection,
    parts: &[Part],
    as_json: bool,
) -> Result<Outcome> {
    // A partition is proven by the same rules as in a run.
    let Layout { targets, must_hit, links, .. } = &layout;
    let is_partition = !links.is_empty();
    let whole =
        if is_partition { combine(parts) } else { parts.last().map(|it| it.evidence.clone()) };
    let mut evidence = whole.context("the agent gave no evidence")?;
    evidence.caveats.extend(caveat);
    let intent = Intent { members: &members, must_hit, at_either_end: true, links };
    let doubts = intent.doubts(&evidence, parts);
    if as_json {
        let mut object = serde_json::to_value(&evidence)?;
        (object["kind"], object["proven"], object["doubts"]) =
            (json!(kind), doubts.is_empty().into(), json!(doubts));
        if is_partition {
            (object["targets"], object["links"], object["parts"]) =
                (json!(targets), json!(links), json!(parts));
        }
        print(object);
    } else {
        let mut rows = evidence_rows(kind, &evidence);
        if is_partition {
            rows.push(["targets".into(), list(targets)]);
            rows.extend(link_rows(links, parts));
        }
        rows.extend(doubts.iter().map(|doubt| ["not proven".into(), doubt.clone()]));
        print(columns(&rows));
    }
    Ok(Outcome::holds_if(doubts.is_empty()))
}
