//! Map types and matching logic shared by the agent and its kernel programs.
//!
//! Nothing here needs a kernel, so the decisions that the programs make are tested on the host.
#![cfg_attr(not(test), no_std)]

pub mod bypass;
pub mod calls;
pub mod chance;
pub mod files;
pub mod lease;
pub mod lineage;
pub mod packet;
pub mod syncs;

#[cfg(feature = "user")]
#[expect(unsafe_code, reason = "aya copies map values as bytes")]
mod pod {
    macro_rules! pod {
        ($($shared:ty),*) => {
            // SAFETY: each type is `repr(C)`, holds only integers and has no padding.
            $(unsafe impl aya::Pod for $shared {})*
        };
    }

    pod!(
        crate::lease::Lease,
        crate::packet::Rule,
        crate::packet::Tally,
        crate::packet::PeerKey,
        crate::packet::NetworkKey,
        crate::packet::Route,
        crate::packet::owners::Endpoint,
        crate::packet::owners::Claim,
        crate::packet::owners::Setup,
        crate::packet::owners::Socket,
        crate::packet::PeerCount,
        crate::packet::Flow,
        crate::packet::TrackingOffsets,
        crate::packet::StrayKey,
        crate::packet::StrayCount,
        crate::bypass::Interest,
        crate::bypass::Layout,
        crate::calls::Note,
        crate::calls::Operands,
        crate::calls::Rule,
        crate::calls::Scope,
        crate::calls::SyscallSet,
        crate::calls::Tally,
        crate::calls::ThreadKey,
        crate::calls::Timing,
        crate::files::Automaton,
        crate::files::FileRecord,
        crate::files::FileSource,
        crate::syncs::Setup,
        crate::syncs::Tally
    );
}
