//! The lines of a log that tell of a crash or of damage.

use std::sync::LazyLock;

use regex::Regex;

/// What no healthy program prints. Many call routine errors fatal, so that word is not among them.
pub static ALARMS: LazyLock<Regex> = LazyLock::new(|| {
    let alarms = r"(?i-u)\bpanic(ked)?\b|assert(ion)? ?fail|assertion (?u:.)* failed|segmentation fault|sigsegv|stack overflow|traceback \(most recent|(unhandled|uncaught) exception|data race|\bcorrupted\b|\bdata loss\b";
    Regex::new(alarms).expect("it is valid")
});
