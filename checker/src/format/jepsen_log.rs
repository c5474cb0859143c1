//! Jepsen's log, in which an event reads `INFO  jepsen.util - 3 :invoke :cas [1 4]`, and its
//! `history.txt`, which has the same lines without the logger's prefix.

use memchr::memmem::Finder;

use super::{
    edn::Cursor,
    jepsen::Pairing,
    jepsen_edn::Forms,
    source::{Source, Stop},
};
use crate::{Error, History, budget::Budget};

const LOGGERS: [&str; 2] = ["jepsen.util", "jepsen.print"];
const KINDS: [&[u8]; 4] = [b":invoke", b":ok", b":fail", b":info"];

pub(super) fn read(source: &mut Source, budget: Budget) -> Result<History, Error> {
    let loggers = LOGGERS.map(Finder::new);
    let (mut pairing, first_line) = (Pairing::new(budget), source.line());
    // The first event decides, as a log may quote events without a prefix in its analysis.
    let mut has_prefixes = None;
    let mut may_continue = false;
    while source.peek()?.is_some() {
        let line = source.line();
        let text = source.take_line()?;
        let logged =
            || loggers.iter().find_map(|logger| message(text, logger).filter(|it| is_event(it)));
        let bare = Some(text).filter(|text| has_prefixes != Some(true) && is_event(text));
        let Some(message) = bare.or_else(|| logged().filter(|_| has_prefixes != Some(false)))
        else {
            if has_prefixes == Some(false) && !may_continue {
                let cause = "expected an event, such as `3 :invoke :cas [1 4]`";
                return Err(Error::malformed(line, cause));
            }
            pairing.skip()?;
            continue;
        };
        has_prefixes = Some(bare.is_none());
        let forms = forms(message).map_err(Stop::into_cause);
        may_continue = forms.as_ref().is_ok_and(|(_, has_more)| *has_more);
        let event = forms.and_then(|(forms, _)| forms.intern(pairing.values()));
        pairing.add(line, event)?;
    }
    if has_prefixes.is_none() {
        let cause =
            "unknown format: expected JSON Lines, or Jepsen's EDN, JSON, log or history.txt";
        return Err(Error::malformed(first_line, cause));
    }
    pairing.finish()
}

fn message<'a>(line: &'a [u8], logger: &Finder) -> Option<&'a [u8]> {
    let rest = line[logger.find(line)? + logger.needle().len()..].trim_ascii_start();
    Some(rest.strip_prefix(b"- ").or(rest.strip_prefix(b": ")).unwrap_or(rest))
}

/// Whether a message begins with a process and a type, or is cut off there. Others are skipped.
fn is_event(message: &[u8]) -> bool {
    let mut words = message.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let (Some(process), kind) = (words.next(), words.next()) else { return false };
    let is_process = process.iter().all(u8::is_ascii_digit) || process == b":nemesis";
    is_process && kind.is_none_or(|kind| kind.starts_with(b":"))
        || kind.is_some_and(|kind| KINDS.contains(&kind))
}

/// Also whether free text follows, which may span lines: an error, or the nemesis's value.
fn forms(message: &[u8]) -> Result<(Forms<'_>, bool), Stop> {
    let mut cursor = Cursor::whole(message);
    let process = cursor.form()?;
    if process == b":nemesis" {
        return Ok((Forms { process, ..Forms::default() }, true));
    }
    let (kind, function, value) = (cursor.form()?, cursor.form()?, cursor.form()?);
    let rest = &message[cursor.offset..];
    // Jepsen puts a tab before an error. After a space, the rest of a value would be dropped.
    if matches!(kind, b":invoke" | b":ok")
        && !rest.starts_with(b"\t")
        && !rest.trim_ascii().is_empty()
    {
        return Err(cursor.bad("text follows the value; write several values as [a b]"));
    }
    Ok((
        Forms { process, kind, function, value, ..Forms::default() },
        !rest.trim_ascii().is_empty(),
    ))
}
