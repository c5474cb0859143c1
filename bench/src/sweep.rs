//! How soon a sweep finds each known flaw, beside a seeded random schedule of the same kinds of fault.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::{
    rounds::median,
    session::{Session, anomalies, interrupt_when},
};

/// Seconds after which the sweep or the schedule gives up.
const LIMIT: f64 = 180.0;
const SWEPT_BUDGET: &str = r#"budget.smoke = { duration = "3s" }"#;
const RANDOM_RUN: &str = "10s";
/// An error lasts long enough to meet a call that comes once a second.
const ON_NODES: &str = r#"
    { kind = "fail", target = "random", syscall = "sync", errno = "EIO", count = 1, for = "1200ms" },
    { kind = "fail", target = "random", syscall = "write", path = "{data}/*", errno = "ENOSPC", count = 1, for = "200ms" },
    { kind = "kill", target = "random", for = "200ms" },
    { kind = "power-loss", target = "random", for = "200ms" },"#;
const ON_CLUSTERS: &str = r#"
    { kind = "power-loss", target = "all", for = "200ms" },
    { kind = "isolate", target = "random", for = "3s" },
    { kind = "one-way", target = "random", for = "3s" },
    { kind = "bridge", for = "3s" },"#;

struct System {
    name: &'static str,
    scenario: &'static str,
    is_cluster: bool,
    /// The recovery time in its plan.
    recovery: &'static str,
    flaws: &'static [&'static str],
}

const SYSTEMS: [System; 3] = [
    System {
        name: "redis",
        scenario: "S1",
        is_cluster: false,
        recovery: "5s",
        flaws: &["lost-write", "no-recovery"],
    },
    System {
        name: "etcd",
        scenario: "S2",
        is_cluster: true,
        recovery: "15s",
        flaws: &["stale-read"],
    },
    System {
        name: "nats",
        scenario: "S1",
        is_cluster: true,
        recovery: "40s",
        flaws: &["lost-write"],
    },
];

#[derive(Args)]
pub struct Arguments {
    #[arg(long, hide = true)]
    landfall: PathBuf,
    #[arg(long, default_value_t = 5)]
    seeds: u64,
    /// Plans of examples/sweep/
    #[arg(default_values = ["redis", "etcd", "nats"])]
    systems: Vec<String>,
}

/// The seconds after which each anomaly had been found.
type Found = BTreeMap<String, f64>;

pub fn run(Arguments { landfall, seeds, systems }: &Arguments) -> Result<()> {
    println!("| System | Finding | Sweep | Random | Sooner by |\n|---|---|---|---|---|");
    for name in systems {
        let system = SYSTEMS.iter().find(|system| system.name == name);
        let system = system.with_context(|| format!("no flaw of {name} is known"))?;
        let mut rounds = Vec::new();
        for seed in 1..=*seeds {
            let round = [system.sweep(landfall, seed)?, system.at_random(landfall, seed)?];
            eprintln!("{name}, seed {seed}: {round:.1?}");
            rounds.push(round);
        }
        for flaw in system.flaws {
            let [swept, drawn] = [0, 1].map(|side| {
                Vec::from_iter(
                    rounds.iter().map(|it| it[side].get(*flaw).copied().unwrap_or(f64::INFINITY)),
                )
            });
            let [own, other] = [&swept, &drawn].map(|times| median(times.iter().copied()));
            let bound = if other.is_finite() { "" } else { "over " };
            let ratio = other.min(LIMIT) / own;
            println!(
                "| {name} | `{flaw}` | {} | {} | {bound}{ratio:.1}× |",
                cell(&swept),
                cell(&drawn)
            );
        }
    }
    Ok(())
}

fn cell(times: &[f64]) -> String {
    let show =
        |time: f64| if time.is_finite() { format!("{time:.0}") } else { format!("over {LIMIT}") };
    let [least, most] =
        [f64::min, f64::max].map(|pick| show(times.iter().copied().reduce(pick).unwrap_or(0.0)));
    format!("{} s ({least} to {most})", show(median(times.iter().copied())))
}

impl System {
    fn plan(&self) -> String {
        format!("examples/sweep/{}.toml", self.name)
    }

    fn has_all(&self, found: &Found) -> bool {
        self.flaws.iter().all(|flaw| found.contains_key(*flaw))
    }

    /// In one lab, as the random schedule has.
    fn sweep(&self, landfall: &Path, seed: u64) -> Result<Found> {
        let (folder, mut found) = (tempfile::tempdir()?, Found::new());
        let mut command = Command::new(landfall);
        command.args(["sweep", &self.plan(), "--scenario", self.scenario, "--jobs=1"]);
        command
            .args([format!("--seed={seed}"), format!("--budget={LIMIT}s")])
            .arg("--out")
            .arg(folder.path());
        interrupt_when(&mut command, |line| {
            let seconds = line.split_whitespace().next().and_then(|word| word.parse().ok());
            let shown =
                self.flaws.iter().filter(|flaw| line.contains("FAILED") && line.contains(*flaw));
            for (flaw, seconds) in shown.filter_map(|flaw| Some(flaw).zip(seconds)) {
                found.entry(flaw.to_string()).or_insert(seconds);
            }
            self.has_all(&found)
        })?;
        Ok(found)
    }

    /// Only the runs themselves are timed, and not the starts of `landfall` between them.
    fn at_random(&self, landfall: &Path, seed: u64) -> Result<Found> {
        let (text, on_clusters) =
            (fs::read_to_string(self.plan())?, if self.is_cluster { ON_CLUSTERS } else { "" });
        ensure!(
            text.contains(SWEPT_BUDGET),
            "{} has another budget than {SWEPT_BUDGET}",
            self.plan()
        );
        let schedule = format!(
            "budget.smoke.duration = {RANDOM_RUN:?}\nrestart_after = '500ms'\n\
             oracle = [{{ kind = 'recovery', within = {:?} }}]\n\
             random = {{ gap = ['500ms', '1500ms'], fault = [{ON_NODES}{on_clusters}] }}",
            self.recovery
        );
        let folder = tempfile::tempdir()?;
        let plan = folder.path().join("plan.toml");
        fs::write(&plan, text.replace(SWEPT_BUDGET, &schedule))?;

        let (mut found, mut seconds, mut own_seed) = (Found::new(), 0.0, seed * 1_000);
        while seconds < LIMIT && !self.has_all(&found) {
            own_seed += 1;
            let session = Session::new(self.scenario)?;
            session.run_once(landfall, &plan, own_seed)?;
            seconds += session.seconds()?;
            for anomaly in anomalies(&session.report()?["runs"][0]) {
                found.entry(anomaly).or_insert(seconds);
            }
        }
        Ok(found)
    }
}
