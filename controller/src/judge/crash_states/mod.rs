//! What the crash states of a run show.

mod scope;
mod trial;

use landfall_protocol::Persistence;

pub use self::{
    scope::{Scope, scope},
    trial::{Showing, judge_trial, margin},
};
use crate::{
    base::{Anomaly, Category, text::precise},
    facts::{Aim, Fact, Facts, Trial},
    oracles::{Check, CrashWitness, Ext4Comparison, Properties, Subject, Violation},
    plan::Scenario,
};

const NAME: &str = "crash-states";
const PROPERTIES: Properties = Properties {
    refutes: Some(|anomaly| match anomaly {
        // Data that cannot be got at has not survived.
        Anomaly::NoRecovery => &[Category::Durability, Category::Liveness],
        _ => &[Category::Durability],
    }),
    ..Properties::of(Subject::Operations, &[Category::Durability])
};

struct Judged<'a> {
    trial: &'a Trial,
    showing: Showing,
}

/// `None` unless the run set out to recover any. `scenario` is as it was run.
pub fn judge(scenario: &Scenario, facts: &Facts) -> Option<Check> {
    facts.time_of(|fact| matches!(fact, Fact::Exploring))?;
    let judge = |trial| Judged { trial, showing: judge_trial(scenario, facts, &trial.recoveries) };
    let all = Vec::from_iter(facts.trials.iter().map(judge));
    let aimed_at = |aim| all.iter().filter(move |it| it.trial.aim == aim);
    if let Some(violation) = aimed_at(Aim::Control).flat_map(|it| it.showing.violations()).next() {
        let reason = format!(
            "an early state that lost nothing already has {} ({}), so the nodes may keep data outside \
             their volumes; move it there, or set crash_states.count to 0",
            violation.anomaly,
            violation.explanation.join(" ")
        );
        return Some(Check::unchecked(reason).by(NAME, PROPERTIES));
    }
    let sound = aimed_at(Aim::Search).filter(|it| matches!(it.showing, Showing::Sound)).count();
    let (tried, model) = (aimed_at(Aim::Search).count(), model_of(scenario));
    let summary = format!("{sound} of {tried} states under the {model} model recovered twice");
    let check = Check::of(tried, summary)
        .with(witness(&all, facts))
        .undecided(doubt(&all, facts, sound))
        .blind_to("They are a sample of the states that the model allows.");
    Some(check.by(NAME, PROPERTIES))
}

fn model_of(scenario: &Scenario) -> Persistence {
    scenario.volume.and_then(|volume| volume.persistence).unwrap_or_default()
}

fn doubt(all: &[Judged], facts: &Facts, sound: usize) -> Option<String> {
    let ending = facts.find(|fact| match fact {
        Fact::Explored { cut_short, .. } => Some(cut_short.clone()),
        _ => None,
    });
    let searched = || all.iter().filter(|it| it.trial.aim == Aim::Search);
    let once = searched().flat_map(|it| it.showing.violations()).next().map(|violation| {
        format!("one state failed, and did not a second time: {}", violation.explanation.join(" "))
    });
    let undecided = searched().find_map(|it| match &it.showing {
        Showing::Undecided(reason) => Some(reason.clone()),
        _ => None,
    });
    let none = (sound == 0).then(|| undecided.unwrap_or("no state could be recovered".into()));
    ending
        .map_or(Some("the search did not end".into()), |(_, cut_short)| cut_short)
        .or(once)
        .or(none)
}

/// Those of the state that the run went on to explain, or else of the first that counts.
fn witness(all: &[Judged], facts: &Facts) -> Vec<Violation> {
    let counts = |judged: &Judged| match judged.trial.aim {
        Aim::Control | Aim::Compare => false,
        Aim::Search if judged.showing.needs_confirming() => false,
        _ => !judged.showing.violations().is_empty(),
    };
    let explained = facts.find(|fact| match fact {
        Fact::StateExplained { trial, losses, is_minimal, is_saved } => {
            let judged = all.get(trial.checked_sub(1)?).filter(|it| counts(it))?;
            Some((judged, losses.clone(), *is_minimal, *is_saved))
        }
        _ => None,
    });
    let first = || Some((all.iter().find(|it| counts(it))?, Vec::new(), false, false));
    let Some((judged, losses, is_minimal, is_saved)) = explained.map(|it| it.1).or_else(first)
    else {
        return Vec::new();
    };
    let Showing::Failed { crashes, violations } = &judged.showing else { return Vec::new() };
    let (first, last) = (&judged.trial.recoveries[0], &judged.trial.recoveries[crashes - 1]);
    let compared = Vec::from_iter(all.iter().filter(|it| it.trial.aim == Aim::Compare));
    let ext4 = match last.persistence {
        _ if last.lost == 0 => Ext4Comparison::Shown,
        Persistence::Ext4 => Ext4Comparison::Shown,
        _ if compared.iter().any(|it| it.showing.repeats(&judged.showing)) => Ext4Comparison::Shown,
        _ if compared.is_empty() => Ext4Comparison::NotTried,
        _ => Ext4Comparison::NotShown { states: compared.len() },
    };
    let state = CrashWitness {
        cut: first.cut,
        is_second_crash: *crashes > 1,
        persistence: last.persistence,
        lost: last.lost,
        losses,
        is_minimal,
        ext4,
        is_saved,
    };
    let with_state = |violation: &Violation| {
        let mut violation = Violation { crash_state: Some(state.clone()), ..violation.clone() };
        violation.explanation.insert(0, format!("The power fails at {}.", precise(state.cut)));
        violation
    };
    violations.iter().map(with_state).collect()
}
