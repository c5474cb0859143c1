//! A `[[scenario.oracle]]`: a rule that a run has to keep, beyond what its history's checkers ask.

use std::{fmt, path::PathBuf, time::Duration};

use landfall_checker::Model;
use landfall_drivers::Request;
use regex::Regex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use toml::Spanned;

use super::{
    Cluster, DriverChoice, Rate, Workload,
    cluster::check_template,
    patterns::Patterns,
    source::Mistake,
    table::{Family, Table},
    values::{Time, positive, require},
};
use crate::{
    text::list,
    workload::{has_reads, writes_per_key},
};

const DEFAULT_COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
/// What the oracles can find. A user's checker can find anything.
pub const ANOMALIES: [&str; 16] = [
    "no-recovery",
    "slow-recovery",
    "broken-invariant",
    "replay-divergence",
    "slo-missed",
    "worse-than-baseline",
    "differs-from-reference",
    "unfair",
    "forbidden-log-line",
    "unexpected-exit",
    "forbidden-operation",
    "wrong-answer",
    "unaudited-write",
    "repeated-write",
    "aborted-write",
    "unsent-write",
];

pub type Written = Table<OracleKind>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OracleKind {
    Recovery,
    FinalState,
    Replay,
    Slo,
    Baseline,
    Differential,
    Fairness,
    Log,
    Exits,
    Command,
    Audit,
    Probe,
}

#[derive(Clone)]
pub struct Oracle {
    pub kind: OracleKind,
    pub rule: Rule,
}

#[derive(Clone)]
pub enum Rule {
    Recovery {
        within: Duration,
    },
    /// Without a command, the nodes only have to agree.
    FinalState {
        command: Option<Command>,
        equals: Option<String>,
    },
    Replay {
        snapshot: Option<Command>,
        restore: Option<Command>,
    },
    Slo(Slo),
    Baseline {
        metric: Metric,
        period: Period,
        ratio: f64,
    },
    Differential {
        reference: DriverChoice,
    },
    Fairness(Fairness),
    Log {
        forbid: Vec<Regex>,
        require: Vec<Regex>,
    },
    /// `strict` takes no failed call or damaged disk for an excuse.
    Exits {
        strict: bool,
    },
    /// `good` and `bad` are histories to calibrate it on, in place of Landfall's.
    Command {
        command: Command,
        good: Option<PathBuf>,
        bad: Option<PathBuf>,
    },
    Audit {
        command: Command,
        node: usize,
    },
    Probe {
        request: Request,
        wanted: Wanted,
    },
}

/// A program and its arguments, with placeholders.
#[derive(Clone)]
pub struct Command {
    pub words: Vec<String>,
    pub timeout: Duration,
}

#[derive(Clone)]
pub struct Slo {
    pub period: Period,
    pub op_type: Option<String>,
    /// Percentiles, each with its limit.
    pub latencies: Vec<(u32, Duration)>,
    pub error_share: Option<f64>,
    pub throughput: Option<f64>,
}

#[derive(Clone)]
pub struct Fairness {
    pub period: Period,
    pub by: Group,
    pub p99_ratio: f64,
    pub least_share: f64,
    pub errors: u64,
    pub spread: f64,
}

#[derive(Clone)]
pub enum Wanted {
    /// A definite error that holds this text.
    Refusal(String),
    Output(Value),
}

/// Which of the workload's time a statistic covers.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Period {
    #[default]
    Run,
    Faults,
    /// From the last heal on.
    Aftermath,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Metric {
    P50,
    P99,
    Throughput,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Group {
    #[default]
    Node,
    Key,
}

impl Family for OracleKind {
    const NOUN: &str = "oracle";
    const PAGE: &str = "docs/oracles.md";
    const EVERY_KIND_TAKES: &[&str] = &["kind"];
}

impl OracleKind {
    /// Whether its figures vary from run to run.
    pub fn is_statistical(self) -> bool {
        matches!(self, Self::Slo | Self::Baseline | Self::Fairness)
    }
}

impl fmt::Display for OracleKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl Rule {
    pub fn commands(&self) -> Vec<&Command> {
        match self {
            Self::FinalState { command, .. } => command.iter().collect(),
            Self::Replay { snapshot, restore } => snapshot.iter().chain(restore).collect(),
            Self::Command { command, .. } | Self::Audit { command, .. } => vec![command],
            _ => Vec::new(),
        }
    }
}

pub fn check(
    written: &Written,
    cluster: &Cluster,
    workload: &Workload,
    patterns: &Patterns,
) -> Result<Oracle, Mistake> {
    let kind = *written.kind.get_ref();
    let compares_states =
        matches!(kind, OracleKind::Replay | OracleKind::Differential | OracleKind::Audit)
            || (kind == OracleKind::FinalState && !written.has("run"));
    let cause =
        format!("a {} cannot be read, so this oracle has nothing to compare", workload.model);
    let is_fit = has_reads(workload.model) || !compares_states;
    require(is_fit, &written.kind, cause, "use the checker `linearizable`")?;
    let rule = match kind {
        OracleKind::Recovery => {
            written.allow(&["within"])?;
            Rule::Recovery { within: positive("`within`", &written.needed("within")?)? }
        }
        OracleKind::FinalState => {
            written.allow(&["run", "equals", "timeout"])?;
            let (command, equals) = (command(written, "run", &[])?, plain(written, "equals")?);
            if command.is_none() && equals.is_some() {
                return Err(written.missing("`run`, whose output `equals` is about"));
            }
            if command.is_none() && workload.model == Model::Queue {
                return Err(written.missing("`run` for a queue, whose reads cannot be compared"));
            }
            Rule::FinalState { command, equals }
        }
        OracleKind::Replay => {
            written.allow(&["snapshot", "restore", "timeout"])?;
            let cause = "reading a queue empties it, so it has no state to replay";
            require(workload.model != Model::Queue, &written.kind, cause, "use a log")?;
            let [snapshot, restore] = ["snapshot", "restore"].map(|key| command(written, key, &[]));
            Rule::Replay { snapshot: snapshot?, restore: restore? }
        }
        OracleKind::Slo => Rule::Slo(slo(written, workload)?),
        OracleKind::Baseline => {
            written.allow(&["metric", "during", "ratio"])?;
            Rule::Baseline {
                metric: written.needed("metric")?.into_inner(),
                period: plain(written, "during")?.unwrap_or_default(),
                ratio: number(written, "ratio", 1.0, 1e6)?
                    .ok_or_else(|| written.missing("`ratio`"))?,
            }
        }
        OracleKind::Differential => {
            written.allow(&["reference"])?;
            let own =
                DriverChoice { name: landfall_drivers::MODEL.into(), options: Default::default() };
            let given = written.optional::<DriverChoice>("reference")?;
            let given = given.map(|it| it.get_ref().clone().check(workload.model, it.span()));
            Rule::Differential { reference: given.unwrap_or(Ok(own))? }
        }
        OracleKind::Fairness => {
            written.allow(&["by", "during", "p99_ratio", "least_share", "errors", "spread"])?;
            if let Some(by) =
                written.optional::<Group>("by")?.filter(|by| matches!(by.get_ref(), Group::Key))
            {
                let is_even = workload.skew == 0.0 && writes_per_key(workload.model).is_none();
                let cure = "use no `skew`, and a model whose keys stay, such as \"register\"";
                require(is_even, &by, "this workload does not load its keys alike", cure)?;
            }
            Rule::Fairness(Fairness {
                period: plain(written, "during")?.unwrap_or_default(),
                by: plain(written, "by")?.unwrap_or_default(),
                p99_ratio: number(written, "p99_ratio", 1.0, 1e6)?.unwrap_or(3.0),
                least_share: number(written, "least_share", 0.0, 1.0)?.unwrap_or(0.5),
                errors: plain(written, "errors")?.unwrap_or(0),
                spread: number(written, "spread", 1.0, 1e6)?.unwrap_or(3.0),
            })
        }
        OracleKind::Log => {
            written.allow(&["forbid", "require"])?;
            if !written.has("forbid") && !written.has("require") {
                return Err(written.missing("`forbid` or `require`"));
            }
            let [forbid, require] = ["forbid", "require"].map(|key| {
                written.list(key)?.map_or(Ok(Vec::new()), |texts| patterns.compile(&texts))
            });
            Rule::Log { forbid: forbid?, require: require? }
        }
        OracleKind::Exits => {
            written.allow(&["strict"])?;
            Rule::Exits { strict: plain(written, "strict")?.unwrap_or(false) }
        }
        OracleKind::Command => {
            written.allow(&["run", "good", "bad", "timeout"])?;
            let command = command(written, "run", &["history"])?;
            let command =
                command.filter(|it| it.words.iter().any(|word| word.contains("{history}")));
            let command = command.ok_or_else(|| written.missing("`run`, with {history} in it"))?;
            Rule::Command { command, good: plain(written, "good")?, bad: plain(written, "bad")? }
        }
        OracleKind::Audit => {
            written.allow(&["run", "on", "timeout"])?;
            let command = command(written, "run", &[])?.ok_or_else(|| written.missing("`run`"))?;
            Rule::Audit { command, node: node(written, cluster)? }
        }
        OracleKind::Probe => {
            written.allow(&["op_type", "key", "input", "refused", "equals"])?;
            let request = Request {
                op_type: written.needed("op_type")?.into_inner(),
                key: plain(written, "key")?.unwrap_or_default(),
                input: plain(written, "input")?.unwrap_or_default(),
            };
            let wanted = match (plain::<String>(written, "refused")?, plain(written, "equals")?) {
                (Some(text), None) if !text.is_empty() => Wanted::Refusal(text),
                (None, Some(output)) => Wanted::Output(output),
                _ => return Err(written.missing("either `refused`, with some text, or `equals`")),
            };
            Rule::Probe { request, wanted }
        }
    };
    Ok(Oracle { kind, rule })
}

fn slo(written: &Written, workload: &Workload) -> Result<Slo, Mistake> {
    written.allow(&["during", "op_type", "p50", "p99", "max", "error_share", "throughput"])?;
    let mut latencies = Vec::new();
    for (key, percent) in [("p50", 50), ("p99", 99), ("max", 100)] {
        if let Some(limit) = written.optional::<Time>(key)? {
            let cause = "an operation that times out would keep this limit";
            let is_visible = limit.get_ref().0 < workload.timeout;
            require(is_visible, &limit, cause, "raise the workload's `timeout` above it")?;
            latencies.push((percent, positive(key, &limit)?));
        }
    }
    let slo = Slo {
        period: plain(written, "during")?.unwrap_or_default(),
        op_type: plain(written, "op_type")?,
        latencies,
        error_share: number(written, "error_share", 0.0, 1.0)?,
        throughput: number(written, "throughput", 0.0, 1e9)?,
    };
    if let (Some(least), Rate::Planned(rate) | Rate::AtMost(rate)) =
        (written.optional::<f64>("throughput")?, workload.rate)
    {
        let cause = format!("the clients send only {rate} operations a second");
        require(*least.get_ref() < rate.into(), &least, cause, "raise the workload's `rate`")?;
    }
    let has_limit = !slo.latencies.is_empty() || slo.error_share.or(slo.throughput).is_some();
    has_limit.then_some(slo).ok_or_else(|| written.missing("a limit, such as `p99`"))
}

fn command(written: &Written, key: &str, also: &[&str]) -> Result<Option<Command>, Mistake> {
    let Some(words) = written.optional::<Vec<String>>(key)? else { return Ok(None) };
    let is_named = words.get_ref().first().is_some_and(|program| !program.is_empty());
    require(
        is_named,
        &words,
        format!("`{key}` names no program"),
        "list it and then its arguments",
    )?;
    for word in &words.get_ref()[1..] {
        check_template(&Spanned::new(words.span(), word.clone()), &[&["peers"], also].concat())?;
    }
    let timeout = written.optional("timeout")?.map(|time| positive("`timeout`", &time));
    let timeout = timeout.unwrap_or(Ok(DEFAULT_COMMAND_TIMEOUT))?;
    Ok(Some(Command { words: words.into_inner(), timeout }))
}

fn node(written: &Written, cluster: &Cluster) -> Result<usize, Mistake> {
    let Some(name) = written.optional::<String>("on")? else { return Ok(0) };
    let position = cluster.names.iter().position(|known| known == name.get_ref());
    let cure = format!("use one of {}", list(&cluster.names));
    position.ok_or_else(|| Mistake::new(name.span(), format!("there is no node {name}"), cure))
}

fn number(written: &Written, key: &str, least: f64, most: f64) -> Result<Option<f64>, Mistake> {
    let Some(number) = written.optional::<f64>(key)? else { return Ok(None) };
    let (cause, cure) = (format!("`{key}` cannot be {number}"), format!("give {least} to {most}"));
    require((least..=most).contains(number.get_ref()), &number, cause, cure)?;
    Ok(Some(number.into_inner()))
}

fn plain<T: DeserializeOwned>(written: &Written, key: &str) -> Result<Option<T>, Mistake> {
    Ok(written.optional(key)?.map(Spanned::into_inner))
}
