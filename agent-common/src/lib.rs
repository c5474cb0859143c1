//! Map types and matching logic shared by the agent and its kernel programs.
