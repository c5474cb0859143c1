//! Ends every change that the agent makes, whatever dies or freezes.

mod freeze_timer;
pub mod helper;
pub mod host_locks;
pub mod journal;
mod lease;
mod refusal;
pub mod undo;
pub mod undo_helper;

pub use self::{
    freeze_timer::FreezeTimer,
    helper::{Helper, HelperEnd, HelperProgram},
    host_locks::{HostLock, HostLocks, LockMode, LockSet},
    journal::JournalEntry,
    lease::{Lease, LeaseView, Leases},
    refusal::{shortened, to_refusal},
    undo::{CreatedFolder, Undo, UndoKind, Undoable},
    undo_helper::{FreezeGuard, LeasedChange, UNDO_HELPER},
};
