//! From the bytes of a plan's file to its TOML, however the file was saved.

use std::path::Path;

use super::markdown;
use crate::base::UserError;

/// The TOML in the bytes of the file at `path`.
pub fn decode(bytes: &[u8], path: &Path) -> Result<String, UserError> {
    let text = text_of(bytes, path)?;
    if !is_markdown(path) {
        return Ok(text);
    }
    markdown::toml_of(&text).map_err(|error| error.locate(path, &text))
}

pub fn is_markdown(path: &Path) -> bool {
    path.extension()
        .is_some_and(|own| ["md", "markdown"].iter().any(|it| own.eq_ignore_ascii_case(it)))
}

/// With the prose, if it is Markdown.
pub fn text_of(bytes: &[u8], path: &Path) -> Result<String, UserError> {
    let (text, _, false) = encoding_rs::UTF_8.decode(bytes) else {
        return Err(UserError::new(format!("{} is not UTF-8", path.display()), "save it as UTF-8"));
    };
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
