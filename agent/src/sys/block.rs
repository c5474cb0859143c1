//! The calls on loop devices and filesystems that have no safe wrapper.

#![expect(unsafe_code, reason = "no well-kept crate wraps these calls")]

use std::{fs::File, io, mem, os::fd::AsRawFd, ptr};

use linux_raw_sys::{
    general::{__NR_cachestat, cachestat, cachestat_range},
    ioctl::{BLKROGET, BLKROSET},
    loop_device::{LOOP_CONFIGURE, LOOP_CTL_GET_FREE, LOOP_GET_STATUS64, loop_config, loop_info64},
};
use nix::errno::Errno;

/// `EXT4_IOC_SHUTDOWN`, which is also `XFS_IOC_GOINGDOWN`.
const SHUTDOWN: u32 = 0x8004_587d;
const WITHOUT_LOG_FLUSH: u32 = 2;

/// # Safety
/// The kernel may read or write one `T` for this request, and no more.
unsafe fn ioctl<T>(file: &File, request: u32, argument: &mut T) -> io::Result<i32> {
    // SAFETY: the caller vouches for the type, and the reference for the memory.
    let result = unsafe { libc::ioctl(file.as_raw_fd(), request as _, ptr::from_mut(argument)) };
    Ok(Errno::result(result)?)
}

pub fn free_loop_number(control: &File) -> io::Result<i32> {
    // SAFETY: the request ignores its argument.
    unsafe { ioctl(control, LOOP_CTL_GET_FREE, &mut ()) }
}

pub fn configure_loop(device: &File, backing: &File, flags: u32) -> io::Result<()> {
    // SAFETY: it holds only integers, and the request reads one.
    unsafe {
        let mut config: loop_config = mem::zeroed();
        (config.fd, config.info.lo_flags) = (backing.as_raw_fd().cast_unsigned(), flags);
        ioctl(device, LOOP_CONFIGURE, &mut config).map(drop)
    }
}

pub fn loop_status(device: &File) -> io::Result<loop_info64> {
    // SAFETY: it holds only integers, and the request writes one.
    unsafe {
        let mut status: loop_info64 = mem::zeroed();
        ioctl(device, LOOP_GET_STATUS64, &mut status).map(|_| status)
    }
}

pub fn set_read_only(device: &File, read_only: bool) -> io::Result<()> {
    // SAFETY: the request reads an int.
    unsafe { ioctl(device, BLKROSET, &mut i32::from(read_only)) }.map(drop)
}

pub fn is_read_only(device: &File) -> io::Result<bool> {
    let mut flag = 0i32;
    // SAFETY: the request writes an int.
    unsafe { ioctl(device, BLKROGET, &mut flag) }.map(|_| flag != 0)
}

/// Stops the whole filesystem that holds `file`, whichever that is.
pub fn shut_down(file: &File) -> io::Result<()> {
    // SAFETY: the request reads a u32.
    unsafe { ioctl(file, SHUTDOWN, &mut { WITHOUT_LOG_FLUSH }) }.map(drop)
}

/// Needs Linux 6.5.
pub fn dirty_pages(file: &File) -> io::Result<u64> {
    let whole = cachestat_range { off: 0, len: 0 };
    // SAFETY: it holds only integers. The call reads `whole` and writes `found`.
    unsafe {
        let mut found: cachestat = mem::zeroed();
        let (call, fd) = (__NR_cachestat.into(), file.as_raw_fd());
        Errno::result(libc::syscall(call, fd, &raw const whole, &raw mut found, 0))?;
        Ok(found.nr_dirty)
    }
}
