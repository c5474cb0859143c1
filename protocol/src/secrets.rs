//! Finds and hides what looks like a secret in a command line.

use std::ops::Range;

/// What stands in a secret's place.
pub const HIDDEN: &str = "***";
const SECRET_WORDS: [&str; 6] = ["pass", "secret", "token", "key", "auth", "credential"];
const QUOTES: [char; 2] = ['"', '\''];

/// The value of an option or an assignment, or the user and password of a URL.
pub struct Secret<'a> {
    /// The option, the variable, or the URL's scheme.
    pub name: &'a str,
    /// The value's place in the text.
    pub value: Range<usize>,
}

/// Whether an option or a variable of this name may hold a secret.
pub fn is_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

/// The secrets in a text that quotes commands, such as a script or a line of a plan.
pub fn in_text(text: &str) -> Vec<Secret<'_>> {
    let (mut found, mut at) = (Vec::new(), 0);
    while let Some(start) = text[at..].find(is_in_name).map(|offset| at + offset) {
        at = end_of(text, start, |symbol| !is_in_name(symbol));
        let name = &text[start..at];
        if let Some(value) = value_after(text, start..at).filter(|value| !value.is_empty()) {
            at = value.end;
            found.push(Secret { name, value });
        }
    }
    found
}

/// The secrets in one of a program's arguments, where a value can hold spaces without quotes.
pub fn in_argument(arguments: &[String], position: usize) -> Vec<Secret<'_>> {
    let is_name = |name: &&str| name.chars().all(is_in_name) && is_secret(name);
    let (argument, before) = (&arguments[position], arguments[..position].last());
    let option =
        before.map(String::as_str).filter(|it| it.starts_with('-') && !argument.starts_with("--"));
    let variable = argument.split_once('=').map(|(name, _)| name);
    match (option.filter(is_name), variable.filter(is_name)) {
        (Some(name), _) => vec![Secret { name, value: 0..argument.len() }],
        (_, Some(name)) => vec![Secret { name, value: name.len() + 1..argument.len() }],
        _ => in_text(argument),
    }
}

/// The text without its secrets.
pub fn hide_in_text(text: &str) -> String {
    hide(text, &in_text(text))
}

/// The arguments without their secrets.
pub fn hide_in_arguments(arguments: &[String]) -> Vec<String> {
    (0..arguments.len()).map(|at| hide(&arguments[at], &in_argument(arguments, at))).collect()
}

fn hide(text: &str, secrets: &[Secret]) -> String {
    let mut shown = text.to_owned();
    secrets.iter().rev().for_each(|secret| shown.replace_range(secret.value.clone(), HIDDEN));
    shown
}

fn value_after(text: &str, name: Range<usize>) -> Option<Range<usize>> {
    if text[name.end..].starts_with("://") {
        let start = name.end + "://".len();
        let end = end_of(text, start, |symbol| symbol.is_whitespace() || symbol == '"');
        return Some(start..start + text[start..end].rfind('@')?);
    }
    let start = end_of(text, name.end, |symbol| !" \t=,\\\"'".contains(symbol));
    let (before, gap) = (&text[..name.start], &text[name.end..start]);
    let is_assigned = gap.starts_with('=') || (gap.contains('=') && gap.ends_with(QUOTES));
    let is_option =
        text[name.clone()].starts_with('-') && !gap.is_empty() && !text[start..].starts_with("--");
    // The quote is before the value, or before the whole assignment.
    let quote =
        if gap == "=" { before } else { gap }.chars().last().filter(|it| QUOTES.contains(it));
    let is_end =
        |symbol: char| quote.map_or(symbol.is_whitespace() || symbol == '"', |it| symbol == it);
    (is_secret(&text[name]) && (is_assigned || is_option))
        .then(|| start..end_of(text, start, is_end))
}

fn is_in_name(symbol: char) -> bool {
    symbol.is_ascii_alphanumeric() || "-_.".contains(symbol)
}

fn end_of(text: &str, start: usize, is_end: impl Fn(char) -> bool) -> usize {
    text[start..].find(is_end).map_or(text.len(), |offset| start + offset)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_that_look_secret_are_hidden_in_arguments() {
        let words =
            "--port|1|--requirepass|a=b c|--Token=c d|--auth|--db=pg://me:d@host/x|a=1 pass=é b";
        let arguments = Vec::from_iter(words.split('|').map(String::from));
        let shown =
            "--port|1|--requirepass|***|--Token=***|--auth|--db=pg://***@host/x|a=1 pass=*** b";
        assert_eq!(hide_in_arguments(&arguments).join("|"), shown);
    }

    #[test]
    fn and_in_scripts_and_lines_of_plans() {
        for shown in [
            "A=1 db --password *** --port 1",
            "db --password='***' -Dssl.key=*** pg://host/db?user=me&password=***",
            r#"run = ["db", "--password", "***", "--token=***", "--auth", "--port"]"#,
            r#"env = { PGPASSWORD = "***", A = "b" }"#,
            "workload.keys = 0 # the key is missing",
        ] {
            assert_eq!(hide_in_text(&shown.replace(HIDDEN, "hunter2")), shown);
        }
        assert_eq!(hide_in_text("'--token=a b' --pass 'c d' e"), "'--token=***' --pass '***' e");
    }
}
