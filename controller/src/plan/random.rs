//! `[scenario.random]`: faults that are drawn by the seed, one after another, for as long as a run lasts.

use std::time::Duration;

use fastrand::Rng;
use landfall_protocol::nanos;
use schemars::JsonSchema;
use serde::Deserialize;

use super::budget::Budgets;
use crate::{
    base::{Tier, Time},
    cluster::Cluster,
    facts::Draw,
    faults::{Fault, FaultTable, Timing},
    syntax::{PlanError, Spanned, require},
};

const MOST_DRAWS: u128 = 2_000;
/// Recovery has to be seen.
const TAIL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Random {
    pub choices: Vec<Fault>,
    /// The shortest and the longest pause before each fault.
    gap: [Duration; 2],
    /// When the scenario's own faults are over.
    from: Duration,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "random")]
pub struct Raw {
    /// The shortest and the longest pause before each fault.
    gap: Spanned<[Time; 2]>,
    /// Those to draw from, without at.
    fault: Spanned<Vec<FaultTable>>,
}

impl Raw {
    pub fn check(
        &self,
        cluster: &Cluster,
        planned: &[Fault],
        budgets: &Budgets,
    ) -> Result<Random, PlanError> {
        let gap = self.gap.get_ref().map(|Time(span)| span);
        let help = "give the shortest and the longest, such as [\"1s\", \"5s\"]";
        let is_range = !gap[0].is_zero() && gap[0] <= gap[1];
        require(is_range, &self.gap, "this is no range of gaps", help)?;
        let choices =
            self.fault.get_ref().iter().map(|one| Fault::check(one, cluster, Timing::Random));
        let choices: Vec<_> = choices.collect::<Result<_, _>>()?;
        let lengths = || choices.iter().map(|choice| choice.lasts);
        let Some((shortest, longest)) = lengths().min().zip(lengths().max()) else {
            return Err(self.fault.error("there is no fault to draw", "add one"));
        };

        let from = planned.iter().map(Fault::latest_end).max().unwrap_or_default();
        let fits = from + gap[1] + longest + TAIL <= budgets.up_to(Tier::Smoke).1.duration;
        let cause = "the longest gap and fault do not end a second before the smoke budget does";
        require(fits, &self.gap, cause, "shorten them, or lengthen the budget")?;
        let most =
            budgets.up_to(Tier::Release).1.duration.as_nanos() / (gap[0] + shortest).as_nanos();
        let cause = format!("a run could have {most} faults, and takes at most {MOST_DRAWS}");
        let help = "widen the gap, or use more and shorter runs";
        require(most <= MOST_DRAWS, &self.gap, cause, help)?;
        Ok(Random { choices, gap, from })
    }
}

impl Random {
    /// Each choice is drawn once before any is drawn again. A longer run begins as a shorter one does.
    pub fn draw(&self, seed: u64, duration: Duration) -> Vec<Draw> {
        let mut random = Rng::with_seed(Rng::with_seed(!seed).u64(..));
        let (mut draws, mut undrawn, mut at) = (Vec::new(), Vec::new(), self.from);
        let [shortest, longest] = self.gap.map(|span| span.as_micros() as u64);
        loop {
            if undrawn.is_empty() {
                undrawn.extend(0..self.choices.len());
                random.shuffle(&mut undrawn);
            }
            let choice = undrawn.remove(0);
            at += Duration::from_micros(random.u64(shortest..=longest));
            if at + self.choices[choice].lasts + TAIL > duration {
                return draws;
            }
            draws.push(Draw { choice, at: nanos(at) });
            at += self.choices[choice].lasts;
        }
    }

    pub fn fault(&self, draw: &Draw) -> Option<Fault> {
        Some(Fault { at: Duration::from_nanos(draw.at), ..self.choices.get(draw.choice)?.clone() })
    }
}
