//! Memory that another process writes at the same time.

use std::{fs::File, io, sync::atomic::AtomicU64};

use memmap2::{MmapOptions, MmapRaw};

pub struct SharedMemory(MmapRaw);

impl SharedMemory {
    pub fn map(file: &File, length: usize) -> io::Result<Self> {
        MmapOptions::new().len(length).map_raw(file).map(Self)
    }

    /// Panics unless `offset` is that of a whole, aligned word.
    #[expect(unsafe_code, reason = "std has no safe view of shared memory")]
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset / 8 < self.0.len() / 8 && offset.is_multiple_of(8));
        // SAFETY: the word is aligned and in the mapping, which lives as long as `self`, and this
        // process touches it only atomically.
        unsafe { AtomicU64::from_ptr(self.0.as_mut_ptr().add(offset).cast()) }
    }
}
