//! Latency and throughput, as clients saw them.

use std::ops::Range;

use fastrand::Rng;
use landfall_checker::{History, Row};
use landfall_protocol::Nanos;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::view::RunView;

const SLICES: u64 = 10;
const OPERATIONS_SHOWN: usize = 3;
const RESAMPLES: usize = 2_000;

/// Some operations, and the time in which they began.
pub struct Sample<'a> {
    history: &'a History,
    pub attempts: usize,
    pub errors: usize,
    /// Those of the errors whose outcome is unknown.
    pub unknown: usize,
    /// The first few.
    pub failures: Vec<Row<'a>>,
    /// Each latency with its row, quickest first. An operation that got no answer counts as its
    /// timeout, and a refusal not at all.
    timed: Vec<(Nanos, usize)>,
    seconds: f64,
}

/// Each metric of a tenth of some time.
#[derive(Clone, Copy)]
pub struct Slice {
    p50: Option<f64>,
    p99: Option<f64>,
    throughput: f64,
}

impl<'a> Sample<'a> {
    pub fn new(view: RunView<'a>, length: Nanos) -> Self {
        let (history, seconds) = (&view.facts.calls.history, length as f64 / 1e9);
        let (attempts, errors, unknown, failures, timed) = Default::default();
        Self { history, attempts, errors, unknown, failures, timed, seconds }
    }

    pub fn of(
        view: RunView<'a>,
        operations: impl IntoIterator<Item = Row<'a>>,
        length: Nanos,
    ) -> Self {
        let mut sample = Self::new(view, length);
        operations.into_iter().for_each(|operation| sample.add(view, operation));
        sample.sorted()
    }

    /// It takes `sorted` after the last.
    pub fn add(&mut self, view: RunView, operation: Row<'a>) {
        self.attempts += 1;
        if !operation.succeeded() {
            self.failures.extend((self.errors < OPERATIONS_SHOWN).then_some(operation));
            self.errors += 1;
            self.unknown += usize::from(operation.timeout_marker());
        }
        if operation.succeeded() || operation.timeout_marker() {
            self.timed.push((view.end_of(operation) - operation.invoke_ts(), operation.index()));
        }
    }

    pub fn sorted(mut self) -> Self {
        self.timed.sort_unstable();
        self
    }

    /// How many have a latency.
    pub fn timed(&self) -> usize {
        self.timed.len()
    }

    /// By nearest rank.
    pub fn percentile(&self, percent: u32) -> Option<(Nanos, Row<'a>)> {
        let rank = (self.timed.len() * percent as usize).div_ceil(100);
        let (latency, index) = *self.timed.get(rank.checked_sub(1)?)?;
        Some((latency, self.history.row(index)?))
    }

    pub fn slowest(&self) -> Vec<Row<'a>> {
        let slowest = self.timed.iter().rev().take(OPERATIONS_SHOWN);
        slowest.filter_map(|(_, index)| self.history.row(*index)).collect()
    }

    pub fn throughput(&self) -> f64 {
        (self.attempts - self.errors) as f64 / self.seconds.max(f64::MIN_POSITIVE)
    }
}

impl Slice {
    pub fn get(&self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::P50 => self.p50,
            Metric::P99 => self.p99,
            Metric::Throughput => Some(self.throughput),
        }
    }
}

pub fn length(spans: &[Range<Nanos>]) -> Nanos {
    spans.iter().map(|span| span.end.saturating_sub(span.start)).sum()
}

/// Lays the spans end to end, and cuts that time into equal parts.
pub fn slices(view: RunView, spans: &[Range<Nanos>]) -> Vec<Slice> {
    let (width, mut parts) = (length(spans).div_ceil(SLICES), vec![Vec::new(); SLICES as usize]);
    if width == 0 {
        return Vec::new();
    }
    let before = Vec::from_iter((0..spans.len()).map(|index| length(&spans[..index])));
    for operation in view.operations_in(spans) {
        let index = spans.partition_point(|span| span.end <= operation.invoke_ts());
        let offset = before[index] + operation.invoke_ts() - spans[index].start;
        parts[(offset / width) as usize].push(operation);
    }
    let slice = |operations| {
        let sample = Sample::of(view, operations, width);
        let [p50, p99] = [50, 99].map(|percent| Some(sample.percentile(percent)?.0 as f64));
        Slice { p50, p99, throughput: sample.throughput() }
    };
    parts.into_iter().map(slice).collect()
}

/// The 95% bootstrap interval of the ratio of the mean of `own` to that of `others`, which are
/// resampled first as runs and then within each. The seed is fixed, so judging again gives the same.
pub fn ratio_interval(own: &[f64], others: &[Vec<f64>]) -> [f64; 2] {
    let mut random = Rng::with_seed(1);
    let mean_of_some = |values: &[f64], random: &mut Rng| {
        values.iter().map(|_| values[random.usize(..values.len())]).sum::<f64>()
            / values.len() as f64
    };
    let mut ratios = Vec::from_iter((0..RESAMPLES).map(|_| {
        let runs = others.iter().map(|_| {
            let run = &others[random.usize(..others.len())];
            mean_of_some(run, &mut random)
        });
        let baseline = runs.sum::<f64>() / others.len() as f64;
        mean_of_some(own, &mut random) / baseline
    }));
    ratios.sort_by(f64::total_cmp);
    [ratios[RESAMPLES / 40], ratios[RESAMPLES - 1 - RESAMPLES / 40]]
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Metric {
    P50,
    P99,
    Throughput,
}

display_as_serialized!(Metric);

pub const CLOSED_LOOP: &str = "A client that waits sends nothing, so a stall counts once for each client and not for each \
     request that it would have held up.";
