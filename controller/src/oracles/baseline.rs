//! Compares latency or throughput with runs that have no faults.

use landfall_protocol::Refusal;
use schemars::JsonSchema;
use serde::Deserialize;

use super::spec::{
    CLOSED_LOOP, Check, Metric, Oracle, OracleContext, Period, Properties, RunView, Sample,
    Subject, Violation, check_range, length, ratio_interval, slices,
};
use crate::base::{Anomaly, Category};

#[derive(Deserialize, JsonSchema)]
pub struct Baseline {
    /// What is compared.
    metric: Metric,
    /// Which time counts.
    #[serde(default)]
    during: Period,
    /// How many times worse it may be.
    ratio: f64,
}

impl Oracle for Baseline {
    fn check(&mut self, _: &OracleContext) -> Result<(), Refusal> {
        check_range("ratio", Some(self.ratio), 1.0, 1e6)
    }

    fn properties(&self) -> Properties {
        Properties {
            needs_baseline_runs: true,
            ..Properties::of(Subject::Speed, &[Category::PerformanceSlo])
        }
    }

    fn judge(&self, view: RunView, _: usize) -> Result<Check, String> {
        let Self { metric, during: period, ratio: most } = *self;
        let spans = view.spans(period);
        let own = Vec::from_iter(slices(view, &spans).iter().filter_map(|slice| slice.get(metric)));
        let others = view
            .earlier
            .iter()
            .map(|run| Vec::from_iter(run.slices.iter().filter_map(|slice| slice.get(metric))));
        let others =
            Vec::from_iter(others.filter(|figures| figures.iter().any(|figure| *figure > 0.0)));
        if own.len() < 2 || others.len() < 2 {
            return Ok(Check::idle("this run or its baselines have too few figures"));
        }
        let [low, high] = match (ratio_interval(&own, &others), metric) {
            ([low, high], Metric::Throughput) => [1.0 / high, 1.0 / low],
            (interval, _) => interval,
        };
        let summary = format!(
            "{metric} is {low:.2} to {high:.2} times as bad as in {} baseline runs, and may be {most} times",
            others.len()
        );
        let sample = Sample::of(view, view.due_in(&spans), length(&spans));
        let violation = Violation::new(Anomaly::WorseThanBaseline, format!("The {summary}."))
            .shown_by(sample.slowest());
        Ok(Check::of(sample.attempts, summary)
            .with((low > most).then_some(violation))
            .undecided(
                (high > most || high.is_nan())
                    .then(|| format!("the interval {low:.2} to {high:.2} holds the limit")),
            )
            .blind_to(CLOSED_LOOP))
    }
}
