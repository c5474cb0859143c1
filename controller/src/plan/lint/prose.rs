//! Rules for what a plan says around its scenarios.

use std::{collections::BTreeSet, sync::LazyLock};

use regex::Regex;

use super::{
    Findings, Rule,
    outline::{Outline, Part, words},
};
use crate::{
    base::{is_a_reason, text::list},
    plan::{
        Plan,
        markdown::{HOW_TO_FENCE, Role},
    },
};

const SECTIONS: [(&str, &str); 16] = [
    ("0", "Architecture"),
    ("1", "Scope"),
    ("1b", "Claims"),
    ("1c", "Missing claims"),
    ("2", "Model of the system"),
    ("3", "Existing tests"),
    ("4", "Hypotheses"),
    ("5", "Coverage"),
    ("6", "Techniques"),
    ("6b", "Environment"),
    ("7", "Scenarios"),
    ("7b", "Adequacy"),
    ("7c", "Residual uncertainty"),
    ("7d", "Confidence"),
    ("8", "Not covered"),
    ("9", "Open questions"),
];
const PROJECT_WIDE_ONLY: [&str; 2] = ["3", "5"];
const LONGEST_ARCHITECTURE: usize = 30;
const FAILURE_MODES: [&str; 8] = [
    "Correctness",
    "Durability",
    "Liveness",
    "Partial failure",
    "Idempotency/replay",
    "Upgrade/rollback",
    "Configuration",
    "Performance/fairness",
];
const PITFALLS: [&str; 16] = [
    "Lost update",
    "Stale read",
    "Replica divergence",
    "Linearizability under skew",
    "Lost ack",
    "Membership race",
    "Crash-recovery divergence",
    "Live schema migration",
    "Id collision",
    "Change-feed loss or duplication",
    "Cross-shard non-atomicity",
    "Clock-bound safety",
    "Auth or quota divergence",
    "Lease expiry",
    "Idempotency bypass",
    "Outbox head-of-line blocking",
];
const TECHNIQUES: [&str; 8] = [
    "jepsen-and-elle",
    "deterministic-simulation",
    "chaos-and-fault-injection",
    "fuzzing",
    "formal-methods-tla",
    "property-and-metamorphic",
    "performance-and-benchmarking",
    "crash-recovery-and-upgrade",
];

/// Text in backticks is matched too, so that a plan can quote such a word from the source.
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"`[^`]*`|\b(TODO|TBD|FIXME)\b").unwrap());
static ABSOLUTE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)\b(proves|guarantee[sd]|fully)\b").unwrap());
static PLAN_TABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^\s*\[\[?(cluster|claim|hypothesis|scenario)[\].]").unwrap());

pub fn placeholders(text: &str, outline: Option<&Outline>, findings: &mut Findings) {
    // A skeleton is meant to have gaps.
    let examples =
        outline.iter().flat_map(|it| &it.blocks).filter(|block| block.role != Role::Plan);
    let exempt = BTreeSet::from_iter(examples.flat_map(|block| block.lines.clone()));
    for (line, text) in (1..).zip(text.lines()).filter(|(line, _)| !exempt.contains(line)) {
        if let Some(word) = PLACEHOLDER.captures_iter(text).find_map(|found| found.get(1)) {
            let help = "fill it in, or put the word in backticks if it is a quotation";
            findings.add(line, Rule::Placeholder, format!("{} is left", word.as_str()), help);
        }
    }
}

/// What a reader may take for the plan, though the plan can be read without it.
pub fn fences(outline: &Outline, findings: &mut Findings) {
    for block in &outline.blocks {
        let (message, help) = match block.role {
            Role::Plan if block.text.lines().any(|line| line.starts_with("```")) => {
                ("this block is not closed", "end it with ```")
            }
            Role::Other if PLAN_TABLE.is_match(&block.text) => {
                ("this block does not run", HOW_TO_FENCE)
            }
            _ => continue,
        };
        findings.add(block.lines.start, Rule::Fence, message, help);
    }
}

pub fn check(outline: &Outline, plan: Option<&Plan>, findings: &mut Findings) {
    let is_project_wide = header(&outline.header(), findings);
    let mut last = 1;
    for (number, title) in SECTIONS {
        if let Some(line) = outline.repetition(number) {
            findings.add(line, Rule::Section, format!("§{number} comes twice"), "join the two");
        }
        match outline.section(number) {
            None if PROJECT_WIDE_ONLY.contains(&number) && is_project_wide != Some(true) => {}
            None => {
                let help = format!("add the heading \"## {number}. {title}\"");
                findings.add(last, Rule::Section, format!("§{number} is missing"), help);
            }
            Some(part) => {
                last = part.lines.end - 1;
                if part.is_empty() {
                    let help = "fill it in, or say why there is nothing";
                    findings.add(part.line(), Rule::Section, format!("§{number} is empty"), help);
                }
            }
        }
    }
    // Its heading and the blank lines around its text do not count.
    if let Some(part) = outline.section("0").filter(|it| it.lines.len() > LONGEST_ARCHITECTURE + 3)
    {
        let message = format!("§0 is over {LONGEST_ARCHITECTURE} lines");
        findings.add(part.line(), Rule::Section, message, "move the details to §2");
    }
    if let Some(part) = outline.section("4") {
        failure_modes(&part, plan, findings);
        pitfalls(&part, plan, findings);
    }
    if let Some((part, is_project_wide)) = outline.section("6").zip(is_project_wide) {
        techniques(&part, is_project_wide, findings);
    }
    for passage in outline.section("7d").iter().flat_map(Part::passages) {
        if let Some(word) = ABSOLUTE.find(&passage.text) {
            let message = format!("\"{}\" says more than a test can show", word.as_str());
            findings.add(passage.line, Rule::Confidence, message, "say what may be believed");
        }
    }
}

/// Whether the plan is project-wide, if it says.
fn header(part: &Part, findings: &mut Findings) -> Option<bool> {
    let mut choice = |label: &str, choices: &[&'static str]| {
        let Some((line, value)) = part.field(label) else {
            let help = format!("add \"- **{label}:** ...\" before the first section");
            findings.add(1, Rule::Header, format!("the header has no {label}"), help);
            return None;
        };
        let chosen = choices.iter().find(|choice| value.to_lowercase().starts_with(*choice));
        if chosen.is_none() && !choices.is_empty() {
            let help = format!("use one of {}", list(choices));
            findings.add(line, Rule::Header, format!("{label} cannot be {value:?}"), help);
        }
        chosen.copied()
    };
    for label in ["Date", "System", "Change", "Author"] {
        choice(label, &[]);
    }
    choice("Status", &["draft", "reviewed", "executed"]);
    choice("Mode", &["change-scoped", "project-wide"]).map(|mode| mode == "project-wide")
}

/// Any word will do while the plan cannot be read.
fn is_hypothesis(word: &str, plan: Option<&Plan>) -> bool {
    plan.is_none_or(|plan| plan.hypotheses.iter().any(|hypothesis| hypothesis.id == word))
}

/// The line of a row whose value is no answer, or of the section if the row is missing.
fn unanswered(part: &Part, label: &str, is_answer: impl Fn(&str) -> bool) -> Option<usize> {
    let (line, value) = part.label(label).unwrap_or((part.line(), ""));
    (!is_answer(value)).then_some(line)
}

fn failure_modes(part: &Part, plan: Option<&Plan>, findings: &mut Findings) {
    let is_answered = |value: &str| match value.strip_prefix("N/A") {
        Some(reason) => is_a_reason(reason),
        None => words(value).any(|word| is_hypothesis(word, plan)),
    };
    for mode in FAILURE_MODES {
        if let Some(line) = unanswered(part, mode, is_answered) {
            let message = format!("the failure mode {mode} has no hypothesis");
            let help = "give it a row with their ids, or with \"N/A:\" and a reason";
            findings.add(line, Rule::FailureMode, message, help);
        }
    }
}

fn pitfalls(part: &Part, plan: Option<&Plan>, findings: &mut Findings) {
    let is_rated = |value: &str| {
        let (rating, reason) =
            value.split_once(|it: char| !it.is_alphabetic()).unwrap_or((value, ""));
        match rating.to_lowercase().as_str() {
            "yes" | "maybe" => {
                reason.contains('§') || words(reason).any(|it| is_hypothesis(it, plan))
            }
            other => other == "no" && is_a_reason(reason),
        }
    };
    for pitfall in PITFALLS {
        if let Some(line) = unanswered(part, pitfall, is_rated) {
            let help = "give it a row: yes or maybe, with a hypothesis or §8; or no, with a reason";
            let message = format!("the pitfall {pitfall} is not answered");
            findings.add(line, Rule::Pitfall, message, help);
        }
    }
}

fn techniques(part: &Part, is_project_wide: bool, findings: &mut Findings) {
    let (fewest, most) = if is_project_wide { (5, 7) } else { (2, 4) };
    let count = TECHNIQUES.iter().filter(|name| part.field(name).is_some()).count();
    if !(fewest..=most).contains(&count) {
        let message = format!("this mode takes {fewest} to {most} techniques, and §6 has {count}");
        let help = format!("begin a row with the name of each, from {}", list(TECHNIQUES));
        findings.add(part.line(), Rule::Technique, message, help);
    }
}
