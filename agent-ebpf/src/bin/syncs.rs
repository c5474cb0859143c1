//! Counts the calls of `sync`, and those of `syncfs` on one filesystem. It changes nothing.
#![no_std]
#![no_main]

use aya_ebpf::{
    helpers::bpf_get_current_comm,
    macros::{map, raw_tracepoint},
    maps::Array,
    programs::RawTracePointContext,
};
use landfall_agent_common::syncs::{Setup, Tally};
use landfall_agent_ebpf::{add, field, files, scope::Task};

#[map]
static SETUP: Array<Setup> = Array::with_max_entries(1, 0);
#[map]
static TALLY: Array<Tally> = Array::with_max_entries(1, 0);

#[raw_tracepoint(tracepoint = "sys_exit")]
pub fn landfall_exit(context: RawTracePointContext) -> i32 {
    on_exit(context.arg(0));
    0
}

#[inline(always)]
fn on_exit(registers: u64) -> Option<()> {
    let (task, setup) = (Task::current()?, SETUP.get(0)?);
    let (number, [wide, narrow]) = (task.syscall(registers)? as u32, setup.conventions);
    // Every syscall of the host comes here, and nearly all leave after this one read.
    if number != wide.sync
        && number != wide.syncfs
        && number != narrow.sync
        && number != narrow.syncfs
    {
        return None;
    }
    let convention = if task.is_in_32_bit_call() { narrow } else { wide };
    if number == convention.syncfs {
        let offsets = &task.scope.files;
        let file =
            files::of_descriptor(task.address, field(registers, convention.descriptor)?, offsets);
        let superblock = field(field(file, offsets.file_dentry)?, setup.superblock)?;
        field(superblock, setup.device_field).filter(|device: &u32| *device == setup.device)?;
    } else if number != convention.sync {
        return None;
    }
    let tally = TALLY.get_ptr_mut(0)?;
    if task.is_in_cgroup()? {
        // SAFETY: the pointer is to a map value.
        unsafe { add(&raw mut (*tally).own, 1) };
    } else {
        let name = bpf_get_current_comm().unwrap_or_default();
        // SAFETY: as above. Two strangers at once can at worst mix their names.
        unsafe {
            (*tally).stranger = name;
            add(&raw mut (*tally).strangers, 1);
        }
    }
    Some(())
}
