//! Small pieces of wording that the terminal and the reports share.

use std::{collections::BTreeMap, fmt::Display, time::Duration};

pub use landfall_drivers::secrets::cut;
use landfall_protocol::Nanos;
use serde_json::Value;

use super::secrets;

pub fn seconds(time: Nanos) -> String {
    format!("{:.1} s", time as f64 / 1e9)
}

pub fn precise(time: Nanos) -> String {
    format!("{:.4} s", time as f64 / 1e9)
}

pub fn milliseconds(time: Nanos) -> String {
    format!("{:.2} ms", time as f64 / 1e6)
}

/// Such as `12.5 runs a minute; at most 3m 10s left`.
pub fn pace(count: usize, things: &str, seconds: f64, left: Duration) -> String {
    let left = humantime::format_duration(Duration::from_secs(left.as_secs()));
    format!("{:.1} {things} a minute; at most {left} left", count as f64 * 60.0 / seconds)
}

pub fn joined(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    joined(items, ", ")
}

/// Such as `10.77.0.1: 12, 10.77.0.2: 7`.
pub fn breakdown(counts: &BTreeMap<String, u64>) -> String {
    list(counts.iter().map(|(name, count)| format!("{name}: {count}")))
}

/// Keeps a node's output from sending commands to the terminal, and from showing the plan's secrets.
pub fn printable(text: &str) -> String {
    secrets::hide(text)
        .replace(|symbol: char| symbol.is_control() && !matches!(symbol, '\n' | '\t'), "\u{fffd}")
}

/// Rows with their columns lined up.
pub fn columns<const N: usize>(rows: &[[String; N]]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}"));
        joined(cells, "  ").trim_end().to_owned()
    };
    joined(rows.iter().map(line), "\n")
}

/// One word for a POSIX shell.
pub fn shell_word(word: &str) -> String {
    let plain = |symbol: char| symbol.is_ascii_alphanumeric() || "-_./".contains(symbol);
    let is_plain = !word.is_empty() && word.chars().all(plain);
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// A value of any size, as part of a sentence.
pub fn brief(value: &Value) -> String {
    cut(value, 200)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_from_elsewhere_stays_text() {
        assert_eq!(printable("a\x1b[2Jb\n"), "a\u{fffd}[2Jb\n");
        assert_eq!(shell_word("a/b.toml"), "a/b.toml");
        assert_eq!(shell_word("it's $(x)"), r"'it'\''s $(x)'");
    }
}
