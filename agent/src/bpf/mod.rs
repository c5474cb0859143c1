//! Loads the embedded eBPF programs, and finds the kernel's fields for them.

pub mod btf;
pub mod offsets;
pub mod program;

pub use self::program::Loaded;
