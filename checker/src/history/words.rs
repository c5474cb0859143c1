//! The names of operations and of their outcomes, whatever the model.

/// Operations whose result is what they found, even if that is null.
pub(crate) const READS: [&str; 7] = ["read", "get", "dequeue", "drain", "balance", "view", "watch"];

/// Operations that change something, and have no use for an output of `false`.
pub(crate) const UPDATES: [&str; 13] = [
    "write",
    "put",
    "append",
    "delete",
    "enqueue",
    "add",
    "broadcast",
    "inc",
    "credit",
    "debit",
    "transfer",
    "join",
    "leave",
];

/// Operations whose output of `false` is a refusal.
pub(crate) const REFUSABLE: [&str; 6] = ["cas", "acquire", "lock", "release", "unlock", "renew"];

/// Without capitals or punctuation, so that `Timed-Out` is `timedout`.
pub(crate) fn plain(text: &str) -> String {
    text.chars().filter(|symbol| symbol.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Whether a text says only that there is nothing to say, as a null turned into a string does.
pub(crate) fn says_nothing(text: &str) -> bool {
    let words = ["", "0", "false", "null", "nil", "none", "undefined", "ok", "success"];
    // Most errors are longer, and are spared the copy.
    text.len() < 16 && words.contains(&&*plain(text))
}

/// As a flag, a word, an exit code or an HTTP status. Null does not deny it.
pub(crate) fn says_success(text: &str) -> bool {
    let words = [
        "true",
        "null",
        "ok",
        "success",
        "succeeded",
        "done",
        "complete",
        "completed",
        "committed",
    ];
    let word = plain(text);
    words.contains(&&*word) || matches!(word.parse(), Ok(0 | 200..300u16))
}

pub(crate) fn says_failure(text: &str) -> bool {
    let words = [
        "false", "fail", "failed", "failure", "err", "error", "abort", "aborted", "refused",
        "rejected", "denied",
    ];
    words.contains(&&*plain(text))
}

pub(crate) fn says_no_answer(text: &str) -> bool {
    let words = [
        "timeout",
        "timedout",
        "deadlineexceeded",
        "contextdeadlineexceeded",
        "unknown",
        "indeterminate",
        "info",
    ];
    words.contains(&&*plain(text))
}
