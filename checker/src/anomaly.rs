//! The names that the checkers give to what they find.

/// These also come with `-process` and `-realtime`.
const CYCLES: [&str; 5] = ["G0", "G1c", "G-single-item", "G-nonadjacent-item", "G2-item"];

const OTHERS: &[&str] = &[
    "G1a",
    "G1b",
    "aborted-read",
    "counter-too-high",
    "counter-too-low",
    "divergent-order",
    "divergent-replicas",
    "divergent-views",
    "double-grant",
    "duplicate",
    "duplicate-dequeue",
    "duplicate-elements",
    "duplicate-entry",
    "false-empty",
    "future-read",
    "ghost-member",
    "incompatible-order",
    "internal",
    "long-fork",
    "lost-append",
    "lost-enqueue",
    "lost-update",
    "lost-write",
    "missed-own-write",
    "missing-member",
    "negative-balance",
    "nil-balance",
    "non-linearizable",
    "non-monotonic-read",
    "non-monotonic-write",
    "offset-conflict",
    "offset-gap",
    "out-of-order",
    "read-out-of-bounds",
    "stale-read",
    "unwritten-value",
    "watch-gap",
    "watch-went-back",
    "write-behind-read",
    "wrong-accounts",
    "wrong-balance",
    "wrong-total",
];

/// Whether a built-in checker can report an anomaly of this name.
pub fn is_anomaly(name: &str) -> bool {
    let plain = name.strip_suffix("-process").or(name.strip_suffix("-realtime")).unwrap_or(name);
    CYCLES.contains(&plain) || OTHERS.contains(&name)
}
