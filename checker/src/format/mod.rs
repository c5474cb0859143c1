//! Tells the file formats apart, and reads each as a stream.

mod json;
mod json_lines;
mod source;

use std::io::BufRead;

use crate::{Error, History};

pub(crate) fn read(reader: &mut dyn BufRead) -> Result<History, Error> {
    json_lines::read(&mut source::Source::new(reader)?)
}
