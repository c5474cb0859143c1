//! Whether the running task is the target's, and which syscall it is in.

use aya_ebpf::{
    helpers::bpf_get_current_task,
    macros::map,
    maps::{Array, CgroupArray},
};
use landfall_agent_common::calls::Scope;

use crate::{field, files, find_in_lineage};

#[map]
static SCOPE: Array<Scope> = Array::with_max_entries(1, 0);
#[map]
static CGROUP: CgroupArray = CgroupArray::with_max_entries(1, 0);

/// The running task.
#[derive(Clone, Copy)]
pub struct Task {
    pub address: u64,
    pub scope: &'static Scope,
}

impl Task {
    #[inline(always)]
    pub fn current() -> Option<Self> {
        // SAFETY: the helper takes no arguments.
        Some(Self { scope: SCOPE.get(0)?, address: unsafe { bpf_get_current_task() } })
    }

    /// Whether it is in the target's cgroup, if the target is one.
    #[inline(always)]
    pub fn is_in_cgroup(self) -> Option<bool> {
        (self.scope.root == 0).then(|| CGROUP.current_task_under_cgroup(0).unwrap_or(false))
    }

    /// Needs the agent to be in the first PID namespace, where process ids are the kernel's own.
    #[inline(always)]
    pub fn is_in_tree(self) -> bool {
        let Scope { root, ref lineage, .. } = *self.scope;
        find_in_lineage(lineage, |key| (key == root).then_some(())).is_some()
    }

    #[inline(always)]
    pub fn syscall(self, registers: u64) -> Option<u64> {
        field::<u32>(registers, self.scope.syscall_number).map(u64::from)
    }

    /// Such calls go by other numbers.
    #[inline(always)]
    pub fn is_in_32_bit_call(self) -> bool {
        field::<u32>(self.address, self.scope.thread_status).unwrap_or(0) & self.scope.compat_bit
            != 0
    }

    #[inline(always)]
    pub fn first_argument(self, registers: u64) -> Option<u64> {
        field(registers, self.scope.first_argument)
    }

    /// Its id in the PID namespace of its tracer, if it has one.
    #[inline(always)]
    pub fn id_for_tracer(self) -> Option<u32> {
        let ids = &self.scope.ids;
        let tracers = field(field(self.address, self.scope.parent)?, ids.pid)?;
        let further = ids.stride.wrapping_mul(field(tracers, ids.level)?);
        field(field(self.address, ids.pid)?, ids.first_id.wrapping_add(further))
    }

    /// The file that the call's first argument is the descriptor of, or zero.
    #[inline(always)]
    pub fn file(self, registers: u64) -> u64 {
        let descriptor = self.first_argument(registers).unwrap_or(u64::MAX);
        files::of_descriptor(self.address, descriptor as u32, &self.scope.files)
    }
}
