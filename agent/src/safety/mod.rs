//! Ends every change that the agent makes, whatever dies or freezes.

pub mod freeze_timer;
pub mod helper;
pub mod helper_channel;
pub mod host_locks;
pub mod journal;
pub mod lease;
pub mod refusal;
pub mod secrets;
pub mod undo;
pub mod undo_helper;
