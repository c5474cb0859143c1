//! Tells the frames of the namespace's macvlans from others on the interface that they sit on.

use aya_ebpf::{
    macros::map,
    maps::{Array, HashMap},
};

use crate::buffer::Buffer;

/// Their MAC addresses. The agent fills it.
#[map]
static MACVLANS: HashMap<[u8; 6], u8> = HashMap::with_max_entries(1024, 0);
/// How many there are, which is quicker to read.
#[map]
static MACVLAN_COUNT: Array<u32> = Array::with_max_entries(1, 0);

/// Whether the frame is from one of them, or else to one.
#[inline(always)]
pub fn have(buffer: &Buffer, outbound: bool) -> bool {
    let own_address = || buffer.0.load::<[u8; 6]>(if outbound { 6 } else { 0 });
    MACVLAN_COUNT.get(0).is_some_and(|count| *count != 0)
        && own_address().is_ok_and(|address| MACVLANS.get_ptr(address).is_some())
}
