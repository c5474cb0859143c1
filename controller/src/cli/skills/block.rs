//! The marked block in an AGENTS.md. The file is bytes, so that all around the block stays as it is.

use std::{ops::Range, path::Path};

use super::source::SKILLS;
use crate::base::text::list;

const START: &str = "<!-- landfall:start -->";
const END: &str = "<!-- landfall:end -->";
const BOM: &[u8] = b"\xef\xbb\xbf";

/// It names no version and no home folder, so that a project's file can be shared.
pub fn text(skills: &Path, home: &Path) -> String {
    let skills = skills.strip_prefix(home).map_or(skills.into(), |rest| Path::new("~").join(rest));
    let lines = SKILLS.map(|(name, purpose)| {
        format!("- To {purpose}, read and follow `{}/{name}/SKILL.md`.\n", skills.display())
    });
    format!("{START}\n## Landfall\n\n{}{END}", lines.concat())
}

/// From its first marker to the end of its second, or else what is wrong with the markers.
pub fn find(file: &[u8]) -> Result<Option<Range<usize>>, String> {
    let body = file.strip_prefix(BOM).unwrap_or(file);
    let (mut at, mut markers) = (file.len() - body.len(), Vec::new());
    for (line, number) in body.split_inclusive(|byte| *byte == b'\n').zip(1..) {
        let begins = at + line.len() - line.trim_ascii_start().len();
        let marker = [START, END].into_iter().find(|it| it.as_bytes() == line.trim_ascii());
        markers.extend(marker.map(|marker| (marker, begins, number)));
        at += line.len();
    }
    match markers[..] {
        [] => Ok(None),
        [(START, start, _), (END, end, _)] => Ok(Some(start..end + END.len())),
        _ => {
            let lines = list(markers.iter().map(|(_, _, number)| number));
            Err(format!("has markers that are not one pair, on line {lines}"))
        }
    }
}

/// With the line ends of [`text`], since an editor or git may change those.
pub fn read(file: &[u8], place: Range<usize>) -> String {
    String::from_utf8_lossy(&file[place]).replace("\r\n", "\n")
}

/// After an empty line. Also says how many line ends that took.
pub fn append(file: &[u8], block: &str) -> (Vec<u8>, usize) {
    let line_ends = match file.strip_prefix(BOM).unwrap_or(file) {
        [] => 0,
        [.., b'\n'] => 1,
        _ => 2,
    };
    let added = in_style_of(file, &format!("{}{block}\n", "\n".repeat(line_ends)));
    ([file, &added].concat(), line_ends)
}

pub fn replace(file: &[u8], place: Range<usize>, block: &str) -> Vec<u8> {
    [&file[..place.start], &in_style_of(file, block), &file[place.end..]].concat()
}

/// Undoes [`append`], as far as that joins no lines that were written since.
pub fn remove(file: &[u8], place: Range<usize>, line_ends: usize) -> Vec<u8> {
    let (mut before, after) = (&file[..place.start], &file[place.end..]);
    let after = after.strip_prefix(b"\r\n").or(after.strip_prefix(b"\n")).unwrap_or(after);
    if let Some(shorter) =
        without_line_end(before).filter(|it| line_ends > 0 && it.ends_with(b"\n"))
    {
        before = without_line_end(shorter)
            .filter(|_| line_ends > 1 && after.is_empty())
            .unwrap_or(shorter);
    }
    [before, after].concat()
}

fn without_line_end(text: &[u8]) -> Option<&[u8]> {
    text.strip_suffix(b"\r\n").or(text.strip_suffix(b"\n"))
}

fn in_style_of(file: &[u8], text: &str) -> Vec<u8> {
    let first_line = file.split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default();
    if first_line.ends_with(b"\r\n") { text.replace('\n', "\r\n") } else { text.into() }
        .into_bytes()
}
