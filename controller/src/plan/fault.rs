//! A `[[scenario.fault]]`: what to do to whom, when, and what the victim's side must show.

use std::time::Duration;

use landfall_protocol::{CallSelection, Capability};
use serde::Deserialize;
use toml::Spanned;

use super::{
    Cluster,
    cluster::check_template,
    source::Mistake,
    values::{OneOrMore, Time, positive, require},
};
use crate::text::list;

/// A shorter partition would end before its receivers had been watched.
const SHORTEST_PARTITION: Duration = Duration::from_millis(200);

pub struct Fault {
    pub action: Action,
    /// From the start of the workload.
    pub at: Duration,
    pub lasts: Duration,
    pub witnesses: Vec<Witness>,
}

impl Fault {
    /// Whether the plan has this fault over by the time that `other` starts.
    pub fn ends_before(&self, other: &Self) -> bool {
        self.at + self.lasts <= other.at
    }
}

pub enum Action {
    /// Cuts each of these nodes from every other node.
    Isolate(Vec<Selector>),
    /// Cuts the links between groups.
    Partition(Vec<Vec<Selector>>),
    Fail(Vec<Selector>, CallSelection),
    /// Kills, and starts the nodes again when the fault ends.
    Kill(Vec<Selector>),
    Restart(Vec<Selector>),
}

impl Action {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Isolate(_) => "isolate",
            Self::Partition(_) => "partition",
            Self::Fail(..) => "fail",
            Self::Kill(_) => "kill",
            Self::Restart(_) => "restart",
        }
    }

    pub fn needs(&self) -> Capability {
        match self {
            Self::Isolate(_) | Self::Partition(_) => Capability::Drop,
            Self::Fail(..) => Capability::Fail,
            Self::Kill(_) | Self::Restart(_) => Capability::Kill,
        }
    }
}

/// Picks nodes when a fault starts, among those that the fault has not picked yet.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Selector {
    Leader,
    Follower,
    Random,
    /// Every node whose program is not running.
    Stopped,
    #[serde(alias = "all")]
    Others,
    #[serde(untagged)]
    Named(String),
}

pub struct Witness {
    pub sign: Sign,
    pub on: Place,
    /// From the start of the fault. By default, while it lasts.
    pub within: Option<Duration>,
}

pub enum Sign {
    /// A line that holds this text.
    Log(String),
    Exit,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Place {
    /// Each of the fault's targets.
    #[default]
    Target,
    /// At least one node that is not a target.
    Others,
    Any,
    #[serde(untagged)]
    Named(String),
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Isolate,
    Partition,
    Fail,
    Kill,
    Restart,
}

/// Flat rather than an enum by kind, which would lose the places of its keys.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Written {
    kind: Spanned<Kind>,
    at: Spanned<Time>,
    #[serde(rename = "for")]
    lasts: Option<Spanned<Time>>,
    witness: Option<Spanned<OneOrMore<WrittenWitness>>>,
    target: Option<Spanned<OneOrMore<Selector>>>,
    groups: Option<Spanned<Vec<OneOrMore<Selector>>>>,
    syscall: Option<Spanned<OneOrMore<String>>>,
    errno: Option<Spanned<String>>,
    path: Option<Spanned<String>>,
    nth: Option<Spanned<u64>>,
    count: Option<Spanned<u64>>,
    probability: Option<Spanned<f64>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenWitness {
    log: Option<String>,
    #[serde(default)]
    exit: bool,
    #[serde(default)]
    on: Place,
    within: Option<Time>,
}

pub fn check(
    written: Spanned<Written>,
    cluster: &Cluster,
    workload_lasts: Duration,
) -> Result<Fault, Mistake> {
    let mut written = written.into_inner();
    let action = written.take_action(cluster)?;
    let mut lasts = Duration::ZERO;
    if !matches!(action, Action::Restart(_)) {
        let given = needed(&written.kind, "for", &mut written.lasts)?;
        lasts = positive("`for`", &given)?;
        let too_short = action.needs() == Capability::Drop && lasts < SHORTEST_PARTITION;
        require(!too_short, &given, "so short a partition cannot be proven", "give it 200ms")?;
    }
    written.refuse_leftovers(action.kind())?;

    let Time(at) = *written.at.get_ref();
    let cause = "the fault does not end before the smoke budget's workload does";
    let cure = "start or end it sooner, or lengthen the budget: recovery has to be seen";
    require(at + lasts < workload_lasts, &written.at, cause, cure)?;
    let witnesses = written.witness.map(|witnesses| check_witnesses(&witnesses, cluster));
    Ok(Fault { action, at, lasts, witnesses: witnesses.transpose()?.unwrap_or_default() })
}

fn needed<T>(kind: &Spanned<Kind>, key: &str, value: &mut Option<T>) -> Result<T, Mistake> {
    let missing = || format!("this kind of fault needs `{key}`");
    value.take().ok_or_else(|| Mistake::new(kind.span(), missing(), "add it; see docs/faults.md"))
}

impl Written {
    /// Takes the keys that this kind uses.
    fn take_action(&mut self, cluster: &Cluster) -> Result<Action, Mistake> {
        let cuts_links = matches!(self.kind.get_ref(), Kind::Isolate | Kind::Partition);
        let has_links = !cuts_links || cluster.names.len() > 1;
        require(has_links, &self.kind, "one node has no links to cut", "give the cluster more")?;
        Ok(match self.kind.get_ref() {
            Kind::Isolate => Action::Isolate(self.take_target(cluster)?),
            Kind::Kill => Action::Kill(self.take_target(cluster)?),
            Kind::Restart => Action::Restart(self.take_target(cluster)?),
            Kind::Fail => Action::Fail(self.take_target(cluster)?, self.take_calls()?),
            Kind::Partition => {
                let written = needed(&self.kind, "groups", &mut self.groups)?;
                let groups: Vec<_> =
                    written.get_ref().iter().map(|group| group.0.clone()).collect();
                let divides = groups.len() > 1 && groups.iter().all(|group| !group.is_empty());
                let cure = "write, for example, groups = [[\"leader\"], [\"others\"]]";
                require(divides, &written, "a partition needs two or more groups of nodes", cure)?;
                check_selectors(&groups.concat(), &written, cluster)?;
                Action::Partition(groups)
            }
        })
    }

    fn take_target(&mut self, cluster: &Cluster) -> Result<Vec<Selector>, Mistake> {
        let target = needed(&self.kind, "target", &mut self.target)?;
        check_selectors(&target.get_ref().0, &target, cluster)?;
        Ok(target.into_inner().0)
    }

    fn take_calls(&mut self) -> Result<CallSelection, Mistake> {
        let syscalls = needed(&self.kind, "syscall", &mut self.syscall)?;
        let errno = needed(&self.kind, "errno", &mut self.errno)?;
        // Checked key by key, so that a refusal points at the key that caused it.
        let mut calls = CallSelection::every(syscalls.get_ref().0.clone(), "EIO");
        add(&mut calls, Some(syscalls), |_, _| {})?;
        add(&mut calls, Some(errno), |calls, errno| calls.errno = errno)?;
        add(&mut calls, self.nth.take(), |calls, nth| calls.nth = Some(nth))?;
        add(&mut calls, self.count.take(), |calls, count| calls.count = Some(count))?;
        add(&mut calls, self.probability.take(), |calls, share| calls.probability = share)?;
        self.path.iter().try_for_each(|path| check_template(path, &[]).map(drop))?;
        add(&mut calls, self.path.take(), |calls, path| calls.path = Some(path))?;
        Ok(calls)
    }

    fn refuse_leftovers(&self, kind: &str) -> Result<(), Mistake> {
        let leftovers = [
            ("for", self.lasts.as_ref().map(Spanned::span)),
            ("target", self.target.as_ref().map(Spanned::span)),
            ("groups", self.groups.as_ref().map(Spanned::span)),
            ("syscall", self.syscall.as_ref().map(Spanned::span)),
            ("errno", self.errno.as_ref().map(Spanned::span)),
            ("path", self.path.as_ref().map(Spanned::span)),
            ("nth", self.nth.as_ref().map(Spanned::span)),
            ("count", self.count.as_ref().map(Spanned::span)),
            ("probability", self.probability.as_ref().map(Spanned::span)),
        ];
        match leftovers.into_iter().find_map(|(key, place)| Some((key, place?))) {
            Some((key, place)) => {
                Err(Mistake::new(place, format!("`{key}` has no meaning for {kind}"), "remove it"))
            }
            None => Ok(()),
        }
    }
}

fn add<T>(
    calls: &mut CallSelection,
    value: Option<Spanned<T>>,
    set: fn(&mut CallSelection, T),
) -> Result<(), Mistake> {
    let Some(value) = value else { return Ok(()) };
    let place = value.span();
    set(calls, value.into_inner());
    let refusal = calls.parse().err();
    refusal.map_or(Ok(()), |no| Err(Mistake::new(place, no.cause, no.cure.unwrap_or_default())))
}

fn check_selectors<T>(
    selectors: &[Selector],
    place: &Spanned<T>,
    cluster: &Cluster,
) -> Result<(), Mistake> {
    let roles = "leader, follower, random, stopped, others, all";
    let fits = (1..=cluster.names.len()).contains(&selectors.len());
    let cause = format!("{} nodes are named, of {}", selectors.len(), cluster.names.len());
    require(fits, place, cause, format!("use node names, or {roles}"))?;
    for (position, selector) in selectors.iter().enumerate() {
        if let Selector::Named(name) = selector {
            check_name(name, roles, place, cluster)?;
        }
        let repeats = matches!(selector, Selector::Follower | Selector::Random);
        let once = repeats || !selectors[..position].contains(selector);
        require(once, place, "a node is named twice", "name each once")?;
    }
    Ok(())
}

fn check_name<T>(
    name: &String,
    roles: &str,
    place: &Spanned<T>,
    cluster: &Cluster,
) -> Result<(), Mistake> {
    let cure = format!("use one of {}, {roles}", list(&cluster.names));
    require(cluster.names.contains(name), place, format!("there is no node {name:?}"), cure)
}

fn check_witnesses(
    written: &Spanned<OneOrMore<WrittenWitness>>,
    cluster: &Cluster,
) -> Result<Vec<Witness>, Mistake> {
    let check = |witness: &WrittenWitness| {
        if let Place::Named(name) = &witness.on {
            check_name(name, "target, others, any", written, cluster)?;
        }
        let sign = match (&witness.log, witness.exit) {
            (Some(text), false) if !text.trim().is_empty() => Sign::Log(text.clone()),
            (None, true) => Sign::Exit,
            _ => {
                let cause = "a witness is either `log = \"some text\"` or `exit = true`";
                return Err(Mistake::new(written.span(), cause, "for both, list two witnesses"));
            }
        };
        Ok(Witness { sign, on: witness.on.clone(), within: witness.within.map(|time| time.0) })
    };
    written.get_ref().0.iter().map(check).collect()
}
