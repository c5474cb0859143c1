//! That the prose and the blocks speak of the same things.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use regex::Regex;

use super::{
    Findings, Rule,
    blocks::Places,
    outline::{Outline, Part, words},
};
use crate::plan::Plan;

/// Those whose tables are made of ids. Elsewhere, S3 may be a product.
const WITH_IDS: [&str; 4] = ["4", "5", "6", "7b"];

static USUAL_ID: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^[CHS]\d{1,3}$").unwrap());

pub fn check(outline: &Outline, plan: &Plan, places: &Places, findings: &mut Findings) {
    let mut add = |line, message: String, help| findings.add(line, Rule::Reference, message, help);
    let is_unknown = |word: &&str| USUAL_ID.is_match(word) && !places.has(word);
    for passage in WITH_IDS.iter().filter_map(|it| outline.section(it)).flat_map(|it| it.passages())
    {
        // Only in a list of ids, for the same reason.
        let lists =
            passage.text.split(':').filter(|cell| words(cell).all(|it| USUAL_ID.is_match(it)));
        for id in lists.flat_map(words).filter(is_unknown) {
            add(passage.line, format!("there is no {id}"), "correct the id");
        }
    }
    let Some(scenarios) = outline.section("7") else { return };
    for (line, id) in outline.first_words(&scenarios).filter(|(_, id)| is_unknown(id)) {
        add(line, format!("no block has the scenario {id}"), "add it, or move this to §8");
    }
    let parts = places.scenarios.keys().filter_map(|id| Some((id, outline.scenario(id)?)));
    let parts = BTreeMap::from_iter(parts);
    for (id, line) in &places.scenarios {
        let is_over_it = |part: &Part| part.lines.contains(line);
        let is_misplaced = parts.get(id).is_some_and(|own| !is_over_it(own));
        if let Some((other, _)) = parts.iter().find(|(_, part)| is_misplaced && is_over_it(part)) {
            add(*line, format!("{id} is under the heading of {other}"), "move it under its own");
        }
    }
    if let Some(adequacy) = outline.section("7b").filter(|part| !part.is_empty()) {
        let named = BTreeSet::from_iter(adequacy.passages().iter().flat_map(|it| words(&it.text)));
        let argued = plan.claims.iter().filter(|claim| claim.waived.is_none());
        for id in argued.map(|claim| claim.id.as_str()).filter(|id| !named.contains(id)) {
            let help = "say how it could fail, and what would catch that";
            add(adequacy.line(), format!("§7b says nothing of {id}"), help);
        }
    }
}
