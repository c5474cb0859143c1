//! Oracles on latency, errors and throughput.

use std::collections::BTreeMap;

use landfall_checker::Row;
use landfall_protocol::nanos;

use crate::{
    judge::{
        Check, Violation,
        scene::Scene,
        statistics::{Sample, length, ratio_interval, slices},
    },
    plan::{Fairness, Group, Metric, OracleKind, Period, Slo},
    session::Purpose,
    text::{joined, milliseconds},
    workload::has_kind,
};

const CLOSED_LOOP: &str = "A client that waits sends nothing, so a stall counts once for each client and not for each \
     request that it would have held up.";
/// Fewer operations than this have no 99th percentile, and no share worth the name.
const FEWEST_FOR_A_TAIL: usize = 100;
const FEWEST_IN_A_GROUP: usize = 20;

pub fn slo(scene: Scene, slo: &Slo) -> Check {
    let spans = scene.spans(slo.period);
    let is_meant = |op: &Row| slo.op_type.as_ref().is_none_or(|kind| has_kind(*op, kind));
    let sample = Sample::of(scene, scene.due_in(&spans).filter(is_meant), length(&spans));
    if sample.attempts == 0 {
        return Check::idle(OracleKind::Slo, "no such operation began in that time");
    }
    let (mut figures, mut missed, mut shown, mut doubt) =
        (Vec::new(), Vec::new(), Vec::new(), None);
    let mut note = |figure: String, limit: String, is_missed: bool| {
        missed.extend(is_missed.then(|| format!("The {figure}, and the limit is {limit}.")));
        figures.push(figure);
        is_missed
    };
    for &(percent, limit) in &slo.latencies {
        let name = if percent == 100 { "longest".into() } else { format!("p{percent}") };
        let is_enough = percent != 99 || sample.timed() >= FEWEST_FOR_A_TAIL;
        let Some((latency, operation)) = sample.percentile(percent).filter(|_| is_enough) else {
            doubt = Some(format!("{} timed operations are too few for the {name}", sample.timed()));
            continue;
        };
        let figure = format!("{name} latency is {}", milliseconds(latency));
        if note(figure, milliseconds(nanos(limit)), latency > nanos(limit)) {
            shown.extend([operation].into_iter().chain(sample.slowest()));
        }
    }
    if let Some(limit) = slo.error_share {
        let share = sample.errors as f64 / sample.attempts as f64;
        if note(format!("share of errors is {share:.4}"), limit.to_string(), share > limit) {
            shown.extend(&sample.failures);
        }
    }
    if let Some(least) = slo.throughput {
        let rate = sample.throughput();
        if note(format!("throughput is {rate:.0}/s"), format!("{least}/s"), rate < least) {
            shown.extend(sample.slowest());
        }
    }
    let violation = (!missed.is_empty())
        .then(|| Violation::new("slo-missed", missed.join(" ")).shown_by(shown));
    Check::of(OracleKind::Slo, sample.attempts, joined(figures, "; "))
        .with(violation)
        .undecided(doubt)
        .blind_to(CLOSED_LOOP)
}

pub fn baseline(scene: Scene, metric: Metric, period: Period, most: f64) -> Check {
    let spans = scene.spans(period);
    let own = Vec::from_iter(slices(scene, &spans).iter().filter_map(|slice| slice.get(metric)));
    let runs = scene
        .earlier
        .iter()
        .filter(|run| run.purpose == Purpose::Baseline && run.cut_short.is_none());
    let others =
        runs.map(|run| Vec::from_iter(run.slices.iter().filter_map(|slice| slice.get(metric))));
    let others =
        Vec::from_iter(others.filter(|figures| figures.iter().any(|figure| *figure > 0.0)));
    if own.len() < 2 || others.len() < 2 {
        return Check::idle(OracleKind::Baseline, "this run or its baselines have too few figures");
    }
    let [low, high] = match (ratio_interval(&own, &others), metric) {
        ([low, high], Metric::Throughput) => [1.0 / high, 1.0 / low],
        (interval, _) => interval,
    };
    let summary = format!(
        "{metric} is {low:.2} to {high:.2} times as bad as in {} baseline runs, and may be {most} times",
        others.len()
    );
    let sample = Sample::of(scene, scene.due_in(&spans), length(&spans));
    let violation =
        Violation::new("worse-than-baseline", format!("The {summary}.")).shown_by(sample.slowest());
    Check::of(OracleKind::Baseline, sample.attempts, summary)
        .with((low > most).then_some(violation))
        .undecided(
            (high > most || high.is_nan())
                .then(|| format!("the interval {low:.2} to {high:.2} holds the limit")),
        )
        .blind_to(CLOSED_LOOP)
}

pub fn fairness(scene: Scene, number: usize, bounds: &Fairness) -> Check {
    let spans = scene.spans(bounds.period);
    let (mut groups, empty) = (BTreeMap::new(), || Sample::new(scene, length(&spans)));
    if let Group::Node = bounds.by {
        groups.extend(scene.facts.nodes().iter().map(|node| (node.name.as_str(), empty())));
    }
    for operation in scene.due_in(&spans) {
        let group = match bounds.by {
            Group::Node => operation.node_seen(),
            Group::Key => operation.key_name(),
        };
        if let Some(group) = group {
            groups.entry(group).or_insert_with(empty).add(scene, operation);
        }
    }
    let groups = Vec::from_iter(groups.into_iter().map(|(name, sample)| (name, sample.sorted())));
    let all = Sample::of(scene, scene.due_in(&spans), length(&spans));
    let p99 = |sample: &Sample| sample.percentile(99).map_or(0, |(latency, _)| latency);
    let is_enough = groups.len() > 1 && all.timed() >= FEWEST_IN_A_GROUP * groups.len();
    let slowest_group = groups.iter().max_by_key(|(_, sample)| p99(sample)).filter(|_| is_enough);
    let poorest = groups.iter().min_by(|a, b| a.1.throughput().total_cmp(&b.1.throughput()));
    let Some(((slow_name, slow), (poor_name, poor))) = slowest_group.zip(poorest) else {
        return Check::idle(
            OracleKind::Fairness,
            "there are too few groups, or operations in them",
        );
    };

    let ratio = p99(slow) as f64 / p99(&all).max(1) as f64;
    let share = poor.throughput() * groups.len() as f64 / all.throughput().max(f64::MIN_POSITIVE);
    let earlier = scene.earlier.iter().filter(|run| run.purpose.is_test());
    let shares = earlier.filter_map(|run| run.oracle(number)?.figure).chain([share]);
    let spread = shares.clone().fold(0.0, f64::max) / shares.fold(f64::MAX, f64::min).max(1e-9);
    let (mut violation, mut shown) =
        (Violation { anomaly: "unfair".into(), ..Violation::default() }, Vec::new());
    let mut accuse = |is_broken: bool, sentence: String, operations: Vec<_>| {
        if is_broken {
            violation.explanation.push(sentence);
            shown.extend(operations);
        }
    };
    let tail = format!("{slow_name} has {ratio:.2} times the overall p99");
    accuse(
        ratio > bounds.p99_ratio,
        format!("{tail}, and may have {}.", bounds.p99_ratio),
        slow.slowest(),
    );
    let least = format!("{poor_name} has {share:.2} of the mean throughput");
    accuse(
        share < bounds.least_share,
        format!("{least}, and needs {}.", bounds.least_share),
        poor.slowest(),
    );
    accuse(
        spread > bounds.spread,
        format!("That share varies {spread:.2} times between runs."),
        poor.slowest(),
    );
    for (name, Sample { errors, failures, .. }) in &groups {
        let sentence = format!("{name} had {errors} errors, and may have {}.", bounds.errors);
        accuse(
            *errors as u64 > bounds.errors,
            sentence,
            failures.iter().take(1).copied().collect(),
        );
    }
    let is_unfair = !violation.explanation.is_empty();
    let check = Check::of(
        OracleKind::Fairness,
        all.attempts,
        format!("of {} groups, {tail}, and {least}", groups.len()),
    );
    Check { figure: Some(share), ..check }
        .with(is_unfair.then(|| violation.shown_by(shown)))
        .blind_to("A group that is offered less load also gets less throughput.")
}
