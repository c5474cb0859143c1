use std::fs;

use proptest::prelude::*;

use super::{Rule::*, *};
use crate::store::lint_plan;

const COMPLETE: &str = include_str!("../../../../docs/testing-plans/etcd.md");
const TEMPLATE: &str =
    include_str!("../../../../skills/designing-distributed-system-tests/assets/plan-template.md");

fn findings(text: &str) -> Vec<Finding> {
    of_text(text, Path::new("plan.md"), Path::new("/")).unwrap()
}

fn changed(text: &str, from: &str, to: &str) -> String {
    assert!(text.contains(from), "{from}");
    text.replacen(from, to, 1)
}

/// That the text has just these findings, each on a line that holds its text.
#[track_caller]
fn assert_finds(text: &str, wanted: &[(Rule, &str)]) {
    let found = findings(text);
    let is_there = |(finding, (rule, place)): (&Finding, &(Rule, &str))| {
        finding.rule == *rule && text.lines().nth(finding.line - 1).unwrap().contains(place)
    };
    assert!(found.len() == wanted.len() && found.iter().zip(wanted).all(is_there), "{found:#?}");
}

#[test]
fn each_gap_is_one_finding_at_its_line() {
    for (from, to, rule, place) in [
        ("- **Author:**", "- **Writer:**", Header, "# Test plan"),
        ("project-wide\n", "everything\n", Header, "everything"),
        ("## 5. Coverage", "## Coverage", Section, ""),
        ("## 9. Open questions", "## 9. Open questions\n# Notes", Section, "## 9."),
        (
            "## 0. Architecture\n",
            &format!("## 0. Architecture\n{}", "more\n".repeat(30)),
            Section,
            "## 0.",
        ),
        ("subsystem = \"log\"", "subsystem = \"TBD\"", Placeholder, "TBD"),
        ("source = \"Guarantees, Durability\"\n", "", Claim, "\"C2\""),
        ("confidence = \"high\"\n", "", Claim, "\"C1\""),
        ("subsystem = \"elections\"", "subsystem = \" \"", Claim, "\"H4\""),
        ("waived = \"C7 is waived.\"\n", "", Coverage, "\"H9\""),
        ("id = \"C3\"\n", "id = \"C3\"\nwaived = \"No time.\"\n", Coverage, "\"C3\""),
        ("waived = \"C7 is waived.\"", "waived = \"N/A\"", Invalid, "waived"),
        ("closes = [\"H4\"]", "closes = [\"H4\", \"H2\"]", Coverage, "\"S6\""),
        ("| Durability | H2 |", "| Durability | Maybe |", FailureMode, "Maybe"),
        ("| Durability | H2 |", "| Durability | H2, H22 |", Reference, "H22"),
        ("| Stale read | yes | H1 |", "| Stale read | yes | |", Pitfall, "Stale read"),
        ("| C3 | Elections do not settle |", "| | Elections do not settle |", Reference, "## 7b."),
        ("## 7b. ", "### S11. A wish\n## 7b. ", Reference, "S11"),
        ("## 9. ", "## 8. Again\n## 9. ", Section, "Again"),
        ("**Technique:** jepsen-and-elle", "**Technique:** fuzzing", Technique, "fuzzing"),
        ("N/A: Debian has one version to run.", "N/A", FailureMode, "Upgrade/rollback"),
        ("| no | There is no schema. |", "| no | |", Pitfall, "Live schema"),
        ("| Stale read | yes | H1 |\n", "", Pitfall, "## 4."),
        ("### S6. ", "### ", Scenario, "\"S6\""),
        ("- **Technique:** jepsen-and-elle", "- **Technique:**", Scenario, "### S1."),
        ("### S3. ", "### S3.\n- **Target test file:** a_test.go\n\n", Scenario, "### S3."),
        ("checkers = [\"no-lost-ack\"]\n", "", Checker, "\"S3\""),
        ("\"40s\", seeds = 3 }", "\"40s\" }", Budget, "\"S3\""),
        ("budget.release = { duration = \"30m\", seeds = 8 }\n", "", Budget, "\"S1\""),
        ("\"7s\", seeds = 2", "\"7s\"", Budget, "\"S8\""),
        ("service_returns_after", "each_shard_returns_after", Surfaces, "\"S6\""),
        ("a reader may believe", "this proves", Confidence, "this proves"),
        ("## 8. Not covered\n", "## 8. Not covered\n```toml\n[cluster]\n```\n", Fence, "```toml"),
        (
            "## 8. Not covered\n",
            "## 8. Not covered\n> ```toml landfall\n> x = 1\n> ```\n",
            Invalid,
            "> x = 1",
        ),
        (
            "## 8. Not covered\n",
            "## 8. Not covered\n<!--\n```toml landfall\nsettled.W8 = 'Just so.'\n```\n-->\n",
            Invalid,
            "```toml",
        ),
    ] {
        println!("{from} -> {to}");
        assert_finds(&changed(COMPLETE, from, to), &[(rule, place)]);
    }
}

#[test]
fn swapped_headings_and_an_open_fence_are_named() {
    let swapped = changed(&changed(COMPLETE, "### S5. ", "### S3, "), "### S3. ", "### S5. ");
    assert_finds(&swapped, &[(Reference, "\"S3\""), (Reference, "\"S5\"")]);
    let open = findings(&changed(COMPLETE, "\"3.4.23\"\n```", "\"3.4.23\""));
    assert!(
        open.iter().any(|it| it.line == 10 && it.message == "this block is not closed"),
        "{open:?}"
    );
}

#[test]
fn a_numbered_heading_within_a_section_or_a_product_named_like_an_id_is_no_finding() {
    let text = changed(COMPLETE, "## 8. Not covered\n", "## 8. Not covered\n### 1. Watches\n");
    assert_finds(&changed(&text, "There is no schema.", "There is none, unlike in S33."), &[]);
}

#[test]
fn a_control_covers_no_claim() {
    let text = changed(
        COMPLETE,
        "closes = [\"H4\"]",
        "closes = [\"H4\"]\nexpect.verdict = \"PASS-smoke\"",
    );
    assert_finds(&text, &[(Coverage, "\"C3\""), (Coverage, "\"H4\"")]);
}

#[test]
fn only_serious_scenarios_need_a_model_and_a_calm_one_says_so() {
    let serious =
        ["### S1.", "### S3.", "### S5.", "### S7.", "### S10."].map(|place| (Model, place));
    assert_finds(&changed(COMPLETE, "- **Reduction:**", "- **Shrinking:**"), &serious);

    let calm = changed(COMPLETE, "random = { gap = [\"3s\"", "# ");
    assert_finds(&calm, &[(Model, "### S3.")]);
    assert_finds(&changed(&calm, "### S3. ", "### S3.\n**Nemesis**: none, on purpose.\n\n"), &[]);
}

#[test]
fn a_waiver_quiets_its_own_rule_alone() {
    let text =
        changed(COMPLETE, "checkers = [\"no-lost-ack\"]\n", "waived.checker = \"Logs will do.\"\n");
    assert_finds(&text, &[]);
    let text = changed(&text, "\"40s\", seeds = 3 }", "\"10s\", seeds = 3 }");
    assert_finds(&text, &[(Budget, "\"S3\"")]);
    assert_finds(
        &changed(&text, "waived.checker", "waived.hardening = \"Seeds matter.\"\nwaived.checker"),
        &[],
    );
}

#[test]
fn a_boundary_needs_surfaces_their_fields_and_then_arms() {
    let text = changed(COMPLETE, "category = \"liveness\"", "category = \"boundary\"");
    let probe = "{ kind = \"probe\", op_type = \"read\", refused = \"denied\" }";
    let text =
        changed(&text, "{ kind = \"recovery\", within = \"10s\" }, { kind = \"exits\" }", probe);
    let mut wanted = vec![(Surfaces, "### S6."); 7];
    wanted.push((Surfaces, "\"S6\""));
    assert_finds(&text, &wanted);

    let fields = "Operations,Adversarial inputs,Positive controls,Negative controls,Async paths,Observability paths";
    let fields = String::from_iter(fields.split(',').map(|label| format!("**{label}:** some\n")));
    let three =
        format!("### S6.\n#### 7.M.S\n**Surfaces:** API (get, put), SDK and export\n{fields}\n");
    let text = changed(&text, "### S6. ", &three);
    assert_finds(&text, &[]);
    let text = changed(&text, "SDK and export", "SDK, admin and export");
    assert_finds(&text, &[(Surfaces, "\"S6\"")]);
    let arms =
        "id = \"S6\"\narm = [{ id = \"a\" }, { id = \"b\" }, { id = \"c\" }, { id = \"d\" }]";
    assert_finds(&changed(&text, "id = \"S6\"", arms), &[]);
}

#[test]
fn a_change_needs_fewer_sections_and_techniques() {
    let text = changed(COMPLETE, "project-wide\n", "change-scoped\n");
    let text = changed(&changed(&text, "## 3. ", "### "), "## 5. ", "### ");
    assert_finds(&text, &[(Technique, "## 6.")]);
}

#[test]
fn the_template_lacks_only_what_it_asks_for() {
    assert!(findings(TEMPLATE).iter().all(|finding| finding.rule == Placeholder));
    let filled = TEMPLATE
        .replace("TODO, change-scoped or project-wide", "change-scoped")
        .replace("| TODO | |", "| maybe | §8 |")
        .replace("TODO", "H1");
    assert_finds(&filled, &[]);
}

#[test]
fn the_same_plan_saved_otherwise_has_the_same_findings() {
    let text = changed(COMPLETE, "confidence = \"high\"\n", "");
    let folder = tempfile::tempdir().unwrap();
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [
        format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(),
        utf16,
        text.replace("```", "~~~").replace("\n- **", "\n* **").replace(":** ", "**: ").into_bytes(),
        text.replace("\n## 1b. ", "\n### §1b ").replace('\n', " \n").into_bytes(),
    ] {
        fs::write(folder.path().join("plan.MD"), bytes).unwrap();
        assert_eq!(lint_plan(&folder.path().join("plan.MD")).unwrap().1, findings(&text));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: prop::test_runner::RngSeed::Fixed(8),
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_lines_are_lost_findings_stay_within_the_file(from in 0..450usize, count in 1..80usize) {
        let lines = COMPLETE.lines().enumerate().filter(|(at, _)| !(from..from + count).contains(at));
        let text = String::from_iter(lines.map(|(_, line)| format!("{line}\n")));
        let range = 1..=text.lines().count();
        prop_assert!(findings(&text).iter().all(|finding| range.contains(&finding.line)));
    }
}
