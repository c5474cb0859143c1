//! The plan in a Markdown file. What a reader takes for a part of it either runs or is refused.

use std::sync::LazyLock;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use regex::Regex;

use crate::syntax::{Lines, PlanError};

pub const HOW_TO_FENCE: &str = "put the plan in blocks that begin with ```toml landfall";
const HOW_TO_CHOOSE: &str = "to run it, begin its block with ```toml landfall, outside any HTML; \
    to show it without running it, begin the block with ```toml example";

/// A line that is meant to begin a block of the plan, however it is spelled and wherever it stands.
static FENCE: LazyLock<Regex> = LazyLock::new(|| {
    let fence = r"^(<[^`~]*|[\s>*+\-\d.)]*)[`~'´‘’]{2,}[\s{.]*";
    Regex::new(&format!(r"(?i){fence}(toml[^`]*(landf|dfall)|landf)[^`]*$")).expect("it is valid")
});
/// A line that only a plan has. Other programs have a `[cluster]` too.
static CONTENT: LazyLock<Regex> = LazyLock::new(|| {
    let table = r"\[(\[\s*(claim|hypothesis|scenario)|\s*scenario\.)[\w.\s]*\]+\s*(#|$)";
    let key = r"(scenario|falsifies|checkers|oracle|fault|arm)\s*=\s*\[";
    Regex::new(&format!(r"^[\s>]*(<!--\s*)?({table}|{key})")).expect("it is valid")
});

/// What the words after a block's fence make of it.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Plan,
    /// It says that it is not to run.
    Example,
    Other,
}

impl Role {
    pub fn of(kind: &CodeBlockKind) -> Self {
        let CodeBlockKind::Fenced(info) = kind else { return Self::Other };
        // Each tool has its own way to write attributes, and a quoted one is only a caption.
        let unquoted = info.split('"').step_by(2);
        let words =
            unquoted.flat_map(|it| it.split(|c: char| c.is_whitespace() || ",{}".contains(c)));
        let has = |wanted| {
            words.clone().any(|it| it.trim_start_matches('.').eq_ignore_ascii_case(wanted))
        };
        match has("example") {
            true => Self::Example,
            false if has("toml") && has("landfall") => Self::Plan,
            false => Self::Other,
        }
    }
}

pub fn parser(markdown: &str) -> Parser<'_> {
    Parser::new_ext(markdown, Options::ENABLE_TABLES)
}

/// The plan's blocks. Every other line is left empty, so that errors keep their line numbers.
pub fn toml_of(markdown: &str) -> Result<String, PlanError> {
    let (lines, raw) = (Lines::of(markdown), Vec::from_iter(markdown.split_inclusive('\n')));
    let (mut toml, mut roles) = (vec![String::new(); raw.len()], vec![Role::Other; raw.len()]);
    let mut is_in_plan = false;
    for (event, span) in parser(markdown).into_offset_iter() {
        let first = lines.at(span.start) - 1;
        match event {
            Event::Start(Tag::CodeBlock(kind)) => {
                let (role, can_quote_fences) =
                    (Role::of(&kind), markdown[span.start..].starts_with("````"));
                is_in_plan = role == Role::Plan;
                for line in first..lines.at(span.end - 1) {
                    // An example that was never closed has swallowed the block after it.
                    let is_swallowed =
                        line > first && !can_quote_fences && FENCE.is_match(raw[line]);
                    roles[line] = if is_swallowed && !is_in_plan { Role::Other } else { role };
                }
            }
            Event::End(TagEnd::CodeBlock) => is_in_plan = false,
            Event::Text(text) if is_in_plan => {
                for (line, text) in toml.iter_mut().skip(first).zip(text.lines()) {
                    *line += text;
                }
            }
            _ => {}
        }
    }
    let mut start = 0;
    for (line, role) in raw.iter().zip(roles) {
        if role == Role::Other && (FENCE.is_match(line) || CONTENT.is_match(line)) {
            let cause = "this looks like a part of the plan, but would not run";
            return Err(PlanError::new(start..start, cause, HOW_TO_CHOOSE));
        }
        start += line.len();
    }
    if toml.iter().all(|line| line.trim().is_empty()) {
        return Err(PlanError::new(0..0, "it holds no plan", HOW_TO_FENCE));
    }
    Ok(toml.join("\n") + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lines that run after the first block, with their numbers, or the line that is refused.
    fn read(rest: &str) -> Result<Vec<(usize, String)>, usize> {
        let markdown = format!("```toml landfall\nformat = 1\n```\n\n{rest}");
        let toml = toml_of(&markdown).map_err(|error| error.line(&markdown) - 4)?;
        assert_eq!(toml.lines().count(), markdown.lines().count());
        let lines = (1..).zip(toml.lines().skip(4)).filter(|(_, line)| !line.is_empty());
        Ok(lines.map(|(number, line)| (number, line.trim().into())).collect())
    }

    #[test]
    fn a_block_that_a_reader_sees_as_the_plan_runs() {
        for block in [
            "```TOML Landfall\na\nb\n```",
            "``` toml  landfall title=\"an example here\" {2}\na\nb\n```",
            "```{.toml .landfall}\na\nb\n```",
            "~~~~toml,landfall\na\nb\n~~~~",
            "```landfall toml\na\nb",
            "- ```toml landfall\n  a\n  b\n  ```",
            "1.  ```toml landfall\n\ta\n\tb\n\t```",
            "> ```toml landfall\n> a\n> b\n> ```",
            "> - ```toml landfall\n>   a\n>   b\n>   ```\n",
        ] {
            assert_eq!(read(block), Ok(vec![(2, "a".into()), (3, "b".into())]), "{block}");
        }
    }

    #[test]
    fn what_only_looks_like_one_is_refused_at_its_line() {
        for (block, line) in [
            ("<!--\n```toml landfall\na\n```\n-->", 2),
            ("<!-- ```toml landfall\na\n``` -->", 1),
            ("<details>\n```toml landfall\na\n```\n</details>", 2),
            ("    ```toml landfall\n    a\n    ```", 1),
            ("```landfall\na\n```", 1),
            ("```toml-landfall\na\n```", 1),
            ("```toml landfal\na\n```", 1),
            ("``toml landfall\na\n``", 1),
            ("'''toml landfall\na\n'''", 1),
            ("```toml\n[[scenario]]\n```", 2),
            ("```\n[[scenario.fault]] # more\n```", 2),
            ("```toml\noracle = [\n```", 2),
            ("See: ```toml landfall\n[[scenario]]\n```", 2),
            ("```sh\nls\n\n```toml landfall\na\n```", 4),
            ("```toml example\nb\n\n```toml landfall\na\n```", 4),
            ("> ```toml landfall\n> a\n[[scenario]]\n> ```", 3),
        ] {
            assert_eq!(read(block), Err(line), "{block}");
        }
    }

    #[test]
    fn examples_and_prose_are_left_alone() {
        for text in [
            "```toml example\n[[scenario]]\n```",
            "````markdown example\n```toml landfall\n[[scenario]]\n```\n````",
            "```toml\n[cluster]\nname = 'another program'\n```",
            "```sh title=\"landfall run\"\nlandfall run plan.md\n```",
            "Blocks fenced as `toml landfall` run.\n`[[scenario]]` begins one.\n``toml landfall`` too.",
        ] {
            assert_eq!(read(text), Ok(Vec::new()), "{text}");
        }
    }
}
