//! The layout of the page that a clock stub shares with the tracer. It is the same for every CPU.

pub const SIZE: usize = 4_096;

// The offsets of the page's words. Times are those of CLOCK_MONOTONIC, and a set of clocks has a
// bit for each id.
pub const TOKEN: usize = 0;
/// The clocks to shift.
pub const WRONG: usize = 8;
/// The clocks that may never show less than their `LATEST`.
pub const RATCHETED: usize = 16;
pub const START: usize = 24;
pub const DEADLINE: usize = 32;
pub const OFFSET: usize = 40;
/// What the clock gains in a second, times 2^32.
pub const DRIFT: usize = 48;
/// The length of a strobe's phase, or 0.
pub const PHASE: usize = 56;
/// By clock.
pub const LATEST: usize = 128;
pub const STRIPES: usize = 2_048;
pub const STRIPE_BITS: usize = 5;
pub const STRIPE_SIZE: usize = 64;

// Within a stripe.
pub const LANDED: usize = 0;
pub const SPARED: usize = 8;
/// By how much the last answers differed from the kernel's: a wall clock's, and a monotonic one's.
pub const SHIFTS: usize = 16;

pub const CLOCK_IDS: i32 = 12;
pub const WALL_CLOCKS: u64 = 1 << libc::CLOCK_REALTIME
    | 1 << libc::CLOCK_REALTIME_COARSE
    | 1 << libc::CLOCK_REALTIME_ALARM
    | 1 << libc::CLOCK_TAI;
pub const MONOTONIC_CLOCKS: u64 = 1 << libc::CLOCK_MONOTONIC
    | 1 << libc::CLOCK_MONOTONIC_RAW
    | 1 << libc::CLOCK_MONOTONIC_COARSE
    | 1 << libc::CLOCK_BOOTTIME
    | 1 << libc::CLOCK_BOOTTIME_ALARM;
