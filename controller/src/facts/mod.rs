//! What a session and its runs recorded, as data.

mod calls;
mod events;
mod manifest;
mod observed;
mod run;

pub use self::{
    calls::{Calls, MEMORY_LIMIT, Outcomes},
    events::{COMMAND_LOG, Difference, Draw, Fact, LogLine, Part, Replay, Stamped},
    manifest::{Build, FORMAT, HostRecord, Manifest, Origin},
    observed::{Observations, Observed, Phase},
    run::{Facts, HostClock},
};
