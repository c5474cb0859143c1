//! One call by one client, as recorded.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The version of the JSON Lines format that is written, and the highest that is read.
pub(crate) const FORMAT_VERSION: u64 = 1;

/// One call by one client, and what came of it.
///
/// With `timeout_marker` the outcome is unknown: the call may take effect at any time after
/// `invoke_ts`, or never. With an `error` and no marker it definitely did not happen. Otherwise it
/// took effect once, between its two timestamps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    /// Unique within a history. A retry is a new operation.
    pub op_id: u64,
    /// The client session that made the call.
    pub process_id: u64,
    /// When the call began, in nanoseconds of one monotonic clock.
    pub invoke_ts: u64,
    /// When the answer arrived, if one did.
    pub complete_ts: Option<u64>,
    /// What was asked, such as `read`.
    pub op_type: String,
    /// The object that was addressed.
    #[serde(default)]
    pub key: Value,
    /// The arguments.
    #[serde(default)]
    pub input: Value,
    /// The result.
    #[serde(default)]
    pub output: Value,
    /// Why the call failed. Beside `timeout_marker` it is only a diagnostic.
    pub error: Option<String>,
    /// Whether the outcome is unknown.
    #[serde(default)]
    pub timeout_marker: bool,
    /// The node that the client talked to.
    pub node_seen: Option<String>,
    /// The fault that was active.
    pub fault_epoch: Option<String>,
}

impl Operation {
    /// Writes the operation as one line of a history file.
    ///
    /// # Errors
    ///
    /// Whatever `writer` reports.
    pub fn write_json_line(&self, mut writer: impl Write) -> io::Result<()> {
        #[derive(Serialize)]
        struct Line<'a> {
            format: u64,
            #[serde(flatten)]
            operation: &'a Operation,
        }

        // One write, so that an unbuffered file grows by whole lines.
        let mut line = serde_json::to_vec(&Line { format: FORMAT_VERSION, operation: self })?;
        line.push(b'\n');
        writer.write_all(&line)
    }
}
