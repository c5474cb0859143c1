//! A verdict moves only the claims that it is about.

use super::*;

/// The confidence in a claim of each category, and the coverage of a hypothesis on each.
fn after(categories: &[&str], checks: &str, spoil: impl Fn(&mut Facts)) -> Vec<[&'static str; 2]> {
    let ids = |letter| Vec::from_iter(categories.iter().map(|name| format!("{letter}-{name}")));
    let tested = format!("falsifies = {:?}\ncloses = {:?}", ids('C'), ids('H'));
    let mut plan = PLAN.replace("falsifies = [\"C1\"]", &tested);
    plan = plan.replace("checkers = [\"linearizable\"]", checks);
    for name in categories {
        plan += &format!(
            "\n[[claim]]\nid = 'C-{name}'\ncategory = '{name}'\ntext = 'It holds.'\n\
             [[hypothesis]]\nid = 'H-{name}'\nclaims = ['C-{name}']\ntext = 'It breaks.'"
        );
    }
    let judged = play(&plan, &manifest(Tier::Smoke), |_, facts| spoil(facts));
    let judged = session(&parsed(&plan), &manifest(Tier::Smoke), &[judged]);
    let both = judged.claims[1..].iter().zip(&judged.hypotheses);
    both.map(|(claim, hypothesis)| [claim.confidence_now, hypothesis.coverage]).collect()
}

const LOWERED: [&str; 2] = ["less", "confirmed"];
const RAISED: [&str; 2] = ["more", "covered"];
const UNMOVED: [&str; 2] = ["unchanged", "not covered"];
const THREE: [&str; 3] = ["safety", "durability", "liveness"];
const ALL_CHECKS: &str =
    "checkers = ['linearizable', 'no-lost-ack']\noracle = [{ kind = 'recovery', within = '2s' }]";

fn read_stale_once(facts: &mut Facts) {
    facts.operations[9].output = 0.into();
}

fn stay_down(facts: &mut Facts) {
    let late = facts.operations.iter_mut().filter(|op| op.invoke_ts > 2 * SECOND);
    late.for_each(|op| (op.error, op.output) = (Some("refused".into()), Value::Null));
}

#[test]
fn a_fail_lowers_the_claims_that_its_anomaly_breaks() {
    assert_eq!(after(&THREE, ALL_CHECKS, read_stale_once), [LOWERED, UNMOVED, UNMOVED]);
    assert_eq!(after(&THREE, ALL_CHECKS, go_stale), [LOWERED, LOWERED, UNMOVED]);
    assert_eq!(after(&THREE, ALL_CHECKS, stay_down), [UNMOVED, UNMOVED, LOWERED]);
}

#[test]
fn a_claim_without_a_checker_of_its_own_rests_on_those_that_look_at_the_same() {
    let checks = "checkers = ['linearizable']";
    assert_eq!(after(&THREE, checks, read_stale_once), [LOWERED, LOWERED, UNMOVED]);
}

#[test]
fn a_pattern_of_the_plans_own_bears_on_every_claim() {
    let checks = "checkers = ['linearizable']\noracle = [{ kind = 'log', forbid = 'leader' }]";
    assert_eq!(after(&THREE, checks, |_| {}), [LOWERED; 3]);
}

#[test]
fn a_pass_raises_no_claim_that_nothing_looked_at() {
    assert_eq!(after(&THREE, ALL_CHECKS, |_| {}), [RAISED; 3]);
    let checks = "oracle = [{ kind = 'recovery', within = '2s' }]";
    assert_eq!(after(&THREE, checks, |_| {}), [UNMOVED, UNMOVED, RAISED]);
    assert_eq!(after(&["performance-slo"], "checkers = ['linearizable']", |_| {}), [UNMOVED]);
}
