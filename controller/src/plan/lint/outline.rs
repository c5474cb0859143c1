//! The structure of a Markdown plan: its headings, labelled fields and code blocks, by line.

use std::{ops::Range, sync::LazyLock};

use pulldown_cmark::{Event, Tag, TagEnd};
use regex::Regex;

use crate::{
    plan::markdown::{Role, parser},
    syntax::Lines,
};

/// Such as `7b. Adequacy`, `§7b Adequacy` and `7.M.S`.
static NUMBER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^§?\s*(\d[b-d]?|7\.M(?:\.S)?)(?:[.:)]?\s|[.:)]?$)").unwrap());

#[derive(Default)]
pub struct Outline {
    headings: Vec<Heading>,
    /// Each paragraph, list item and table row.
    passages: Vec<Passage>,
    pub blocks: Vec<Block>,
    end: usize,
}

struct Heading {
    line: usize,
    level: usize,
    text: String,
}

/// `**Label:** value`, or a table row whose first cell is the label.
pub struct Passage {
    pub line: usize,
    pub text: String,
}

pub struct Block {
    /// With its fences.
    pub lines: Range<usize>,
    pub role: Role,
    pub text: String,
}

/// The lines under one heading.
#[derive(Clone)]
pub struct Part<'a> {
    outline: &'a Outline,
    pub lines: Range<usize>,
}

impl Outline {
    pub fn of(markdown: &str) -> Self {
        let lines = Lines::of(markdown);
        let mut outline = Self { end: markdown.lines().count() + 1, ..Self::default() };
        let (mut text, mut start) = (String::new(), 1);
        for (event, span) in parser(markdown).into_offset_iter() {
            let line = lines.at(span.start);
            match event {
                Event::Text(words) | Event::Code(words) => {
                    start = if text.is_empty() { line } else { start };
                    text += &words;
                }
                // Fields are also written on lines of their own, without a list.
                Event::SoftBreak if !markdown[span.end..].trim_start().starts_with("**") => {
                    text.push(' ');
                }
                Event::End(TagEnd::TableCell) => text += ": ",
                Event::End(TagEnd::TableHead) => text.clear(),
                Event::End(TagEnd::Heading(level)) => {
                    let text = std::mem::take(&mut text);
                    outline.headings.push(Heading { line, level: level as usize, text });
                }
                Event::Start(Tag::CodeBlock(kind)) => {
                    outline.end_passage(&mut text, start);
                    let (lines, role) = (line..lines.at(span.end - 1) + 1, Role::of(&kind));
                    outline.blocks.push(Block { lines, role, text: String::new() });
                }
                Event::End(TagEnd::CodeBlock) => {
                    let block = outline.blocks.last_mut().expect("it has begun");
                    block.text = std::mem::take(&mut text);
                }
                Event::SoftBreak
                | Event::HardBreak
                | Event::Start(Tag::Item | Tag::Heading { .. })
                | Event::End(TagEnd::Item | TagEnd::Paragraph | TagEnd::TableRow) => {
                    outline.end_passage(&mut text, start);
                }
                _ => {}
            }
        }
        outline
    }

    fn end_passage(&mut self, text: &mut String, line: usize) {
        let trimmed = text.trim().trim_end_matches([':', ' ']);
        if !trimmed.is_empty() {
            self.passages.push(Passage { line, text: trimmed.into() });
        }
        text.clear();
    }

    /// What comes before the first numbered section.
    pub fn header(&self) -> Part<'_> {
        let first = self.headings.iter().find(|heading| heading.number().is_some());
        Part { outline: self, lines: 1..first.map_or(self.end, |heading| heading.line) }
    }

    /// It ends at a later section of any level, so that `1b` may be under `1`.
    pub fn section(&self, number: &str) -> Option<Part<'_>> {
        let is_later =
            |heading: &Heading| heading.number().is_some_and(|it| it > number && !it.contains('M'));
        Some(self.until(self.numbered(number).next()?, is_later))
    }

    /// The line of another heading like the section's own.
    pub fn repetition(&self, number: &str) -> Option<usize> {
        let mut all = self.numbered(number).map(|at| &self.headings[at]);
        let first = all.next()?;
        all.find(|other| other.level == first.level).map(|other| other.line)
    }

    fn numbered(&self, number: &str) -> impl Iterator<Item = usize> {
        (0..self.headings.len()).filter(move |at| self.headings[*at].number() == Some(number))
    }

    /// Of each heading in a part, with its line.
    pub fn first_words(&self, part: &Part) -> impl Iterator<Item = (usize, &str)> {
        let within = self.headings.iter().filter(|heading| part.lines.contains(&heading.line));
        within.filter_map(|heading| Some((heading.line, heading.first_word()?)))
    }

    /// The part whose heading begins with this id.
    pub fn scenario(&self, id: &str) -> Option<Part<'_>> {
        let is_named = |heading: &Heading| heading.first_word() == Some(id);
        Some(self.until(self.headings.iter().position(is_named)?, |_| false))
    }

    fn until(&self, at: usize, ends: impl Fn(&Heading) -> bool) -> Part<'_> {
        let Heading { line, level, .. } = self.headings[at];
        let next = self.headings[at + 1..].iter().find(|it| it.level <= level || ends(it));
        Part { outline: self, lines: line..next.map_or(self.end, |heading| heading.line) }
    }
}

/// Each could be an id.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric() && !"-_".contains(it)).filter(|it| !it.is_empty())
}

impl Heading {
    fn first_word(&self) -> Option<&str> {
        words(&self.text).find(|word| *word != "Scenario")
    }

    fn number(&self) -> Option<&str> {
        Some(NUMBER.captures(&self.text)?.get(1)?.as_str())
    }
}

impl Passage {
    /// The text after the label, in any case and with any punctuation between its words.
    fn value(&self, label: &str) -> Option<&str> {
        let letters = |text: &str| {
            String::from_iter(text.chars().filter(|it| it.is_alphanumeric())).to_lowercase()
        };
        // A table may number its rows.
        let text =
            self.text.trim_start_matches(|it: char| it.is_ascii_digit() || ".: ".contains(it));
        let (own, value) = text.split_once(':').unwrap_or((text, ""));
        (letters(own) == letters(label)).then(|| value.trim_start_matches([':', ' ']))
    }
}

impl<'a> Part<'a> {
    pub fn line(&self) -> usize {
        self.lines.start
    }

    pub fn before(&self, line: usize) -> Self {
        Self { lines: self.lines.start..self.lines.end.min(line), ..*self }
    }

    pub fn passages(&self) -> &'a [Passage] {
        let all = &self.outline.passages;
        let from = |line: usize| all.partition_point(|passage| passage.line < line);
        all.get(from(self.lines.start)..from(self.lines.end)).unwrap_or_default()
    }

    pub fn has_block(&self, is_executable: bool) -> bool {
        let mut blocks = self.outline.blocks.iter();
        blocks.any(|it| {
            self.lines.contains(&it.lines.start) && (it.role == Role::Plan) == is_executable
        })
    }

    pub fn is_empty(&self) -> bool {
        self.passages().is_empty() && !self.has_block(true) && !self.has_block(false)
    }

    /// Its line, and its value, which may be empty.
    pub fn label(&self, label: &str) -> Option<(usize, &'a str)> {
        self.passages().iter().find_map(|passage| Some((passage.line, passage.value(label)?)))
    }

    /// The same, if it has a value.
    pub fn field(&self, label: &str) -> Option<(usize, &'a str)> {
        self.label(label).filter(|(_, value)| !value.is_empty())
    }
}
