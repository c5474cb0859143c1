//! Histories of concurrent operations, and the checkers that judge them.
