//! All that is done with a plan short of running it, for the fuzz target `plan`.

use std::path::Path;

use super::{Plan, source};
use crate::base::{Purpose, Tier, UserError};

/// Reads any bytes as a plan in TOML and in Markdown. It panics only on a bug.
pub fn fuzz_plan(bytes: &[u8]) {
    _ = ["plan.toml", "plan.md"].map(|name| exercise(bytes, name));
}

pub fn exercise(bytes: &[u8], name: &str) -> Result<Plan, UserError> {
    let path = Path::new(name);
    let plan = Plan::of_text(&source::decode(bytes, path)?, path, Path::new("/plans"))?;
    for scenario in &plan.scenarios {
        let Some(random) = &scenario.random else { continue };
        for tier in [Tier::Smoke, Tier::Release] {
            let duration = scenario.budgets.up_to(tier).1.duration;
            let draws = random.draw(bytes.len() as u64, duration);
            assert!(!draws.is_empty(), "a run of {} has no random fault", scenario.id);
            let faults = scenario.as_run(Purpose::Seed, &draws).faults;
            assert!(faults.iter().all(|fault| fault.latest_end() <= duration));
        }
    }
    Ok(plan)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::tests::PLAN;

    fn with_keys(keys: &str) -> Result<usize, String> {
        let text = PLAN.replace("checkers =", &format!("{keys}\ncheckers ="));
        let plan = exercise(text.as_bytes(), "plan.toml");
        plan.map(|plan| plan.scenarios.len()).map_err(|problem| problem.to_string())
    }

    fn arms(count: usize) -> String {
        let arms = (0..count).map(|number| format!("{{ id = 'a{number}' }},"));
        format!("arm = [{}]", String::from_iter(arms))
    }

    #[test]
    fn arms_cannot_multiply_a_plan_without_end() {
        assert_eq!(with_keys(&arms(256)), Ok(256));
        let error = with_keys(&arms(257)).unwrap_err();
        assert!(error.starts_with("plan.toml:14:6: the plan has over 256 scenarios"), "{error}");
    }

    #[test]
    fn a_claim_is_not_copied_for_each_mention() {
        let text = PLAN.replace(r#"["C1"]"#, r#"["C1", "C1"]"#);
        let error = exercise(text.as_bytes(), "plan.toml").err().unwrap().to_string();
        assert!(error.starts_with("plan.toml:16:13: a claim is named twice"), "{error}");
    }

    #[test]
    fn the_regular_expressions_of_all_arms_share_one_allowance() {
        let large = r"oracle = [{ kind = 'log', forbid = '\w{100}' }]";
        assert_eq!(with_keys(large), Ok(1));
        let error = with_keys(&format!("{large}\n{}", arms(256))).unwrap_err();
        assert!(error.contains(":18:") && error.contains("take over 64 MiB"), "{error}");
    }
}
