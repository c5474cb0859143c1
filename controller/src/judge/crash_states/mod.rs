//! What the crash states of a run show.

mod scope;
mod trial;

use landfall_checker::Consistency;
use landfall_protocol::Persistence;

pub use self::{
    scope::{Scope, scope},
    trial::{Showing, judge_trial, margin},
};
use crate::{
    base::{Anomaly, Category, text::precise},
    facts::{Aim, Fact, Facts, Trial, Trouble},
    oracles::{Check, CrashWitness, Ext4Comparison, Properties, Subject, Violation},
    plan::Scenario,
};

const NAME: &str = "crash-states";
/// What sound states say of the data is what the scenario's checkers say, which count by themselves.
const PROPERTIES: Properties = Properties {
    refutes: Some(|anomaly| match anomaly {
        // Data that cannot be got at has not survived.
        Anomaly::NoRecovery => &[Category::Durability, Category::Liveness],
        _ => &[Category::Durability, Category::Safety],
    }),
    ..Properties::of(Subject::Health, &[Category::Liveness])
};

struct Judged<'a> {
    trial: &'a Trial,
    showing: Showing,
}

impl Judged<'_> {
    fn trouble(&self) -> Option<&Trouble> {
        self.trial.recoveries.last()?.trouble.as_ref()
    }
}

/// `None` unless the run set out to recover any. `scenario` is as it was run.
pub fn judge(scenario: &Scenario, facts: &Facts) -> Option<Check> {
    facts.time_of(|fact| matches!(fact, Fact::Exploring))?;
    let judge = |trial| Judged { trial, showing: judge_trial(scenario, facts, &trial.recoveries) };
    let all = Vec::from_iter(facts.trials.iter().map(judge));
    let aimed_at = |aim| all.iter().filter(move |it| it.trial.aim == aim);
    let failure_of = |control: &Judged| {
        let Violation { anomaly, explanation, .. } = control.showing.violations().first()?;
        Some(format!(
            "an early state that lost nothing already has {anomaly} ({})",
            explanation.join(" ")
        ))
    };
    let mut controls = aimed_at(Aim::Control).map(failure_of);
    let first = controls.next().flatten();
    if let Some(failure) = first.as_ref().filter(|_| controls.all(|later| later.is_some())) {
        let reason = format!(
            "{failure}, so either the nodes keep data outside their volumes, or a crash this early \
             harms them; move that data into {{data}}, or test a `kill` at that time"
        );
        return Some(Check::unchecked(reason).by(NAME, PROPERTIES));
    }
    let early = first.map(|failure| {
        format!("{failure}, so only later states were tried; test a `kill` at that time")
    });
    let sound = aimed_at(Aim::Search).filter(|it| matches!(it.showing, Showing::Sound)).count();
    let (tried, model) = (aimed_at(Aim::Search).count(), model_of(scenario));
    let summary = format!("{sound} of {tried} states under the {model} model recovered twice");
    let (violations, levels): (Vec<_>, Vec<_>) = findings(&all, facts).into_iter().unzip();
    let (violations, level) = (violations.concat(), levels.into_iter().flatten().next());
    let mut check = Check::of(tried, summary)
        .with(violations.clone())
        .undecided(early.or_else(|| doubt(&all, facts)))
        .blind_to("They are a sample of the states that the model allows.");
    if scenario.checkers.is_empty() || !scenario.workload.properties().has_reads() {
        check = check.blind_to("No checker judged what the nodes had kept, only that they served.");
    }
    // Two flaws can have one anomaly.
    check.violations = violations;
    (check.model, check.consistency) = (level.map(|_| scenario.workload.model), level);
    Some(check.by(NAME, PROPERTIES))
}

/// How many states a run's checks have judged.
pub fn count(checks: &[Check]) -> u64 {
    checks.iter().filter(|check| check.oracle == NAME).map(|check| check.checked).sum()
}

fn model_of(scenario: &Scenario) -> Persistence {
    scenario.volume.and_then(|volume| volume.persistence).unwrap_or_default()
}

fn doubt(all: &[Judged], facts: &Facts) -> Option<String> {
    let ending = facts.find(|fact| match fact {
        Fact::Explored { cut_short, .. } => Some(cut_short.clone()),
        _ => None,
    });
    let searched = || all.iter().filter(|it| it.trial.aim == Aim::Search);
    let once = searched()
        .filter(|it| !it.trouble().is_some_and(|it| it.is_hasty))
        .flat_map(|it| it.showing.violations())
        .next()
        .map(|violation| {
            format!(
                "one state failed, and did not a second time: {}",
                violation.explanation.join(" ")
            )
        });
    let undecided = searched().find_map(|it| match &it.showing {
        Showing::Undecided(reason) => Some(reason.clone()),
        _ => None,
    });
    let none = searched().next().is_none().then(|| "no state could be recovered".into());
    ending
        .map_or(Some("the search did not end".into()), |(_, cut_short)| cut_short)
        .or(once)
        .or(undecided)
        .or(none)
}

/// For each state that was confirmed: a violation for each of its anomalies, and the checker's level.
fn findings(all: &[Judged], facts: &Facts) -> Vec<(Vec<Violation>, Option<Consistency>)> {
    let confirmed = all.iter().enumerate().filter_map(|(index, judged)| match &judged.showing {
        Showing::Failed { crashes, violations, level } if judged.trial.aim == Aim::Confirm => {
            Some((index, *crashes, violations, *level))
        }
        _ => None,
    });
    let finding =
        |((index, crashes, violations, level), number): ((_, _, &Vec<Violation>, _), _)| {
            let state = witness(all, index, crashes, number, facts);
            let mut violations = Check::of(0, "").with(violations.clone()).violations;
            for violation in &mut violations {
                violation
                    .explanation
                    .insert(0, format!("The power fails at {}.", precise(state.cut)));
                violation.crash_state = Some(state.clone());
            }
            (violations, level)
        };
    confirmed.zip(1..).map(finding).collect()
}

/// For the trial at `index`, which failed after so many crashes.
fn witness(
    all: &[Judged],
    index: usize,
    crashes: usize,
    number: usize,
    facts: &Facts,
) -> CrashWitness {
    let explained = facts.find(|fact| match fact {
        Fact::StateExplained {
            trial,
            losses,
            operations,
            earlier_losses,
            is_minimal,
            is_saved,
        } => Some((
            losses.clone(),
            operations.clone(),
            earlier_losses.clone(),
            *is_minimal,
            *is_saved,
        ))
        .filter(|_| *trial == index + 1),
        _ => None,
    });
    let (_, (losses, operations, earlier_losses, is_minimal, is_saved)) =
        explained.unwrap_or_default();
    let judged = &all[index];
    let (first, last) = (&judged.trial.recoveries[0], &judged.trial.recoveries[crashes - 1]);
    let compared = all[index + 1..].iter().take_while(|it| it.trial.aim == Aim::Compare);
    let is_loss = |fact: &Fact| {
        matches!(fact, Fact::FaultHealed { parts, .. } if parts.iter().any(|it| {
            it.evidence.crash_seed.is_some() && it.evidence.ended_at < first.cut
        }))
    };
    let follows_a_loss = facts.events.iter().any(|event| is_loss(&event.fact));
    let ext4 = match (last.persistence, compared.clone().count()) {
        (Persistence::Ext4, _) => Ext4Comparison::Shown,
        _ if crashes > 1 && first.lost > 0 => Ext4Comparison::NotTried,
        _ if last.lost == 0 && !follows_a_loss => Ext4Comparison::Shown,
        (_, 0) => Ext4Comparison::NotTried,
        _ if compared.clone().any(|it| it.showing.repeats(&judged.showing)) => {
            Ext4Comparison::Shown
        }
        (_, states) => Ext4Comparison::NotShown { states },
    };
    CrashWitness {
        number,
        cut: first.cut,
        follows_a_loss,
        is_second_crash: crashes > 1,
        persistence: last.persistence,
        lost: last.lost,
        losses,
        operations,
        earlier_losses,
        is_minimal,
        ext4,
        has_exit: judged.trouble().is_some_and(|trouble| trouble.has_exit),
        is_saved,
    }
}
