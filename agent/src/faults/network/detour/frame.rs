//! A packet on its detour.

use landfall_agent_common::packet::{Address, Headers, Ticket};
use landfall_protocol::Nanos;

/// A TAP puts a `virtio_net_hdr` before each frame, which describes its offloads.
pub const OFFLOAD_HEADER: usize = 10;
/// Where it says how long the frame's headers are, and where checksumming starts.
const OFFSETS_IN_OFFLOAD_HEADER: [usize; 2] = [2, 6];

#[derive(Clone)]
pub struct Frame {
    /// As the TAP gives and takes them.
    pub bytes: Vec<u8>,
    pub ticket: Ticket,
    pub headers: Headers,
    /// When it reached the fault that has it now, had the agent taken no time.
    pub at: Nanos,
}

/// One direction of a conversation.
pub type Flow = (Address, Address, u32, u32);

impl Frame {
    /// `None` for what the TAP sent on its own account.
    pub fn parse(bytes: &[u8], now: Nanos) -> Option<Self> {
        let ticket = Ticket::from_bytes(*bytes.get(OFFLOAD_HEADER..)?.first_chunk()?);
        let (head, rest) = bytes.split_at_checked(OFFLOAD_HEADER + Headers::ETHERNET as usize)?;
        let mut bytes = [head, rest.get(ticket.outer.into()..)?].concat();
        for at in OFFSETS_IN_OFFLOAD_HEADER {
            let offset = u16::from_ne_bytes([bytes[at], bytes[at + 1]]);
            bytes[at..][..2]
                .copy_from_slice(&offset.saturating_sub(ticket.outer.into()).to_ne_bytes());
        }
        let (ethernet, mut headers) = (&bytes[OFFLOAD_HEADER..], Headers::default());
        headers.read_frame(ethernet)?;
        headers.end = headers.end.min(ethernet.len() as u32);
        Some(Self { bytes, ticket, headers, at: ticket.taken_before(now) })
    }

    /// What the offsets in the headers count from.
    pub fn ethernet(&self) -> &[u8] {
        &self.bytes[OFFLOAD_HEADER..]
    }

    pub fn ethernet_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[OFFLOAD_HEADER..]
    }

    pub fn length(&self) -> u32 {
        self.ethernet().len() as u32
    }

    pub fn payload_length(&self) -> u32 {
        self.headers.end.saturating_sub(self.headers.payload)
    }

    pub fn segments(&self) -> u32 {
        match u16::from_ne_bytes([self.bytes[4], self.bytes[5]]) {
            0 => 1,
            size => self.payload_length().div_ceil(size.into()).max(1),
        }
    }

    /// With headers for each segment.
    pub fn wire_length(&self) -> u64 {
        u64::from(self.length()) + u64::from(self.segments() - 1) * u64::from(self.headers.payload)
    }

    pub fn flow(&self) -> Flow {
        let headers = &self.headers;
        (headers.source, headers.destination, headers.protocol, headers.ports())
    }

    /// Whether the fault in `slot` sees it as a packet that its target sends.
    pub fn is_outbound(&self, slot: u32) -> bool {
        self.ticket.outbound >> slot & 1 == 1
    }

    pub fn is_for(&self, slot: u32) -> bool {
        self.ticket.faults >> slot & 1 == 1
    }
}
