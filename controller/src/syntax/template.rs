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
    let rest =
        text.trim_start_matches(|letter: char| letter.is_ascii_alphabetic() || letter == '_');
    let word = &text[..text.len() - rest.len()];
    Some((word, rest.strip_prefix(closer)?)).filter(|_| !word.is_empty())
}

/// Refuses a placeholder that is not among the `known` ones.
pub fn check_placeholders(template: &str, known: &[&str]) -> Result<(), Refusal> {
    fill(template, |word| known.contains(&word).then(String::new)).map_err(|word| {
        let choices = list(known.iter().map(|word| format!("{{{word}}}")));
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
        assert_eq!(filled("awk '{{print}}'").unwrap(), "awk '{print}'");
    }
}
