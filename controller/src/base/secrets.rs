//! Keeps a plan's secrets out of all that is printed or reported.
//!
//! A program can repeat its arguments in any line, and a report can quote any line. So they are hidden
//! on the way out, after the verdicts: an oracle may be looking for just that line.

use std::{borrow::Cow, collections::BTreeSet, sync::LazyLock};

use landfall_protocol::secrets::{self, HIDDEN};
use parking_lot::RwLock;
use regex::{Regex, RegexBuilder};
use toml::{Table, Value};

/// A value that is cut short, or has a placeholder, is known by so many of its first characters.
const DISTINCTIVE_START: usize = 3;
/// Unlike `--key-file` or `--auth-mode`, such a name is that of the secret itself.
static NAMES_THE_SECRET: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)(pass(word|wd|phrase)?|secret|token|key|auth|credentials?)$")
        .expect("it is valid")
});
static KNOWN: RwLock<Secrets> = RwLock::new(Secrets(Vec::new()));

/// Each pattern's one group is what stands before the secret.
struct Secrets(Vec<Regex>);

/// From here on, [`hide`] hides the secrets of this plan.
pub fn learn(plan: &str) {
    KNOWN.write().0.extend(Secrets::of(plan).0);
}

/// The same for a password that the plan does not hold.
pub fn learn_password(password: &str) {
    let (found, mut known) =
        (Secrets::of_values([("password".into(), password.into())].into()), KNOWN.write());
    let is_new = |new: &Regex| known.0.iter().all(|old| old.as_str() != new.as_str());
    let new = Vec::from_iter(found.0.into_iter().filter(is_new));
    known.0.extend(new);
}

pub fn hide(text: &str) -> Cow<'_, str> {
    KNOWN.read().hide(text)
}

impl Secrets {
    fn of(plan: &str) -> Self {
        let mut found = BTreeSet::new();
        gather(&plan.parse::<Table>().unwrap_or_default().into(), false, &mut found);
        Self::of_values(found)
    }

    fn of_values(found: BTreeSet<(String, String)>) -> Self {
        let mut found = Vec::from_iter(found);
        // One secret can be a part of another.
        found.sort_by_key(|(_, value)| usize::MAX - value.len());
        let patterns =
            found.iter().flat_map(|(name, value)| [after_name(name, value), alone(name, value)]);
        let compile = |pattern: String| RegexBuilder::new(&pattern).size_limit(usize::MAX).build();
        Self(patterns.flatten().map(|pattern| compile(pattern).expect("it was escaped")).collect())
    }

    fn hide<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.0.iter().fold(text.into(), |text, pattern| match pattern.is_match(&text) {
            true => pattern.replace_all(&text, format!("${{1}}{HIDDEN}")).into_owned().into(),
            false => text,
        })
    }
}

/// Goes by shape, so that it covers any key: a list of strings may be a command line. `is_setting` says
/// that the value is handed to a program, and is not prose.
fn gather(value: &Value, is_setting: bool, found: &mut BTreeSet<(String, String)>) {
    let named = |text: &str, it: secrets::Secret| (it.name.to_owned(), text[it.value].to_owned());
    match value {
        Value::String(text) if is_setting => {
            found.extend(secrets::in_text(text).into_iter().map(|it| named(text, it)));
        }
        Value::Array(items) => {
            let words = Vec::from_iter(items.iter().filter_map(Value::as_str).map(String::from));
            for (position, word) in words.iter().enumerate() {
                let secrets = secrets::in_argument(&words, position);
                found.extend(secrets.into_iter().map(|it| named(word, it)));
            }
            items.iter().for_each(|item| gather(item, item.is_str(), found));
        }
        Value::Table(table) => {
            for (name, value) in table {
                let secret = value.as_str().filter(|_| is_setting && secrets::is_secret(name));
                found.extend(secret.map(|secret| (name.clone(), secret.into())));
                gather(
                    value,
                    is_setting || ["env", "options", "files"].contains(&name.as_str()),
                    found,
                );
            }
        }
        _ => {}
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    const PLAN: &str = r#"
        title = "With --auth enabled"
        cluster.start = ["db", "--requirepass", "swordfish", "--keys=4", "--token=pw-{seed}", "pg://me:s3cr<t@h"]
        cluster.env = { API_KEY = 'a "b"_9\', MOOD = "sunny1" }
        scenario = [{ command.run = ["sh", "-c", "A=1 t --password=hunter2 --port 1"] }]"#;

    #[test]
    fn secrets_are_hidden_however_they_are_quoted_and_nothing_else_is() {
        let secrets = Secrets::of(PLAN);
        for (text, shown) in [
            ("+ t --password=hunter2 --port 1", "+ t --password=*** --port 1"),
            (
                "wrong password hunter2; cut: --password=hunt",
                "wrong password ***; cut: --password=***",
            ),
            (
                r#"["--requirepass", "swordfish", "--token=pw-7"]"#,
                r#"["--requirepass", "***", "--token=***"]"#,
            ),
            (r"pg://me:s3cr&lt;t@h or s3cr\<t", "pg://***@h or ***"),
            (r#"{"said": "a \"b\"_9\\", "keys": 4}"#, r#"{"said": "***", "keys": 4}"#),
        ] {
            assert_eq!(secrets.hide(text), shown);
        }
        let harmless = "With --auth enabled, 4 swordfish lost key=k1 at pg://h when sunny1";
        assert_eq!(secrets.hide(harmless), harmless);
    }
}
