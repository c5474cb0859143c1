//! `scenarios_from`: a plan that is another one's claims and scenarios on a cluster of its own.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::Deserialize;
use toml::Table;

use super::Plan;
use crate::syntax::Spanned;

const INCLUDED: [&str; 3] = ["claim", "hypothesis", "scenario"];

#[derive(Deserialize)]
struct Raw {
    scenarios_from: Option<Spanned<PathBuf>>,
}

/// The plan that this one takes its scenarios from.
pub fn included(text: &str) -> Option<Spanned<PathBuf>> {
    toml::from_str::<Raw>(text).ok()?.scenarios_from
}

/// The plan's text with the other's tables at its end, so that a session's copy stands alone.
pub fn resolve(
    mut text: String,
    name: &Spanned<PathBuf>,
    path: &Path,
    other_text: &str,
    other: &Path,
) -> Result<String> {
    let refuse = |cause: &str, help: &str| name.error(cause, help).locate(path, &text);
    if included(other_text).is_some() {
        bail!(refuse("that plan has `scenarios_from` too", "name the one that has the scenarios"));
    }
    // By itself first, so that its mistakes are shown at its own lines.
    Plan::of_text(other_text, other, other.parent().unwrap_or(other))?;
    let mut tables: Table = other_text.parse()?;
    tables.retain(|key, _| INCLUDED.contains(&key));
    if text.parse::<Table>()?.keys().any(|key| INCLUDED.contains(&key.as_str())) {
        bail!(refuse("this plan has claims or scenarios of its own", "move them to that plan"));
    }
    let line = text[..name.span().start].rfind('\n').map_or(0, |end| end + 1);
    let commented = text[line..name.span().end].replace('\n', "\n# ");
    text.replace_range(line..name.span().end, &format!("# {commented}"));
    Ok(format!("{text}\n{}", toml::to_string(&tables)?))
}
