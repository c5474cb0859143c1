//! IP addresses in a form that kernel programs compare and hash in a few instructions.

use core::net::{IpAddr, Ipv6Addr};

/// The bytes of an IPv6 address, or of an IPv4 address in its `::ffff:a.b.c.d` form, read as two
/// little-endian words.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialOrd, Ord)]
#[expect(clippy::derived_hash_with_manual_eq, reason = "the comparison is the derived one")]
#[repr(C)]
pub struct Address(pub [u64; 2]);

impl PartialEq for Address {
    // The derived form calls `memcmp`, which is a loop over bytes here.
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        (self.0[0] ^ other.0[0]) | (self.0[1] ^ other.0[1]) == 0
    }
}

impl Address {
    /// From the word in an IPv4 header.
    #[inline(always)]
    pub fn v4(word: u32) -> Self {
        Self([0, u64::from(word) << 32 | 0xffff_0000])
    }

    /// From the words in an IPv6 header.
    #[inline(always)]
    pub fn v6([a, b, c, d]: [u32; 4]) -> Self {
        Self([u64::from(b) << 32 | u64::from(a), u64::from(d) << 32 | u64::from(c)])
    }

    /// The words for [`Self::v6`].
    #[inline(always)]
    pub fn words(self) -> [u32; 4] {
        let Self([high, low]) = self;
        [high as u32, (high >> 32) as u32, low as u32, (low >> 32) as u32]
    }

    /// The mask that keeps this many leading bits.
    pub fn mask(bits: u32) -> Self {
        Ipv6Addr::from_bits(!u128::MAX.checked_shr(bits).unwrap_or(0)).into()
    }

    /// The bits that `mask` keeps.
    #[inline(always)]
    pub fn masked(self, mask: Self) -> Self {
        Self([self.0[0] & mask.0[0], self.0[1] & mask.0[1]])
    }

    /// Not multicast, not a broadcast that loopback can carry, and not tied to one IPv6 link.
    #[inline(always)]
    pub fn is_plain_unicast(self) -> bool {
        const LOOPBACK_BROADCAST: u32 = u32::from_le_bytes([127, 255, 255, 255]);
        let ipv4 = (self.0[1] >> 32) as u32;
        match self == Self::v4(ipv4) {
            true => (ipv4 as u8) < 224 && ipv4 != LOOPBACK_BROADCAST,
            false => (self.0[0] as u8) < 0xfe,
        }
    }

    /// A hash whose upper bits are the good ones.
    #[inline(always)]
    pub fn mixed(self, salt: u64) -> u64 {
        (self.0[0].wrapping_mul(0xbf58_476d_1ce4_e5b9).rotate_left(32) ^ self.0[1] ^ salt)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    /// Its sixteen bytes as an address.
    #[inline(always)]
    pub fn ipv6(self) -> Ipv6Addr {
        Ipv6Addr::from((u128::from(self.0[1]) << 64 | u128::from(self.0[0])).to_le_bytes())
    }
}

impl From<Ipv6Addr> for Address {
    fn from(address: Ipv6Addr) -> Self {
        let bytes = u128::from_le_bytes(address.octets());
        Self([bytes as u64, (bytes >> 64) as u64])
    }
}

impl From<IpAddr> for Address {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().into(),
            IpAddr::V6(address) => address.into(),
        }
    }
}

impl From<Address> for IpAddr {
    fn from(address: Address) -> Self {
        address.ipv6().to_canonical()
    }
}
