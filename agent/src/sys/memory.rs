//! Has glibc's allocator give memory back. Other allocators do so unasked.

#![cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "std cannot tune the allocator"))]

/// glibc raises its thresholds with each large block that is freed, and from then on keeps that
/// much in every thread's heap. Setting a threshold ends that.
pub fn keep_heaps_small() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes plain numbers, and locks what it changes.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 256 << 10);
    }
}

pub fn trim_heaps() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
