//! Each oracle holds on the sound server, and finds the flaw that it is for.

use crate::{KILL, SOUND, Toy, driver, support::LANDFALL};

const AUDIT: &str = "{ kind = 'audit', run = ['python3', 'toy.py', 'audit', 'none', '{data}'] }";
const FORBIDDEN: &str = "{ kind = 'probe', op_type = 'read', key = 'secret', refused = 'denied' }";
const ALONE: Toy = Toy { checkers: "", ..SOUND };

#[test]
#[ignore = "needs root"]
fn every_oracle_holds_on_a_sound_system() {
    let more = format!(
        "fault = [{KILL}]\noracle = [{AUDIT}, {FORBIDDEN},
            {{ kind = 'recovery', within = '5s' }},
            {{ kind = 'final-state', run = ['test', '-s', '{{data}}/writes.jsonl'] }},
            {{ kind = 'replay' }},
            {{ kind = 'slo', p50 = '500ms', throughput = 10 }},
            {{ kind = 'differential' }},
            {{ kind = 'fairness', by = 'key', during = 'aftermath', errors = 9999, p99_ratio = 500, least_share = 0.2 }},
            {{ kind = 'log', forbid = 'panicked', require = '^serving' }},
            {{ kind = 'exits' }},
            {{ kind = 'command', run = [{LANDFALL:?}, 'check', '--json', '--model=register', '{{history}}'] }}]"
    );
    // Fairness counts what is served after the restart, which takes seconds on a busy host.
    let scenario =
        Toy { more: &more, smoke: "duration = '5s', seeds = 2", ..SOUND }.expect("PASS-smoke", "");
    let checks = scenario["runs"][1]["checks"].as_array().unwrap();
    assert!(
        checks.len() == 12 && checks.iter().all(|check| check["checked"].as_u64() > Some(0)),
        "{checks:?}"
    );
    assert_eq!(checks[11]["calibration"], checks[0]["calibration"]);
}

#[test]
#[ignore = "needs root"]
fn wrong_state_is_found_at_the_end_after_a_replay_and_beside_a_reference() {
    let more = "recover_within = '500ms'\noracle = [{ kind = 'replay' },
        { kind = 'final-state', run = ['echo', 'broken'], equals = 'whole' }]";
    Toy { server: "forgetful", more, ..ALONE }
        .expect("FAIL-reproducible", "replay-divergence, broken-invariant");
    let more = "oracle = [{ kind = 'differential' }]";
    Toy { server: "stale", more, smoke: "duration = '1500ms'", ..ALONE }
        .expect("FAIL-reproducible", "differs-from-reference");
}

#[test]
#[ignore = "needs root"]
fn the_audit_shows_a_hidden_retry_and_a_probe_a_leak() {
    let more = format!(
        "arm = [{{ id = 'retry', workload = {{ {} }}, oracle = [{AUDIT}] }},
                {{ id = 'leak', workload = {{ {} }}, oracle = [{FORBIDDEN}] }}]",
        driver("retrying"),
        driver("leaky")
    );
    let scenario =
        Toy { more: &more, ..ALONE }.expect("FAIL-reproducible", "S1/leak: FAIL-reproducible");
    assert_eq!(scenario["anomalies"], serde_json::json!(["forbidden-operation", "repeated-write"]));
}
