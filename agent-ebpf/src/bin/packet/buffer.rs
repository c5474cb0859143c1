//! Safe forms of what the programs do with the kernel's packet buffer.

use aya_ebpf::{
    bindings::{__sk_buff, bpf_hdr_start_off::BPF_HDR_START_NET},
    helpers::{bpf_redirect, bpf_skb_load_bytes, bpf_skb_load_bytes_relative},
    programs::TcContext,
};
use landfall_agent_common::packet::{Headers, Packet};

/// Read as a [`Packet`], it starts at the link's header.
pub struct Buffer(pub TcContext);

/// A buffer read from its network header, whatever its link puts before that.
pub struct Bare<'a>(pub &'a Buffer);

/// The verdict that sends the packet to an interface.
#[inline(always)]
pub fn redirect(interface: u32, flags: u32) -> i32 {
    // SAFETY: the helper takes plain numbers.
    unsafe { bpf_redirect(interface, flags.into()) as i32 }
}

macro_rules! fields {
    ($($getter:ident $(, $setter:ident)?: $field:ident;)*) => {$(
        #[inline(always)]
        pub fn $getter(&self) -> u32 {
            // SAFETY: the context points at the packet for as long as the program runs.
            unsafe { (&raw const (*self.raw()).$field).read_volatile() }
        }

        $(#[inline(always)]
        pub fn $setter(&self, value: u32) {
            // SAFETY: as for reading.
            unsafe { (&raw mut (*self.raw()).$field).write_volatile(value) }
        })?
    )*};
}

impl Buffer {
    fields! {
        length: len;
        interface: ifindex;
        arrived_on: ingress_ifindex;
        protocol: protocol;
        packet_type: pkt_type;
        counted_segments: gso_segs;
        segment_size: gso_size;
        mark, set_mark: mark;
        priority, set_priority: priority;
        tc_index, set_tc_index: tc_index;
    }

    #[inline(always)]
    pub fn raw(&self) -> *mut __sk_buff {
        self.0.skb.skb
    }

    #[inline(always)]
    pub fn ether_type(&self) -> u16 {
        u16::from_be(self.protocol() as u16)
    }

    /// Of an inbound packet.
    #[inline(always)]
    pub fn is_multicast(&self) -> bool {
        const BROADCAST: u32 = 1;
        const MULTICAST: u32 = 2;
        matches!(self.packet_type(), BROADCAST | MULTICAST)
    }

    #[inline(always)]
    pub fn segments(&self, headers: &Headers) -> u32 {
        match (self.counted_segments(), self.segment_size()) {
            // One that user space wrote is counted only when it is next sent.
            (0, size @ 1..) => self.length().saturating_sub(headers.payload).div_ceil(size).max(1),
            (counted, _) => counted.max(1),
        }
    }
}

impl Packet for Buffer {
    #[inline(always)]
    fn words<const N: usize>(&self, offset: u32) -> Option<[u32; N]> {
        // The verifier needs a bound on the offset, which the compiler must not reason away.
        const DIRECT_REACH: usize = 1 << 10;
        let offset = core::hint::black_box(offset as usize);
        if offset < DIRECT_REACH {
            let start = self.0.data() + offset;
            if start + 4 * N <= self.0.data_end() {
                // SAFETY: the words are inside the packet, and BPF loads need no alignment.
                let word = |index| unsafe { (start as *const u32).add(index).read_volatile() };
                return Some(core::array::from_fn(word));
            }
        }
        let mut words = [0; N];
        let (into, length) = (words.as_mut_ptr().cast(), 4 * N as u32);
        // SAFETY: the helper writes at most `length` bytes.
        let status = unsafe { bpf_skb_load_bytes(self.raw().cast(), offset as u32, into, length) };
        (status == 0).then_some(words)
    }
}

impl Packet for Bare<'_> {
    #[inline(always)]
    fn words<const N: usize>(&self, offset: u32) -> Option<[u32; N]> {
        let mut words = [0; N];
        let (buffer, into, length) = (self.0.raw().cast(), words.as_mut_ptr().cast(), 4 * N as u32);
        // SAFETY: the helper writes at most `length` bytes.
        let status =
            unsafe { bpf_skb_load_bytes_relative(buffer, offset, into, length, BPF_HDR_START_NET) };
        (status == 0).then_some(words)
    }
}
