//! A plan as a file: reading it however it was saved, and pointing at mistakes in it.

use std::{fs::File, io::Read, ops::Range, os::unix::fs::MetadataExt, path::Path};

use landfall_agent::secrets::hide_in_text;

use super::markdown;
use crate::outcome::Problem;

const MAX_BYTES: u64 = 1 << 20;

/// The file's TOML.
pub fn read(path: &Path) -> Result<String, Problem> {
    decode(&read_bytes(path)?, path)
}

/// With the prose, if it is Markdown.
pub fn read_whole(path: &Path) -> Result<String, Problem> {
    text_of(&read_bytes(path)?, path)
}

/// Whether some user may not read the file.
pub fn is_private(path: &Path) -> bool {
    path.metadata().is_ok_and(|about| about.mode() & 0o044 != 0o044)
}

fn read_bytes(path: &Path) -> Result<Vec<u8>, Problem> {
    let name = path.display();
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)).map_err(
        |error| {
            Problem::new(format!("cannot read {name}: {error}"), "give the path of a TOML plan")
        },
    )?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Problem::new(format!("{name} is over 1 MiB"), "split the plan in several"));
    }
    Ok(bytes)
}

/// The TOML in the bytes of the file at `path`.
pub fn decode(bytes: &[u8], path: &Path) -> Result<String, Problem> {
    let text = text_of(bytes, path)?;
    if !is_markdown(path) {
        return Ok(text);
    }
    markdown::toml_of(&text).map_err(|mistake| mistake.locate(path, &text))
}

pub fn is_markdown(path: &Path) -> bool {
    path.extension()
        .is_some_and(|own| ["md", "markdown"].iter().any(|it| own.eq_ignore_ascii_case(it)))
}

fn text_of(bytes: &[u8], path: &Path) -> Result<String, Problem> {
    let name = path.display();
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    let text =
        text.ok_or_else(|| Problem::new(format!("{name} is not UTF-8"), "save it as UTF-8"))?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Option<String> {
    let (pairs, []) = bytes.as_chunks() else { return None };
    char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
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

/// Something wrong at a place in a plan.
#[derive(Debug)]
pub struct Mistake {
    place: Range<usize>,
    pub cause: String,
    pub cure: String,
}

impl Mistake {
    pub fn new(place: Range<usize>, cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { place, cause: hide_in_text(&cause.into()), cure: cure.into() }
    }

    pub fn line(&self, text: &str) -> usize {
        Lines::of(text).at(self.place.start)
    }

    pub fn locate(self, path: &Path, text: &str) -> Problem {
        let start = text.floor_char_boundary(self.place.start);
        let line_start = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line = hide_in_text(text[line_start..].lines().next().unwrap_or_default());
        let number = self.line(text);
        let column = text[line_start..start].chars().count() + 1;
        let (name, cause) = (path.display(), self.cause);
        Problem::new(
            format!("{name}:{number}:{column}: {cause}\n{number:>5} | {line:.200}"),
            self.cure,
        )
    }
}

impl From<toml::de::Error> for Mistake {
    fn from(error: toml::de::Error) -> Self {
        let cure = "correct that line; docs/plans.md and `landfall plan schema` list every key";
        Self::new(error.span().unwrap_or_default(), error.message(), cure)
    }
}
