//! A scenario's verdict from those of its arms.

use super::scenario::{Control, JudgedScenario};
use crate::base::{Verdict, text::list};

/// The first that any arm has is the scenario's, unless the arms leave a surface out.
const PRECEDENCE: [Verdict; 10] = [
    Verdict::FailReproducible,
    Verdict::FailNondeterministic,
    Verdict::PartialSurface,
    Verdict::PartialModel,
    Verdict::NotRun,
    Verdict::InconclusiveEnv,
    Verdict::FaultNotProven,
    Verdict::OracleTooWeak,
    Verdict::PassSmoke,
    Verdict::PassHardening,
];

pub fn roll_up(arms: &[JudgedScenario]) -> JudgedScenario {
    let rank =
        |arm: &&JudgedScenario| PRECEDENCE.iter().position(|verdict| *verdict == arm.verdict);
    let deciding = arms.iter().min_by_key(rank).expect("a scenario has an arm");
    if deciding.id == deciding.family() {
        return deciding.clone();
    }
    let verdict = match deciding.verdict {
        Verdict::NotRun if arms.iter().all(|arm| arm.verdict == Verdict::NotRun) => Verdict::NotRun,
        Verdict::NotRun | Verdict::PartialModel => Verdict::PartialSurface,
        verdict => verdict,
    };
    let controls = || arms.iter().filter_map(|arm| arm.control.as_ref());
    JudgedScenario {
        id: deciding.family().into(),
        verdict,
        reason: list(arms.iter().map(|arm| format!("{}: {}", arm.id, arm.verdict))),
        tier: arms.iter().map(|arm| arm.tier).min().flatten(),
        control: deciding.control.clone().map(|control| Control {
            met: controls().all(|control| control.met),
            unexpected: controls().flat_map(|control| control.unexpected.clone()).collect(),
            ..control
        }),
        anomalies: arms.iter().flat_map(|arm| arm.anomalies.clone()).collect(),
        finding: None,
        audits: Vec::new(),
        runs: Vec::new(),
        arms: arms.into(),
        ..deciding.clone()
    }
}
