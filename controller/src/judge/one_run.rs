//! What one run shows: its faults, its history and its red flags.

use std::ops::Range;

use landfall_checker::{Error, Operation, Validity};
use landfall_protocol::{Exit, Nanos};
use serde::Serialize;

use super::{
    actions::{self, JudgedAction},
    audits::{self, Audit},
    checkers,
    command::{self, CommandRun},
    crash_states,
    timeline::Timeline,
};
use crate::{
    base::{Anomaly, NodeId, Purpose, text::seconds},
    facts::{Fact, Facts, HostClock, Outcomes, Stamped},
    faults::Availability,
    oracles::{Check, Ending, Figures, Period, RunView, Violation, judge_oracles, slices},
    plan::{Job, Scenario},
    proof::{JudgedFault, counted, judge_faults},
};

/// A node's last answer, and the event of its exit, take a moment to arrive.
const DELIVERY_DELAY: Nanos = 100_000_000;

#[derive(Clone, Serialize)]
pub struct JudgedRun {
    /// Its folder below `artifacts/` and `logs/`.
    pub name: String,
    pub seed: u64,
    pub purpose: Purpose,
    /// How long the clients ran, if the cluster came up, or else the command.
    pub workload_lasted: Option<Nanos>,
    pub cut_short: Option<String>,
    /// It was cut short from outside, so `--resume` makes it again.
    pub interrupted: bool,
    /// How the driver went wrong, if it did.
    pub driver_flaw: Option<String>,
    /// Unless it was in a lab.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<HostClock>,
    /// That of a command scenario, if it started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<CommandRun>,
    pub operations: Outcomes,
    pub faults: Vec<JudgedFault>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub actions: Vec<JudgedAction>,
    /// One for each checker and oracle that ran.
    pub checks: Vec<Check>,
    /// One for each that could not.
    pub check_errors: Vec<String>,
    pub audits: Vec<Audit>,
    /// When the controller stood still.
    pub stalls: Vec<Range<Nanos>>,
    /// Without the calls of oracles.
    #[serde(skip)]
    pub events: Vec<Stamped>,

    #[serde(skip)]
    pub roles: Roles,
    #[serde(skip)]
    pub timeline: Timeline,
    #[serde(skip)]
    figures: Figures,
    /// An operation of a counterexample that its node cannot have answered.
    #[serde(skip)]
    pub impossible_answer: Option<String>,
    /// The last phase saw every node serve and agree.
    #[serde(skip)]
    agreed: bool,
}

/// What each node was at each time.
#[derive(Clone)]
pub struct Roles {
    faults: Vec<JudgedFault>,
    leaders: Vec<(Nanos, NodeId, u64)>,
    /// Later operations are on crash states, whose leaders are not on record.
    end: Nanos,
}

impl Roles {
    /// The fault that an operation's node was a target of, when the operation began.
    pub fn fault_on(&self, operation: &Operation) -> Option<&JudgedFault> {
        let node = operation.node_seen.as_ref()?;
        self.faults.iter().find(|fault| fault.is_active(operation.invoke_ts) && fault.hits(node))
    }

    /// The term in which an operation's node was the latest known leader, when the operation began.
    pub fn term_led(&self, operation: &Operation) -> Option<u64> {
        let (_, leader, term) =
            self.leaders.iter().rfind(|(since, ..)| *since <= operation.invoke_ts)?;
        (operation.node_seen.as_deref() == Some(leader) && operation.invoke_ts < self.end)
            .then_some(*term)
    }

    pub fn leader_changed(&self) -> bool {
        self.leaders.windows(2).any(|pair| pair[0].1 != pair[1].1)
    }

    /// Among many counterexamples, the clearest has a read on a faulted node that misses what
    /// the leader of the other nodes acknowledged.
    pub fn rank(&self, operation: &Operation) -> u32 {
        if !self.faults.iter().any(|fault| fault.is_active(operation.invoke_ts)) {
            return 0;
        }
        let is_clear = match self.fault_on(operation) {
            Some(_) => operation.op_type == "read",
            None => operation.op_type != "read" && self.term_led(operation).is_some(),
        };
        if is_clear { 3 } else { 1 }
    }
}

impl JudgedRun {
    pub fn started(&self) -> bool {
        self.workload_lasted.is_some()
    }

    /// Whether it went its whole course, and a check that `other` failed has decided it.
    pub fn has_looked_for(&self, other: &Self) -> bool {
        let is_clean = self.cut_short.is_none()
            && self.driver_flaw.is_none()
            && self.check_errors.is_empty()
            && self.failed_actions().is_empty();
        let has_decided = |check: &Check| {
            let is_same = |own: &&Check| (&own.oracle, own.number) == (&check.oracle, check.number);
            // These may time only faults, and the end of a run without any shows enough.
            let is_on_faults = check
                .properties
                .is_some_and(|it| it.recovery_bound.is_some() || it.is_statistical());
            match self.checks.iter().find(is_same) {
                Some(own) if own.result != Validity::Unknown => true,
                Some(own) => {
                    is_on_faults && own.checked == 0 && self.faults.is_empty() && self.agreed
                }
                // The nodes' agreement has a check only where they differ.
                None => self.agreed,
            }
        };
        let has_worked = self.operations.ok > 0 || self.command.is_some();
        let mut failed = other.checks.iter().filter(|check| !check.anomalies.is_empty());
        is_clean && has_worked && failed.any(has_decided)
    }

    /// Whether it says anything of `other`'s violation: it has it too, or it would have shown it.
    pub fn retests(&self, other: &Self) -> bool {
        let mut faults = self.faults.iter().zip(&other.faults);
        let has_its_faults = faults.all(|(own, other)| own.proven || !other.proven);
        self.repeats(other) || (has_its_faults && self.has_looked_for(other))
    }

    /// Whether it has one of `other`'s anomalies.
    pub fn repeats(&self, other: &Self) -> bool {
        self.anomalies().any(|anomaly| other.anomalies().any(|known| known == anomaly))
    }

    /// A sentence for each that no fault excuses.
    pub fn failed_actions(&self) -> Vec<String> {
        self.actions.iter().filter_map(JudgedAction::shortfall).collect()
    }

    pub fn lapsed(&self) -> bool {
        self.faults.iter().any(|fault| fault.evidence.lapsed_at.is_some())
    }

    pub fn faults_proven(&self) -> bool {
        counted(&self.faults).all(|fault| fault.proven)
    }

    pub fn violated(&self) -> bool {
        self.checks.iter().any(|check| check.result == Validity::Invalid)
    }

    pub fn anomalies(&self) -> impl Iterator<Item = &Anomaly> {
        self.checks.iter().flat_map(|check| &check.anomalies)
    }

    /// Those of a crash state come first, since they say which changes were lost.
    pub fn violations(&self) -> impl Iterator<Item = &Violation> {
        let all = self.checks.iter().flat_map(|check| &check.violations);
        let (of_states, others): (Vec<_>, Vec<_>) = all.partition(|it| it.crash_state.is_some());
        of_states.into_iter().chain(others)
    }

    fn read_output(&mut self, planned: &Scenario, job: &Job, facts: &Facts) {
        let lines = command::lines(facts);
        let Some(ran) = CommandRun::of(facts, &lines) else { return };
        let is_whole = ran.exit == Some(Exit::Code(0)) && self.cut_short.is_none();
        let check = command::check(job, &lines, is_whole);
        if check.violations.is_empty() {
            self.cut_short = self.cut_short.take().or(ran.unexplained_failure());
        }
        self.audits = audits::of_command(planned, job, &check, &lines);
        (self.checks, self.command) = (vec![check], Some(ran));
    }
}

/// `earlier` are the scenario's runs before it.
pub fn run(planned: &Scenario, name: &str, mut facts: Facts, earlier: &[JudgedRun]) -> JudgedRun {
    let (mut seed, mut purpose, mut draws) = (0, Purpose::Seed, Vec::new());
    let (mut cut_short, mut interrupted, mut driver_flaw) = (None, false, None);
    // The first of each kind is what counts.
    for event in facts.events.iter().rev() {
        match &event.fact {
            Fact::Began { seed: own, purpose: why, .. } => (seed, purpose) = (*own, *why),
            Fact::Scheduled { draws: drawn } => draws.clone_from(drawn),
            Fact::CutShort { cause, interrupted: was } => {
                (cut_short, interrupted) = (Some(cause.clone()), *was)
            }
            Fact::DriverBroke { cause, .. } => driver_flaw = Some(cause.clone()),
            _ => {}
        }
    }
    let scenario = planned.as_run(purpose, &draws);
    let faults = judge_faults(&scenario.faults, &facts);
    let leaders = facts.leaders().filter(|_| facts.nodes().len() > 1);
    let leaders = leaders.map(|(at, node, term)| (at, node.clone(), term)).collect();
    let roles = Roles { faults: faults.clone(), leaders, end: facts.end() };
    let figures = Vec::from_iter(earlier.iter().map(|run| &run.figures));
    let view =
        RunView { workload: &scenario.workload, facts: &facts, faults: &faults, earlier: &figures };

    let of_checkers = checkers::judge(&scenario.checkers, view, &roles).into_iter().map(|check| {
        check.map_err(|error| {
            // Landfall makes the requests, so what does not fit the model is an answer.
            if matches!(*error, Error::Malformed { .. }) {
                driver_flaw
                    .get_or_insert(format!("the driver's answers do not fit the model: {error}"));
            }
            format!("a checker did not run: {error}")
        })
    });
    let (mut checks, mut check_errors) = (Vec::new(), Vec::new());
    let actions = actions::judge(&scenario, &facts, &faults);
    let is_as_planned = !actions.iter().any(JudgedAction::spoils_members);
    // An eviction, or the loss of the way that clients take, would pass for the system's failure.
    let is_spoilt = facts.has_pods() && cut_short.is_some();
    let of_oracles = (is_as_planned && !is_spoilt).then(|| judge_oracles(&scenario.oracles, view));
    for result in of_checkers.chain(of_oracles.into_iter().flatten()) {
        result.map_or_else(|error| check_errors.push(error), |check| checks.push(check));
    }
    checks.extend(crash_states::judge(&scenario, &facts));
    if let Some(lost) = facts.events.iter().find(|it| matches!(it.fact, Fact::VolumeLost { .. })) {
        checks.clear();
        cut_short.get_or_insert(lost.fact.to_string());
    }
    let is_baseline = purpose == Purpose::Baseline && cut_short.is_none();
    let by_oracle =
        checks.iter().filter(|_| purpose.is_test()).filter_map(|it| it.number.zip(it.figure));
    let figures = Figures {
        slices: if is_baseline { slices(view, &view.spans(Period::Run)) } else { Vec::new() },
        by_oracle: by_oracle.collect(),
    };
    let mut judged = JudgedRun {
        name: name.into(),
        seed,
        purpose,
        workload_lasted: facts.start().map(|_| facts.workload().end - facts.workload().start),
        cut_short,
        interrupted,
        driver_flaw,
        hosts: facts.hosts(),
        command: None,
        operations: facts.calls.outcomes,
        audits: match planned.command {
            Some(_) => Vec::new(),
            None => audits::of_run(&scenario, view, &checks, earlier),
        },
        stalls: facts.stalls().collect(),
        timeline: Timeline::of(view),
        figures,
        impossible_answer: impossible_answer(&checks, &faults),
        agreed: matches!(view.ending(), Ending::Agreed(_)),
        events: Vec::new(),
        actions,
        faults,
        checks,
        check_errors,
        roles,
    };
    if let Some(job) = &planned.command {
        judged.read_output(planned, job, &facts);
    }
    facts.events.retain(|event| !matches!(event.fact, Fact::Probed { .. } | Fact::Starved { .. }));
    judged.events = facts.events;
    judged
}

fn impossible_answer(checks: &[Check], faults: &[JudgedFault]) -> Option<String> {
    let witnesses = checks.iter().flat_map(|check| &check.violations).flat_map(|it| &it.operations);
    witnesses.filter(|it| it.error.is_none() && !it.timeout_marker).find_map(|operation| {
        let node = operation.node_seen.as_ref()?;
        let silences = |fault: &&JudgedFault| {
            let is_silent = fault.proven
                && matches!(fault.kind.availability, Availability::Down | Availability::Paused);
            let since = fault.evidence.last_hit_at.map_or(Nanos::MAX, |at| at + DELIVERY_DELAY);
            let during = operation.invoke_ts >= since
                && operation
                    .complete_ts
                    .is_some_and(|at| fault.is_active(at) && at <= fault.healed_at);
            is_silent && fault.hits(node) && during
        };
        let (fault, id, at) =
            (faults.iter().find(silences)?, operation.op_id, seconds(operation.invoke_ts));
        Some(format!(
            "The driver reported op {id} as answered by {node} at {at}, when a {} had it silent.",
            fault.kind
        ))
    })
}
