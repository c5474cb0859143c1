//! JSON records from a [`Source`](super::source::Source).

use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::Value;

use super::source::Stop;

/// Parses the object at the start of `bytes`, and returns its length too.
pub(super) fn object<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, usize), Stop> {
    if bytes.first().is_some_and(|&byte| byte != b'{') {
        return Err(Stop::Bad { offset: 0, cause: "expected a JSON object".to_owned() });
    }
    let mut stream = serde_json::Deserializer::from_slice(bytes).into_iter();
    match stream.next() {
        Some(Ok(record)) => Ok((record, stream.byte_offset())),
        Some(Err(error)) if !error.is_eof() => {
            let lines_before = bytes.split(|&byte| byte == b'\n').take(error.line().max(1) - 1);
            let offset = lines_before.map(|line| line.len() + 1).sum();
            Err(Stop::Bad { offset, cause: cause(&error) })
        }
        _ => Err(Stop::Incomplete),
    }
}

/// Tells a field that is null from one that is absent.
pub(super) fn present<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(field).map(Some)
}

/// The message without serde's position, which counts from the start of the record.
pub(super) fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    match message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause) {
        "recursion limit exceeded" => crate::history::too_deep(),
        cause if error.is_syntax() => format!("bad JSON: {cause}"),
        cause => cause.to_owned(),
    }
}
