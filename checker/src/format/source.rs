//! A window on the input that holds at least one whole record, and knows its line.

use std::io::{BufRead, Read};

use crate::Error;

/// The size limit of a line, or of a map that spans lines.
pub(super) const RECORD_BYTES_MAX: usize = 16 << 20;
const CHUNK_BYTES: usize = 64 << 10;

/// Why a parser returned no record.
pub(super) enum Stop {
    /// The record goes on beyond the bytes given.
    Incomplete,
    Bad {
        offset: usize,
        cause: String,
    },
}

impl Stop {
    /// What to report once no more input can follow.
    pub fn into_cause(self) -> String {
        match self {
            Self::Incomplete => "the record is cut off".to_owned(),
            Self::Bad { cause, .. } => cause,
        }
    }
}

pub(super) struct Source<'a> {
    reader: &'a mut dyn BufRead,
    buffer: Vec<u8>,
    consumed: usize,
    line: u64,
    /// Whether the last byte read was a CR, whose LF may be still to come.
    ends_with_cr: bool,
}

impl<'a> Source<'a> {
    pub fn new(reader: &'a mut dyn BufRead) -> Result<Self, Error> {
        const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
        let mut source =
            Self { reader, buffer: Vec::new(), consumed: 0, line: 1, ends_with_cr: false };
        source.refill()?;
        if source.window().starts_with(BYTE_ORDER_MARK) {
            source.advance(BYTE_ORDER_MARK.len());
        }
        Ok(source)
    }

    /// The line of the next byte.
    pub fn line(&self) -> u64 {
        self.line
    }

    pub fn window(&self) -> &[u8] {
        &self.buffer[self.consumed..]
    }

    pub fn advance(&mut self, bytes: usize) {
        self.line = self.line_at(bytes);
        self.consumed += bytes;
    }

    fn line_at(&self, offset: usize) -> u64 {
        // Finding is quicker than counting, and most records hold no newline.
        let newlines = memchr::memchr_iter(b'\n', &self.window()[..offset]);
        newlines.fold(self.line, |line, _| line + 1)
    }

    /// Returns whether there was more to read.
    fn refill(&mut self) -> Result<bool, Error> {
        self.buffer.drain(..self.consumed);
        self.consumed = 0;
        let held = self.buffer.len();
        if held > RECORD_BYTES_MAX {
            let cause = format!("a record exceeds the limit of {} MiB", RECORD_BYTES_MAX >> 20);
            return Err(Error::malformed(self.line, cause));
        }
        // Doubling keeps the repeated parsing of a long record linear.
        let wanted = held.max(CHUNK_BYTES).min(RECORD_BYTES_MAX + 1 - held);
        let read = (&mut self.reader).take(wanted as u64).read_to_end(&mut self.buffer);
        let count = read.map_err(Error::Io)?;
        self.unify_line_ends(held);
        if let Some(offset) = memchr::memchr(0, &self.buffer[held..]) {
            let cause = "there are NUL bytes here: a crash cost the file some of its records, or \
                         it is compressed or UTF-16, and not plain UTF-8";
            return Err(Error::malformed(self.line_at(held + offset), cause));
        }
        Ok(count > 0)
    }

    /// Turns each CR and CRLF from `start` on into LF.
    fn unify_line_ends(&mut self, start: usize) {
        if !self.ends_with_cr && memchr::memchr(b'\r', &self.buffer[start..]).is_none() {
            return;
        }
        for byte in self.buffer.split_off(start) {
            if !(self.ends_with_cr && byte == b'\n') {
                self.buffer.push(if byte == b'\r' { b'\n' } else { byte });
            }
            self.ends_with_cr = byte == b'\r';
        }
    }

    /// Skips white space and returns the next byte, or `None` at the end.
    pub fn peek(&mut self) -> Result<Option<u8>, Error> {
        loop {
            match self.window().first().copied() {
                Some(byte) if byte.is_ascii_whitespace() => {
                    self.line += u64::from(byte == b'\n');
                    self.consumed += 1;
                }
                None if self.refill()? => {}
                next => return Ok(next),
            }
        }
    }

    /// Reads a series of records, bare or inside one pair of brackets. `next` is like `peek`, but
    /// also passes whatever may stand between records.
    pub fn records(
        &mut self,
        next: fn(&mut Self) -> Result<Option<u8>, Error>,
        mut record: impl FnMut(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let close = match next(self)? {
            Some(b'[') => Some(b']'),
            Some(b'(') => Some(b')'),
            _ => None,
        };
        self.advance(usize::from(close.is_some()));
        loop {
            match next(self)? {
                byte if byte == close => break,
                Some(_) => record(self)?,
                None => {
                    let cause = "the history is cut off before its closing bracket";
                    return Err(Error::malformed(self.line, cause));
                }
            }
        }
        self.advance(usize::from(close.is_some()));
        match next(self)? {
            Some(_) => Err(Error::malformed(self.line, "text follows the closing bracket")),
            None => Ok(()),
        }
    }

    /// Takes the rest of the line, without its newline.
    pub fn take_line(&mut self) -> Result<&[u8], Error> {
        let length = loop {
            match memchr::memchr(b'\n', self.window()) {
                Some(length) => break length,
                None if self.refill()? => {}
                None => break self.window().len(),
            }
        };
        self.consumed += length;
        Ok(&self.buffer[self.consumed - length..self.consumed])
    }

    /// Runs `parser` on ever more input until it has enough. Consumes nothing.
    pub fn parse<T>(
        &mut self,
        mut parser: impl FnMut(&[u8]) -> Result<T, Stop>,
    ) -> Result<T, Error> {
        loop {
            match parser(self.window()) {
                Ok(parsed) => return Ok(parsed),
                Err(Stop::Bad { offset, cause }) => {
                    return Err(Error::malformed(self.line_at(offset), cause));
                }
                Err(Stop::Incomplete) if self.refill()? => {}
                Err(stop) => return Err(Error::malformed(self.line, stop.into_cause())),
            }
        }
    }
}
