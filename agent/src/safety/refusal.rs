//! Turns an error into the refusal that the agent or a helper answers with.

use landfall_protocol::{Refusal, RefusalKind};

/// A cause can quote its request, and has to fit a frame.
const LONGEST_CAUSE: usize = 16 * 1024;

/// An error is the host's failure unless it was raised as a refusal.
pub fn to_refusal(error: &anyhow::Error) -> Refusal {
    let raised = error.downcast_ref::<Refusal>();
    Refusal {
        kind: raised.map_or(RefusalKind::Failed, |raised| raised.kind),
        cause: shortened(format!("{error:#}")),
        help: raised.and_then(|raised| raised.help.clone()),
        option: None,
    }
}

pub fn shortened(mut cause: String) -> String {
    if cause.len() > LONGEST_CAUSE {
        cause.replace_range(cause.floor_char_boundary(LONGEST_CAUSE).., "...");
    }
    cause
}
