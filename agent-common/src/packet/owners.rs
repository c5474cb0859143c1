//! Who holds the sockets at a packet's two ends, for faults between processes on one host.

use super::{Address, Headers, Sight};
use crate::lineage::Lineage;

/// Neither the target nor a peer.
pub const STRANGER: u32 = 0;
/// The fault's target.
pub const TARGET: u32 = 1;
/// The first peer. The others follow, up to 255.
pub const FIRST_PEER: u32 = 2;

/// How many sockets and connections are remembered. Those used least lately give way.
pub const REMEMBERED: u32 = 1 << 15;

/// The owners of a packet's two ends.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Ends {
    /// The sender's.
    pub from: u32,
    /// The receiver's.
    pub to: u32,
}

impl Ends {
    /// Those of a reply.
    #[inline(always)]
    pub fn reversed(self) -> Self {
        Self { from: self.to, to: self.from }
    }

    /// The other end's, for one that sends the packet or else receives it.
    #[inline(always)]
    pub fn remote(self, outbound: bool) -> u32 {
        if outbound { self.to } else { self.from }
    }

    /// Whether one of them is the target.
    #[inline(always)]
    pub fn has_target(self) -> bool {
        self.from == TARGET || self.to == TARGET
    }

    /// A target's talk with itself is not its network.
    #[inline(always)]
    pub fn leads_from_target(self) -> bool {
        self.from == TARGET && self.to != TARGET
    }

    /// The receiver is a peer.
    #[inline(always)]
    pub fn leads_to_peer(self) -> bool {
        self.to >= FIRST_PEER
    }
}

/// What stands for an owner where peers are counted.
#[inline(always)]
pub fn as_peer(owner: u32) -> Address {
    Address([0, owner.into()])
}

/// The local end of a socket.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Endpoint {
    /// Its address; zero for any, of either IP version.
    pub address: Address,
    /// Its IP protocol. Zero, with zero ports, marks an address of the namespace.
    pub protocol: u32,
    /// Its port.
    pub port: u16,
    /// The other end's port, or zero for a socket that takes any. Connections of different
    /// processes can share a local port.
    pub remote_port: u16,
}

impl Endpoint {
    /// The end that sends a packet.
    #[inline(always)]
    pub fn sending(headers: &Headers) -> Self {
        let Headers { source: address, protocol, source_port: port, .. } = *headers;
        Self { address, protocol, port, remote_port: headers.destination_port }
    }

    /// The end that receives it.
    #[inline(always)]
    pub fn receiving(headers: &Headers) -> Self {
        let Headers { destination: address, protocol, destination_port: port, .. } = *headers;
        Self { address, protocol, port, remote_port: headers.source_port }
    }
}

/// A record that an endpoint is somebody's. Nothing notes a socket's end, so the latest one holds.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Claim {
    /// Since when.
    pub since: u64,
    /// Whose it is.
    pub owner: u64,
}

impl Claim {
    #[inline(always)]
    fn or_later(self, other: Option<Self>) -> Self {
        other.filter(|other| other.since > self.since).unwrap_or(self)
    }
}

/// The claims that have been made. The kernel programs and the agent read them alike.
pub trait Claims {
    /// That on an endpoint which takes any remote port.
    fn bound(&self, endpoint: &Endpoint) -> Option<Claim>;

    /// That on one end of a connection.
    fn connected(&self, endpoint: &Endpoint) -> Option<Claim>;

    /// The latest that covers an endpoint.
    #[inline(never)]
    fn holder(&self, endpoint: &Endpoint, surely_local: bool) -> Claim {
        let bound = Endpoint { remote_port: 0, ..*endpoint };
        // A packet that is only passing through may be for the same port on another host.
        let is_local =
            surely_local || self.bound(&Endpoint { protocol: 0, port: 0, ..bound }).is_some();
        let latest = self.connected(endpoint).unwrap_or_default().or_later(self.bound(&bound));
        let any = Endpoint { address: Address::default(), ..bound };
        if is_local { latest.or_later(self.bound(&any)) } else { latest }
    }

    /// The owners of those ends of a packet that are in this namespace.
    #[inline(always)]
    fn ends(&self, headers: &Headers, sight: Sight, is_multicast: bool) -> Ends {
        let (mut ends, has_ports) = (Ends::default(), headers.has(Headers::PORTS));
        if has_ports && (sight.outbound || sight.loopback) {
            ends.from = self.holder(&Endpoint::sending(headers), sight.loopback).owner as u32;
        }
        if has_ports && (!sight.outbound || sight.loopback) {
            let surely_local = sight.loopback || is_multicast;
            ends.to = self.holder(&Endpoint::receiving(headers), surely_local).owner as u32;
        }
        ends
    }

    /// The same for a packet that the namespace's NAT changes. A socket is bound to its own side
    /// of the NAT, but a connection can have been claimed on the other.
    #[inline(always)]
    fn translated_ends(&self, before: &Headers, after: &Headers, sight: Sight) -> Ends {
        let owner = |near: Endpoint, far: Endpoint| {
            self.holder(&near, true).or_later(self.connected(&far)).owner as u32
        };
        let (mut ends, has_ports) = (Ends::default(), before.has(Headers::PORTS));
        if has_ports && (sight.outbound || sight.loopback) {
            ends.from = owner(Endpoint::sending(before), Endpoint::sending(after));
        }
        if has_ports && (!sight.outbound || sight.loopback) {
            ends.to = owner(Endpoint::receiving(after), Endpoint::receiving(before));
        }
        ends
    }
}

/// What is known of a socket.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Socket {
    /// Whose it is.
    pub owner: u32,
    /// Non-zero once its port has been claimed.
    pub has_port: u32,
}

/// Where the running kernel's structures have the fields that lead from a packet to its socket.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct SocketOffsets {
    /// A packet's `sock`.
    pub sock: u32,
    /// Its type, such as raw.
    pub kind: u32,
    /// Its port.
    pub port: u32,
    /// Its namespace.
    pub netns: u32,
    /// That one's cookie.
    pub netns_cookie: u32,
    /// The `socket` that a process holds it by, which all paths of Multipath TCP share.
    pub socket: u32,
    /// The inode that lies beside that one.
    pub inode: u32,
    /// Its number.
    pub inode_number: u32,
}

/// Fixed when the programs are loaded.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Setup {
    /// The kernel's cookie for the namespace. Zero if no fault goes by owner.
    pub netns: u64,
    /// For parties that are processes.
    pub lineage: Lineage,
    /// For all parties.
    pub sockets: SocketOffsets,
}

impl Setup {
    /// No fault goes by owner.
    pub const NONE: Self = Self {
        netns: 0,
        lineage: Lineage::NONE,
        sockets: SocketOffsets {
            sock: 0,
            kind: 0,
            port: 0,
            netns: 0,
            netns_cookie: 0,
            socket: 0,
            inode: 0,
            inode_number: 0,
        },
    };
}
