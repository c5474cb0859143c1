//! Reads EDN from a slice. It builds no tree: a form is skipped, or interned on the spot.

use serde_json::Number;

use super::{scan, source::Stop};
use crate::history::{Items, NESTING_MAX, ValueId, Values, too_deep};

enum Token<'a> {
    /// Holds the byte that closes the collection.
    Open(u8),
    OpenSet,
    Close(u8),
    /// With its quotes.
    Text(&'a [u8]),
    /// A number, keyword, symbol or character.
    Atom(&'a [u8]),
}

pub(super) struct Cursor<'a> {
    bytes: &'a [u8],
    pub offset: usize,
    /// Whether the end of `bytes` ends an atom, because no more input can follow.
    is_whole: bool,
}

/// JSON shows a key as a string, so each level doubles the escapes of the keys within it.
const KEY_NESTING_MAX: usize = 4;
const NOT_UTF8: &str = "bad EDN: not UTF-8";
const BLANKS: &[u8] = b" \t\r\n\x0c,";
const DELIMITERS: &[u8] = b"()[]{}\";";
const IS_BLANK: [bool; 256] = including([false; 256], BLANKS);
const ENDS_ATOM: [bool; 256] = including(IS_BLANK, DELIMITERS);

const fn including(mut table: [bool; 256], mut bytes: &[u8]) -> [bool; 256] {
    while let [byte, rest @ ..] = bytes {
        table[*byte as usize] = true;
        bytes = rest;
    }
    table
}

fn is_blank(byte: u8) -> bool {
    IS_BLANK[usize::from(byte)]
}

fn ends_atom(byte: u8) -> bool {
    ENDS_ATOM[usize::from(byte)]
}

/// Nearly every form is a keyword, a number or nil, so these get a short cut.
fn starts_plain_atom(byte: u8) -> bool {
    !ends_atom(byte) && byte != b'#' && byte != b'\\'
}

impl<'a> Cursor<'a> {
    pub fn whole(bytes: &'a [u8]) -> Self {
        Self { bytes, offset: 0, is_whole: true }
    }

    pub fn partial(bytes: &'a [u8]) -> Self {
        Self { bytes, offset: 0, is_whole: false }
    }

    pub fn bad(&self, cause: impl Into<String>) -> Stop {
        Stop::Bad { offset: self.offset, cause: cause.into() }
    }

    fn rest(&self) -> &'a [u8] {
        &self.bytes[self.offset..]
    }

    fn take(&mut self, length: usize) -> &'a [u8] {
        self.offset += length;
        &self.bytes[self.offset - length..self.offset]
    }

    /// The first `known` bytes belong to the atom whatever they are.
    #[inline(always)]
    fn take_atom(&mut self, known: usize) -> Result<&'a [u8], Stop> {
        let known = scan::past_word(self.rest(), known);
        let tail = self.rest().get(known..).ok_or(Stop::Incomplete)?;
        let length = tail.iter().position(|&byte| ends_atom(byte));
        let length = length.or(self.is_whole.then_some(tail.len())).ok_or(Stop::Incomplete)?;
        Ok(self.take(known + length))
    }

    fn take_text(&mut self) -> Result<&'a [u8], Stop> {
        let mut length = 1;
        loop {
            match self.rest().get(length).ok_or(Stop::Incomplete)? {
                b'"' => return Ok(self.take(length + 1)),
                b'\\' => length += 2,
                _ => length += 1,
            }
        }
    }

    /// Passes blanks, comments, tags and discarded forms, and returns the next byte.
    #[inline]
    fn peek(&mut self, depth: usize) -> Result<u8, Stop> {
        while self.bytes.get(self.offset).is_some_and(|&byte| is_blank(byte)) {
            self.offset += 1;
        }
        match self.rest().first() {
            Some(b';' | b'#') | None => self.pass_annotations(depth),
            Some(&byte) => Ok(byte),
        }
    }

    #[cold]
    fn pass_annotations(&mut self, depth: usize) -> Result<u8, Stop> {
        loop {
            match *self.rest() {
                [] | [b'#'] => return Err(Stop::Incomplete),
                [byte, ..] if is_blank(byte) => self.offset += 1,
                [b';', ..] => {
                    self.offset += memchr::memchr(b'\n', self.rest()).ok_or(Stop::Incomplete)?;
                }
                [b'#', b'{' | b'#', ..] => return Ok(b'#'),
                [b'#', b'_', ..] => {
                    self.offset += 2;
                    self.skip(self.deeper(depth)?)?;
                }
                [b'#', ..] => _ = self.take_atom(1)?,
                [byte, ..] => return Ok(byte),
            }
        }
    }

    fn token(&mut self, depth: usize) -> Result<Token<'a>, Stop> {
        let (token, length) = match self.peek(depth)? {
            b'(' => (Token::Open(b')'), 1),
            b'[' => (Token::Open(b']'), 1),
            b'{' => (Token::Open(b'}'), 1),
            b'#' if self.rest().starts_with(b"#{") => (Token::OpenSet, 2),
            close @ (b')' | b']' | b'}') => (Token::Close(close), 1),
            b'"' => return self.take_text().map(Token::Text),
            b'\\' => return self.take_atom(2).map(Token::Atom),
            _ => return self.take_atom(1).map(Token::Atom),
        };
        self.offset += length;
        Ok(token)
    }

    fn deeper(&self, depth: usize) -> Result<usize, Stop> {
        if depth < NESTING_MAX { Ok(depth + 1) } else { Err(self.bad(too_deep())) }
    }

    fn unexpected(&self, close: u8) -> Stop {
        self.bad(format!("bad EDN: unexpected `{}`", close as char))
    }

    /// Takes `bracket` if it comes next.
    #[inline]
    pub fn accept(&mut self, bracket: u8, depth: usize) -> Result<bool, Stop> {
        let found = self.peek(depth)? == bracket;
        self.offset += usize::from(found);
        Ok(found)
    }

    fn skip(&mut self, depth: usize) -> Result<(), Stop> {
        let close = match self.token(depth)? {
            Token::Text(_) | Token::Atom(_) => return Ok(()),
            Token::Close(close) => return Err(self.unexpected(close)),
            Token::Open(close) => close,
            Token::OpenSet => b'}',
        };
        let depth = self.deeper(depth)?;
        while !self.accept(close, depth)? {
            self.skip(depth)?;
        }
        Ok(())
    }

    /// The bytes of the next form.
    #[inline(always)]
    pub fn form(&mut self) -> Result<&'a [u8], Stop> {
        if starts_plain_atom(self.peek(0)?) {
            return self.take_atom(1);
        }
        let start = self.offset;
        self.skip(0)?;
        Ok(&self.bytes[start..self.offset])
    }

    /// Takes a map entry written as Clojure prints one, `:name atom, `, if that comes next.
    #[inline(always)]
    pub fn plain_entry(&mut self) -> Option<(&'a [u8], &'a [u8])> {
        let rest = self.rest();
        let (name, after_name) = rest.split_at(scan::past_word(rest, 0));
        let after_space = after_name.strip_prefix(b" ")?;
        let (atom, after_atom) = after_space.split_at(scan::past_word(after_space, 0));
        let next =
            after_atom.strip_prefix(b", ").filter(|_| !name.is_empty() && !atom.is_empty())?;
        self.offset += rest.len() - next.len();
        Some((name, atom))
    }

    /// Interns the next form in one pass if it is made of vectors and plain atoms alone, as nearly
    /// all are. Otherwise it takes nothing, and leaves the form and its errors to [`Self::form`].
    /// `items` is scratch space.
    pub fn plain_value(
        &mut self,
        values: &mut Values,
        items: &mut Vec<ValueId>,
    ) -> Option<ValueId> {
        items.clear();
        let (mut starts, mut depth) = ([0; 8], 0);
        let (bytes, mut at) = (self.bytes, self.offset);
        loop {
            let (start, first) = (at, *bytes.get(at)?);
            at += 1;
            let item = match first {
                b' ' | b',' => continue,
                b'[' => {
                    *starts.get_mut(depth)? = items.len();
                    depth += 1;
                    continue;
                }
                b']' => {
                    depth = depth.checked_sub(1)?;
                    let first_item = starts[depth];
                    let list = values.add_list(&items[first_item..]);
                    items.truncate(first_item);
                    list
                }
                b'0'..=b'9'
                    if let Some((number, length)) = scan::digits(bytes, start)
                        && ends_atom(bytes[start + length]) =>
                {
                    at = start + length;
                    ValueId::of_small(number)?
                }
                _ if starts_plain_atom(first) => {
                    at = scan::past_word(bytes, at);
                    while !ends_atom(*bytes.get(at)?) {
                        at += 1;
                    }
                    intern_atom(&bytes[start..at], values).ok()?
                }
                _ => return None,
            };
            if depth == 0 {
                self.offset = at;
                return Some(item);
            }
            items.push(item);
            at += usize::from(bytes.get(at) == Some(&b' '));
        }
    }

    /// Interns the next form as Jepsen's JSON would have it: keywords as strings, sets as lists.
    /// `keys` counts the keys of maps that it is within.
    fn intern(&mut self, values: &mut Values, depth: usize, keys: usize) -> Result<ValueId, Stop> {
        let token = self.token(depth)?;
        let close = match token {
            Token::Atom(atom) => return intern_atom(atom, values).map_err(|why| self.bad(why)),
            Token::Text(text) => {
                let text = str::from_utf8(text).map_err(|_| self.bad(NOT_UTF8))?;
                return Ok(values.add_text(&unquote(text)));
            }
            Token::Close(close) => return Err(self.unexpected(close)),
            Token::Open(close) => close,
            Token::OpenSet => b'}',
        };
        let (depth, mut items) = (self.deeper(depth)?, Items::new());
        while !self.accept(close, depth)? {
            let is_key = matches!(token, Token::Open(b'}')) && items.len() % 2 == 0;
            if is_key && keys == KEY_NESTING_MAX {
                return Err(self.bad(format!(
                    "keys of maps nest within each other deeper than the limit of {keys} levels"
                )));
            }
            items.push(self.intern(values, depth, keys + usize::from(is_key))?);
        }
        match token {
            Token::Open(b'}') if items.len() % 2 == 1 => {
                return Err(self.bad("bad EDN: a map has a key without a value"));
            }
            Token::Open(b'}') => {
                return Ok(values.add_map(items.chunks(2).map(|pair| (pair[0], pair[1])).collect()));
            }
            Token::OpenSet => items.sort_unstable(),
            _ => {}
        }
        Ok(values.add_list(&items))
    }
}

/// Interns the bytes that [`Cursor::form`] returned. No bytes stand for nil.
#[inline(always)]
pub(super) fn intern(form: &[u8], values: &mut Values) -> Result<ValueId, String> {
    match form.first() {
        None => Ok(ValueId::NULL),
        Some(&first) if starts_plain_atom(first) => intern_atom(form, values),
        Some(_) => Cursor::whole(form).intern(values, 0, 0).map_err(Stop::into_cause),
    }
}

#[inline(always)]
fn intern_atom(atom: &[u8], values: &mut Values) -> Result<ValueId, String> {
    let digit = |number: u64, byte: &u8| {
        byte.is_ascii_digit().then(|| number * 10 + u64::from(byte - b'0'))
    };
    match atom {
        b"nil" => Ok(ValueId::NULL),
        [b':', word @ ..] => values.add_word(word).map_err(|_| NOT_UTF8.to_owned()),
        _ if atom.len() <= 10
            && let Some(small) = atom.iter().try_fold(0, digit).and_then(ValueId::of_small) =>
        {
            Ok(small)
        }
        _ => intern_other_atom(atom, values),
    }
}

fn intern_other_atom(atom: &[u8], values: &mut Values) -> Result<ValueId, String> {
    let atom = str::from_utf8(atom).map_err(|_| NOT_UTF8)?;
    let is_numeric = matches!(atom.as_bytes(), [b'0'..=b'9', ..] | [b'+' | b'-', b'0'..=b'9', ..]);
    match atom {
        "true" => Ok(ValueId::TRUE),
        "false" => Ok(ValueId::FALSE),
        _ if is_numeric && let Some(number) = number(atom) => values.add_number(number),
        _ => Ok(values.add_text(atom)),
    }
}

fn number(atom: &str) -> Option<Number> {
    let digits = atom.trim_start_matches('+').trim_end_matches(['N', 'M']);
    digits.parse::<i64>().map(Number::from).or_else(|_| digits.parse()).ok()
}

/// EDN's escapes are JSON's, but its strings may also hold raw control characters.
fn unquote(text: &str) -> String {
    let escaped = text.replace('\n', "\\n").replace('\r', "\\r").replace('\t', "\\t");
    serde_json::from_str(&escaped).unwrap_or_else(|_| text[1..text.len() - 1].to_owned())
}
