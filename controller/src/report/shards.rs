//! What a merged report says of its shards, and how it links to their folders.

use std::os::unix::ffi::OsStrExt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::page::Page;
use crate::{
    base::text::{columns, joined},
    judge::{JudgedShard, Shard},
};

const HEADER: [&str; 6] = ["shard", "state", "folder", "seed", "points", "covered"];
const NOT_IN_A_LINK: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub fn section(page: &mut Page, shards: &[JudgedShard]) {
    page.heading(2, "Shards");
    page.table(HEADER, shards.iter().map(row));
    page.paragraph("A scenario such as 2:P7 is P7 in the folder of shard 2.");
    let reports = Vec::from_iter(shards.iter().filter_map(|judged| {
        Some((format!("report of {}", judged.shard), findings_of(judged)? + "report.html"))
    }));
    page.links(reports.iter().map(|(label, to)| (label.as_str(), to.clone())));
}

/// For the terminal.
pub fn summary(shards: &[JudgedShard]) -> Option<String> {
    let rows = [HEADER.map(str::to_uppercase)].into_iter().chain(shards.iter().map(row));
    (!shards.is_empty()).then(|| columns(&Vec::from_iter(rows)))
}

/// What has to stand before the links of this scenario. That is nothing, unless it is a shard's.
pub fn home_of(id: &str, shards: &[JudgedShard]) -> String {
    let own = shards.iter().find(|it| it.shard.qualify(Shard::unqualified(id)) == id);
    own.and_then(findings_of).unwrap_or_default()
}

fn findings_of(judged: &JudgedShard) -> Option<String> {
    let way = judged.way.as_ref()?.as_os_str().as_bytes();
    Some(format!("../{}/findings/", percent_encode(way, NOT_IN_A_LINK)))
}

fn row(
    JudgedShard { shard, state, folder, seed, found, covered, .. }: &JudgedShard,
) -> [String; 6] {
    [
        shard.to_string(),
        state.to_string(),
        joined(folder.iter().map(|it| it.display()), ""),
        joined(seed, ""),
        joined(found, ""),
        joined(covered, ""),
    ]
}
