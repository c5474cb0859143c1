//! Faults, targets, evidence and the messages that carry them.
