//! Jepsen's log, in which an event reads `INFO  jepsen.util - 3 :invoke :cas [1 4]`.

use memchr::memmem::Finder;

use super::{
    edn::Cursor,
    jepsen::Pairing,
    jepsen_edn::Forms,
    source::{Source, Stop},
};
use crate::{Error, History, budget::Budget};

const LOGGERS: [&str; 2] = ["jepsen.util", "jepsen.print"];

pub(super) fn read(source: &mut Source, budget: Budget) -> Result<History, Error> {
    let loggers = LOGGERS.map(Finder::new);
    let (mut pairing, first_line, mut has_events) = (Pairing::new(budget), source.line(), false);
    while source.peek()?.is_some() {
        let line = source.line();
        let text = source.take_line()?;
        let Some(message) = loggers.iter().find_map(|logger| event_message(text, logger)) else {
            pairing.pass_over()?;
            continue;
        };
        let event = forms(message).map_err(Stop::into_cause);
        let event = event.and_then(|forms| forms.intern(pairing.values()));
        pairing.add(line, event)?;
        has_events = true;
    }
    if !has_events {
        let cause = "unknown format: expected JSON Lines, or Jepsen's EDN, JSON or log";
        return Err(Error::malformed(first_line, cause));
    }
    pairing.finish()
}

/// The message of a line, if it begins with a process and a type. Others are chatter.
fn event_message<'a>(line: &'a [u8], logger: &Finder) -> Option<&'a [u8]> {
    let rest = line[logger.find(line)? + logger.needle().len()..].trim_ascii_start();
    let message = rest.strip_prefix(b"- ").or(rest.strip_prefix(b": ")).unwrap_or(rest);
    let mut words = message.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let process = words.next()?;
    let is_process = process.iter().all(u8::is_ascii_digit) || process == b":nemesis";
    (is_process && words.next().is_none_or(|kind| kind.starts_with(b":"))).then_some(message)
}

/// Only the process for the nemesis, whose values need not be EDN.
fn forms(message: &[u8]) -> Result<Forms<'_>, Stop> {
    let mut cursor = Cursor::whole(message);
    let process = cursor.form()?;
    if process == b":nemesis" {
        return Ok(Forms { process, ..Forms::default() });
    }
    let (kind, function, value) = (cursor.form()?, cursor.form()?, cursor.form()?);
    Ok(Forms { process, kind, function, value, ..Forms::default() })
}
