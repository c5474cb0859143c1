//! How a packet finds its way back after the agent has held it.
//!
//! A TAP device carries nothing but the frame. So the frame's MAC addresses give way to a
//! [`Ticket`], which names the [`Route`] that holds them and all else that would be lost.

/// How many routes can be in use.
pub const ROUTES: u32 = 1024;

/// Where a packet was taken from.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Route {
    /// The frame's destination and source.
    pub macs: [u16; 6],
    /// The interface's index.
    pub interface: u32,
    /// Non-zero if it was leaving.
    pub outbound: u32,
    /// The firewall mark.
    pub mark: u32,
    /// The queueing priority.
    pub priority: u32,
}

/// Where the running kernel has what tells whether a NAT has changed a packet. Zero if unknown.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct TrackingOffsets {
    /// A packet's tracked connection.
    pub connection: u16,
    /// That one's status.
    pub status: u16,
}

/// Takes the place of a frame's MAC addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Ticket {
    /// When the packet was taken, in wrapping microseconds of the monotonic clock.
    pub taken_at: u32,
    /// The index of its route, and [`Self::REPLY`].
    pub route: u16,
    /// Counts packets. The segments of one offloaded packet share it.
    pub number: u16,
    /// A bit for each slot whose fault matched.
    pub faults: u8,
    /// A bit for each of those that matched it as a packet that the target sends.
    pub outbound: u8,
    /// The owner of the peer's socket, for a fault that names peers that way.
    pub peer: u8,
    /// How many bytes of a tunnel's outer headers follow the EtherType, for the agent to remove.
    pub outer: u8,
}

impl Ticket {
    /// Its size.
    pub const BYTES: usize = 12;

    /// Set by the agent on a reply, which goes back the way that the packet came.
    pub const REPLY: u16 = 1 << 15;

    /// Reads the start of a frame.
    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        let [a, b, c, d, e, f, g, h, faults, outbound, peer, outer] = bytes;
        let (route, number) = (u16::from_le_bytes([e, f]), u16::from_le_bytes([g, h]));
        let taken_at = u32::from_le_bytes([a, b, c, d]);
        Self { taken_at, route, number, faults, outbound, peer, outer }
    }

    /// The start of a frame.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let [a, b, c, d] = self.taken_at.to_le_bytes();
        let ([e, f], [g, h]) = (self.route.to_le_bytes(), self.number.to_le_bytes());
        [a, b, c, d, e, f, g, h, self.faults, self.outbound, self.peer, self.outer]
    }

    /// When the packet was taken, in nanoseconds, given a time soon after.
    pub fn taken_before(self, now: u64) -> u64 {
        let age = ((now / 1_000) as u32).wrapping_sub(self.taken_at).cast_signed();
        (now / 1_000).saturating_add_signed(-i64::from(age)) * 1_000
    }
}

/// A returning packet's `tc_index`, until it reaches the program that took it. The firewall mark
/// belongs to the user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Tag(pub u32);

impl Tag {
    const FAMILY: u32 = 0xd000;

    /// A tag that differs from those of the 4,095 numbers after this one.
    pub fn new(number: u32) -> Self {
        Self(Self::FAMILY | number & 0x0fff)
    }

    /// Whether any copy of the programs set it.
    #[inline(always)]
    pub fn is_set(self) -> bool {
        self.0 & 0xf000 == Self::FAMILY
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_reads_back_and_its_time_survives_the_wrap() {
        let bytes = [0xff, 0xff, 0xff, 0xff, 5, 6, 7, 8, 9, 10, 11, 12];
        let ticket = Ticket::from_bytes(bytes);
        assert_eq!(ticket.to_bytes(), bytes);
        let taken = ((3 << 32) - 1) * 1_000;
        assert_eq!([taken + 7_500, taken - 1].map(|now| ticket.taken_before(now)), [taken; 2]);
    }
}
