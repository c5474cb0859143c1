//! Placeholders such as `{name}` in a node's command line. Each argument is filled in by itself
//! and handed to the program as it is; no shell sees it.

use landfall_protocol::Refusal;

use crate::base::text::list;

/// Fills in each `{word}`, or returns the first word that `value` does not know.
///
/// Other braces, as in JSON or `${variable}`, stay as they are, and `{{word}}` gives `{word}`.
pub fn fill(template: &str, value: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let (mut filled, mut rest) = (String::new(), template);
    while let Some((before, after)) = rest.split_once('{') {
        filled += before;
        rest = if let Some((word, after)) = after.strip_prefix('{').and_then(|r| word_to(r, "}}")) {
            filled += &format!("{{{word}}}");
            after
        } else if let Some((word, after)) = word_to(after, "}").filter(|_| !before.ends_with('$')) {
            filled += &value(word).ok_or(word)?;
            after
        } else {
            filled.push('{');
            after
        };
    }
    Ok(filled + rest)
}

/// The word that `text` starts with, if `closer` follows it, and what comes after that.
fn word_to<'a>(text: &'a str, closer: &str) -> Option<(&'a str, &'a str)> {
    let rest = text.trim_start_matches(|it: char| it.is_ascii_alphanumeric() || "_.".contains(it));
    let word = &text[..text.len() - rest.len()];
    Some((word, rest.strip_prefix(closer)?)).filter(|_| is_a_placeholder(word))
}

/// Only the words for other nodes have digits or a dot, so a script's `{1}` or `{a.b}` stays.
fn is_a_placeholder(word: &str) -> bool {
    let (head, field) = word.split_once('.').map_or((word, None), |(a, b)| (a, Some(b)));
    let is_node = head.strip_prefix('n').is_some_and(|number| number.parse::<u32>().is_ok());
    match field {
        Some(_) => is_node || ["leader", "peers", "others"].contains(&head),
        None => is_node || (!head.is_empty() && !head.contains(|it: char| it.is_ascii_digit())),
    }
}

/// Refuses a placeholder that is not among the `known` ones.
pub fn check_placeholders(template: &str, known: &[&str]) -> Result<(), Refusal> {
    check_words(template, |word| known.contains(&word), known)
}

/// The same where the `examples` are not all that is known.
pub fn check_words(
    template: &str,
    is_known: impl Fn(&str) -> bool,
    examples: &[&str],
) -> Result<(), Refusal> {
    fill(template, |word| is_known(word).then(String::new)).map_err(|word| {
        let choices = list(examples.iter().map(|word| format!("{{{word}}}")));
        let help = format!("use {choices}, or write {{{{{word}}}}} for the text itself");
        Refusal::bad_request(format!("there is no placeholder {{{word}}}"), help)
    })?;
    match template.contains('\0') {
        true => Err(Refusal::bad_request("an argument holds a NUL", "remove it")),
        false => Ok(()),
    }
}

pub fn check_variable(name: &str) -> Result<(), Refusal> {
    let fits = !name.is_empty() && !name.contains(['=', '\0']);
    Refusal::unless(fits, "env", format!("{name:?} cannot name a variable"), "rename it")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(template: &str) -> Result<String, String> {
        fill(template, |word| (word == "name").then(|| "{n1}".into()))
    }

    #[test]
    fn placeholders_are_filled_once_and_typos_are_caught() {
        assert_eq!(filled("{name}={name}:1").unwrap(), "{n1}={n1}:1");
        assert_eq!(filled("x{nmae}"), Err("nmae".into()));
    }

    #[test]
    fn a_plans_worth_of_open_braces_stays() {
        let braces = "{".repeat(1 << 20);
        assert!(filled(&braces).unwrap() == braces);
    }

    #[test]
    fn other_braces_stay() {
        assert_eq!(
            filled(r#"{"a":{"b":"{name}"}} ${HOME} {} {"#).unwrap(),
            r#"{"a":{"b":"{n1}"}} ${HOME} {} {"#
        );
        assert_eq!(filled("{1} {a.b} {x2} {n1,n2}").unwrap(), "{1} {a.b} {x2} {n1,n2}");
        assert_eq!(filled("awk '{{print}}'").unwrap(), "awk '{print}'");
    }
}
