//! The secrets that this process knows of, and texts without them.
//!
//! They are kept here, since a driver is the first to quote what a node has said.

use std::{borrow::Cow, collections::BTreeSet, fmt::Display, sync::LazyLock};

use landfall_protocol::secrets::{self, HIDDEN};
use parking_lot::RwLock;
use regex::{Regex, RegexBuilder};

/// A value that is cut short, or has a placeholder, is known by so many of its first characters.
const DISTINCTIVE_START: usize = 3;
/// Unlike `--key-file` or `--auth-mode`, such a name is that of the secret itself.
static NAMES_THE_SECRET: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)(pass(word|wd|phrase)?|secret|token|key|auth|credentials?)$")
        .expect("it is valid")
});
/// Each pattern's one group is what stands before the secret.
static KNOWN: RwLock<Vec<Regex>> = RwLock::new(Vec::new());

/// From here on, these are hidden. Each is the name of an option, a variable or a URL's scheme, and
/// its value.
pub fn learn(found: BTreeSet<(String, String)>) {
    let mut found = Vec::from_iter(found);
    // One secret can be a part of another.
    found.sort_by_key(|(_, value)| usize::MAX - value.len());
    let patterns =
        found.iter().flat_map(|(name, value)| [after_name(name, value), alone(name, value)]);
    let mut known = KNOWN.write();
    for pattern in patterns.flatten() {
        if known.iter().all(|old| old.as_str() != pattern) {
            let compiled = RegexBuilder::new(&pattern).size_limit(usize::MAX).build();
            known.push(compiled.expect("it was escaped"));
        }
    }
}

/// The text without the secrets that have been learnt.
pub fn hide(text: &str) -> Cow<'_, str> {
    KNOWN.read().iter().fold(text.into(), |text, pattern| match pattern.is_match(&text) {
        true => pattern.replace_all(&text, format!("${{1}}{HIDDEN}")).into_owned().into(),
        false => text,
    })
}

/// At most so many of its characters. It is hidden first, as a part of a secret is not recognised.
pub fn cut(text: impl Display, most: usize) -> String {
    hide(&text.to_string()).chars().take(most).collect()
}

fn after_name(name: &str, value: &str) -> Option<String> {
    let start =
        String::from_iter(value.chars().take(DISTINCTIVE_START).take_while(|it| *it != '{'));
    let gap = if name.starts_with('-') { r#"(?:[\s\\"',=]|&quot;)+?"# } else { r#"\\?=[\\"']*?"# };
    let [lead, whole, told] = [name, value, &start].map(spelled);
    (!start.is_empty()).then(|| match is_scheme(name) {
        true => format!(r"({lead}\\?://){whole}"),
        false => format!(r#"({lead}{gap})(?:{whole}|{told})[^\s\\"'<|]*"#),
    })
}

/// A plain word, a number or a path stays where it stands alone, since there it may mean something else.
fn alone(name: &str, value: &str) -> Option<String> {
    let value = match is_scheme(name) {
        true => value.split_once(':')?.1,
        false => NAMES_THE_SECRET.is_match(name).then_some(value)?,
    };
    let is_plain =
        value.len() < 16 && value.chars().all(|it| it.is_ascii_lowercase() || "-_./".contains(it));
    let is_distinctive = value.len() >= 6 && value.contains(char::is_alphabetic) && !is_plain;
    (is_distinctive && !value.starts_with(['/', '.', '{'])).then(|| format!("(){}", spelled(value)))
}

fn is_scheme(name: &str) -> bool {
    !secrets::is_secret(name)
}

/// A pattern for the text as it is, and as JSON, Markdown or HTML has it.
fn spelled(text: &str) -> String {
    let spell = |symbol: char| match symbol {
        _ if symbol.is_alphanumeric() => symbol.to_string(),
        // In pairs if it can, so that no half of an escape is left.
        '\\' => r"(?:(?:\\\\)+|\\)".into(),
        '\n' => r"(?:\s|\\+n)".into(),
        _ => format!(r"(?:\\*{}|&#?[a-z0-9]+;)", regex::escape(&symbol.to_string())),
    };
    text.chars().map(spell).collect()
}
