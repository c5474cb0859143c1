//! Writes an attempt as a plan of its own, which `landfall run` takes as it is.

use std::time::Duration;

use anyhow::Result;
use landfall_protocol::syscall::CLASSES;
use toml::{Table, Value};

use crate::{
    base::{Role, Tier},
    facts::Phase,
    judge::{Action, Attempt, Call, Family, Point, Site},
    plan::{
        Plan, Scenario,
        excerpt::{Excerpt, tables, time},
    },
};

/// The clients run for this long first, so that there is something to lose.
const LEAD: Duration = Duration::from_millis(500);
/// Of a kill, a power loss or an error.
const BRIEF: Duration = Duration::from_millis(200);
/// Longer than a fault is brief, so that a fault in the recovery is set up by then.
const RESTART_AFTER: Duration = Duration::from_millis(500);
const OBSERVED_RESTART: Duration = Duration::from_millis(1_500);
/// For each point, since a sweep has many points with a power loss.
const CRASH_STATES_WITHIN: Duration = Duration::from_secs(2);
const LONGEST_CUT: Duration = Duration::from_secs(10);

pub struct PlanWriter {
    excerpt: Excerpt,
    /// How long the steady state is observed.
    steady: Duration,
    nodes: usize,
    /// Each run lasts until the scenario's last action has started.
    shortest: Duration,
}

impl PlanWriter {
    pub fn new(plan: &Plan, swept: &Scenario) -> Result<Self> {
        let mut excerpt = Excerpt::of(plan, swept)?;
        excerpt.scenario.retain(|key, _| !["fault", "random", "baseline"].contains(&key));
        drop_statistics(&mut excerpt.scenario, swept);
        drop_statistics(excerpt.innermost(), swept);
        if !swept.has_recovery_oracle() {
            let recovery =
                table([("kind", "recovery".into()), ("within", time(swept.recover_within))]);
            let oracles = [tables(excerpt.scenario.remove("oracle")), vec![recovery]].concat();
            excerpt.scenario.insert("oracle".into(), oracles.into());
        }
        excerpt.scenario.entry("restart_after").or_insert(time(RESTART_AFTER));
        let brief_search = table([("within", time(CRASH_STATES_WITHIN))]);
        excerpt.scenario.entry("crash_states").or_insert(brief_search.into());
        let steady = swept.budgets.up_to(Tier::Smoke).1.duration;
        let shortest =
            swept.actions.iter().map(|action| action.at + LEAD).max().unwrap_or_default();
        Ok(Self { excerpt, steady, nodes: swept.cluster.first_members().len(), shortest })
    }

    /// The run that is observed.
    pub fn observation(&self, id: &str) -> Result<String> {
        let faults = [fault("kill", Role::Any, time(self.steady), BRIEF)];
        self.text(id, "a node: kill, under observation", self.steady + OBSERVED_RESTART, &faults)
    }

    /// It has every kind of fault that an attempt can, for finding out what the host lacks.
    pub fn sampler(&self) -> Result<String> {
        let mut error = fault("fail", Role::Any, time(LEAD), BRIEF);
        error.extend(table([("syscall", "sync".into()), ("errno", "EIO".into())]));
        let others =
            ["kill", "power-loss", "isolate"].into_iter().take(2 + usize::from(self.nodes > 1));
        let others = others.map(|kind| fault(kind, Role::Any, time(LEAD), BRIEF));
        self.text("sampler", "", 2 * LEAD, &Vec::from_iter(others.chain([error])))
    }

    pub fn attempt(&self, id: &str, attempt: &Attempt) -> Result<String> {
        let mut faults = Vec::new();
        if attempt.begins_with_a_kill() {
            faults.push(fault("kill", attempt.point.role, time(LEAD), BRIEF));
        }
        for point in attempt.points() {
            let mut own = self.fault_of(point);
            if !faults.is_empty() {
                own.extend(table([("target", "same".into()), ("at", "recovery".into())]));
            }
            faults.push(own);
        }
        // The workload goes on by itself for as long as a trigger waits.
        let first = attempt.after.as_ref().unwrap_or(&attempt.point);
        let lasts = if first.call().is_some() { BRIEF } else { self.cut() };
        self.text(id, &attempt.to_string(), 2 * LEAD + lasts, &faults)
    }

    fn text(&self, id: &str, name: &str, duration: Duration, faults: &[Table]) -> Result<String> {
        let mut excerpt = self.excerpt.clone();
        excerpt.scenario.extend(table([("id", id.into()), ("name", name.into())]));
        excerpt.into_text(duration.max(self.shortest), faults)
    }

    fn cut(&self) -> Duration {
        self.steady.clamp(LEAD, LONGEST_CUT)
    }

    fn fault_of(&self, &Point { role, ref site, action }: &Point) -> Table {
        let (kind, more) = match (action, site) {
            (Action::Error, Site::Call(call)) => ("fail", failure_of(call)),
            (Action::PowerLoss, _) => ("power-loss", Table::new()),
            (Action::CutBothWays, _) => ("isolate", Table::new()),
            (Action::CutOneWay, Site::Link { sends, .. }) => {
                ("one-way", table([("direction", if *sends { "out" } else { "in" }.into())]))
            }
            (Action::CutPartly, _) => ("bridge", Table::new()),
            _ => ("kill", Table::new()),
        };
        let mut fault = match site {
            // A bridge's target is the node that keeps its links.
            Site::Link { peer, .. } if action == Action::CutPartly => {
                let bridge = match (role, peer) {
                    (Role::Leader, _) => Role::Follower,
                    (_, Role::Follower) => Role::Leader,
                    _ => Role::Any,
                };
                fault(kind, bridge, time(LEAD), self.cut())
            }
            Site::Link { .. } => fault(kind, role, time(LEAD), self.cut()),
            Site::Call(Call { phase: Phase::StartUp, .. }) => {
                fault(kind, role, "start-up".into(), BRIEF)
            }
            _ => fault(kind, role, time(LEAD), BRIEF),
        };
        fault.extend(more);
        if let Site::Call(call) = site {
            fault.insert("when".into(), trigger(call, action).into());
        }
        fault
    }
}

/// A sweep cannot know which faults the system means to serve through, so each is an outage.
fn fault(kind: &str, role: Role, at: Value, lasts: Duration) -> Table {
    let target = match role {
        Role::All => "all",
        Role::Leader => "leader",
        Role::Follower => "follower",
        Role::Any => "random",
    };
    let (kind, target) = (kind.into(), target.into());
    table([
        ("kind", kind),
        ("target", target),
        ("at", at),
        ("for", time(lasts)),
        ("outage", true.into()),
    ])
}

fn failure_of(call: &Call) -> Table {
    let errno = if call.family() == Family::Write { "ENOSPC" } else { "EIO" };
    let mut keys = selection(call);
    keys.extend(table([("errno", errno.into()), ("run", false.into()), ("count", 1.into())]));
    keys
}

/// The most is at stake just before a sync, and just after any other call.
fn trigger(call: &Call, action: Action) -> Table {
    let before = match action {
        Action::PowerLoss => call.family() == Family::Sync,
        other => other != Action::KillAfter,
    };
    let (mut keys, nth) = (selection(call), call.nth.cast_signed().into());
    keys.extend(table([("nth", nth), ("before", before.into()), ("within", time(call.timeout()))]));
    keys
}

fn selection(call: &Call) -> Table {
    let is_class = CLASSES.iter().any(|(class, _)| *class == call.syscall);
    let syscall = format!("{}{}", if is_class { "sys_" } else { "" }, call.syscall);
    let path = match call.class().glob() {
        glob if call.is_relative => glob,
        glob if glob.is_empty() => "{data}".into(),
        glob => format!("{{data}}/{glob}"),
    };
    table([("syscall", syscall.into()), ("path", path.into())])
}

/// Those need several long runs.
fn drop_statistics(scenario: &mut Table, swept: &Scenario) {
    let mut oracles = tables(scenario.remove("oracle"));
    for planned in swept.oracles.iter().filter(|it| it.properties().is_statistical()) {
        oracles.retain(|oracle| oracle["kind"] != planned.kind.to_string().into());
    }
    scenario.extend((!oracles.is_empty()).then(|| ("oracle".into(), oracles.into())));
}

fn table<const N: usize>(keys: [(&str, Value); N]) -> Table {
    keys.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}
