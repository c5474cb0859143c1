//! An error at a place in a plan.

use std::{ops::Range, path::Path};

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use landfall_protocol::secrets::hide_in_text;

use crate::base::{UserError, text::cut};

#[derive(Debug)]
pub struct PlanError {
    place: Range<usize>,
    pub cause: String,
    pub help: String,
}

impl PlanError {
    pub fn new(place: Range<usize>, cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self { place, cause: hide_in_text(&cause.into()), help: help.into() }
    }

    pub fn line(&self, text: &str) -> usize {
        Lines::of(text).at(self.place.start)
    }

    /// Names the file, line and column, and quotes the line without its secrets.
    pub fn locate(self, path: &Path, text: &str) -> UserError {
        let (start, number) = (text.floor_char_boundary(self.place.start), self.line(text));
        let before = text[..start].rsplit('\n').next().unwrap_or_default();
        let line = hide_in_text(text[start - before.len()..].lines().next().unwrap_or_default());
        let line = cut(line, 200);
        let from = hide_in_text(before).len();
        let [from, to] = [from, from + self.place.len()].map(|at| line.floor_char_boundary(at));
        let mark = AnnotationKind::Primary.span(from..to);
        let snippet = Snippet::source(&line).line_start(number).annotation(mark);
        let quote = Renderer::plain()
            .term_width(220)
            .render(&[Group::with_level(Level::ERROR).element(snippet)]);
        let (name, column) = (path.display(), before.chars().count() + 1);
        UserError::new(format!("{name}:{number}:{column}: {}\n{quote}", self.cause), self.help)
    }
}

impl From<toml::de::Error> for PlanError {
    fn from(error: toml::de::Error) -> Self {
        let help = "correct that line; docs/reference/plan.md lists every key";
        Self::new(error.span().unwrap_or_default(), error.message(), help)
    }
}

/// Where each line of a text ends.
pub struct Lines(Vec<usize>);

impl Lines {
    pub fn of(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(offset, _)| offset).collect())
    }

    /// Counted from 1.
    pub fn at(&self, offset: usize) -> usize {
        self.0.partition_point(|end| *end < offset) + 1
    }
}
