//! Keeps a plan's secrets out of all that is printed or reported.
//!
//! A program can repeat its arguments in any line, and a report can quote any line. So they are hidden
//! on the way out, after the verdicts: an oracle may be looking for just that line.

use std::collections::BTreeSet;

pub use landfall_drivers::secrets::hide;
use landfall_protocol::secrets;
use toml::{Table, Value};

/// From here on, [`hide`] hides the secrets of this plan.
pub fn learn(plan: &str) {
    let mut found = BTreeSet::new();
    gather(&plan.parse::<Table>().unwrap_or_default().into(), false, &mut found);
    landfall_drivers::secrets::learn(found);
}

/// The same for a password that the plan does not hold.
pub fn learn_password(password: &str) {
    landfall_drivers::secrets::learn([("password".into(), password.into())].into());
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
        learn(PLAN);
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
            assert_eq!(hide(text), shown);
        }
        let harmless = "With --auth enabled, 4 swordfish lost key=k1 at pg://h when sunny1";
        assert_eq!(hide(harmless), harmless);
    }
}
