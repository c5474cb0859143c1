//! Follows who holds which socket, for faults that name processes or cgroups.
//!
//! A packet is often sent or received in some other task's time, and on an interface it may have
//! no socket. So a socket's owner is noted when the socket is made or bound, its endpoints are
//! claimed for that owner, and packets are looked up by address and port.

use aya_ebpf::{
    EbpfContext, Global,
    helpers::{bpf_get_current_ancestor_cgroup_id, bpf_get_netns_cookie},
    macros::{cgroup_sock, map},
    maps::{HashMap, LruHashMap},
    programs::SockContext,
};
use landfall_agent_common::lineage::GENERATIONS;
use landfall_agent_common::packet::{
    Address, Headers,
    owners::{Claim, Claims, Endpoint, STRANGER, Setup, Socket},
};
use landfall_agent_ebpf::{field, find_in_lineage, now};

use crate::buffer::{Bare, Buffer};

#[unsafe(no_mangle)]
static OWNERS: Global<Setup> = Global::new(Setup::NONE);

// The agent sizes these maps.
/// The owner that each process or cgroup is.
#[map]
static PARTIES: HashMap<u64, u32> = HashMap::with_max_entries(1, 0);
/// By inode: the parties' sockets, and those made in the namespace since the programs were loaded.
#[map]
static SOCKETS: LruHashMap<u64, Socket> = LruHashMap::with_max_entries(1, 0);
/// Apart from the connections, whose number could crowd out a quiet listener.
#[map]
static BOUND: LruHashMap<Endpoint, Claim> = LruHashMap::with_max_entries(1, 0);
#[map]
static CONNECTED: LruHashMap<Endpoint, Claim> = LruHashMap::with_max_entries(1, 0);

pub const ALLOW: i32 = 1;

/// The claims in the maps.
pub struct Noted;

impl Claims for Noted {
    #[inline(always)]
    fn bound(&self, endpoint: &Endpoint) -> Option<Claim> {
        copied(BOUND.get_ptr(endpoint))
    }

    #[inline(always)]
    fn connected(&self, endpoint: &Endpoint) -> Option<Claim> {
        copied(CONNECTED.get_ptr(endpoint))
    }
}

#[inline(always)]
pub fn are_followed() -> bool {
    OWNERS.load().netns != 0
}

#[cgroup_sock(sock_create)]
pub fn landfall_socket(context: SockContext) -> i32 {
    note_owner(&context, false);
    ALLOW
}

#[cgroup_sock(post_bind4)]
pub fn landfall_bind4(context: SockContext) -> i32 {
    // SAFETY: the context points at the socket for as long as the program runs.
    on_bind(&context, Address::v4(unsafe { (*context.sock).src_ip4 }))
}

#[cgroup_sock(post_bind6)]
pub fn landfall_bind6(context: SockContext) -> i32 {
    // SAFETY: as above. The kernel allows one word at a time.
    let word =
        |index: usize| unsafe { (&raw const (*context.sock).src_ip6[index]).read_volatile() };
    on_bind(&context, Address::v6([word(0), word(1), word(2), word(3)]))
}

#[inline(always)]
fn on_bind(context: &SockContext, address: Address) -> i32 {
    // SAFETY: the context points at the socket for as long as the program runs.
    let (protocol, port) = unsafe { ((*context.sock).protocol, (*context.sock).src_port as u16) };
    if port != 0 {
        let owner = note_owner(context, true);
        let address = if address == Address::v4(0) { Address::default() } else { address };
        if is_in_namespace(context) {
            claim(&Endpoint { address, protocol, port, remote_port: 0 }, owner);
        }
    }
    ALLOW
}

/// Takes the socket to be the running task's, and returns that owner.
#[inline(always)]
fn note_owner(context: &SockContext, has_port: bool) -> u32 {
    let owner = current_owner();
    if (owner != STRANGER || is_in_namespace(context))
        && let Some(inode) = inode(context.sock as u64)
    {
        let _ = SOCKETS.insert(inode, Socket { owner, has_port: has_port.into() }, 0);
    }
    owner
}

#[inline(always)]
fn inode(sock: u64) -> Option<u64> {
    let offsets = OWNERS.load().sockets;
    field(field(sock, offsets.socket)?, offsets.inode + offsets.inode_number)
}

#[inline(always)]
pub fn claim(endpoint: &Endpoint, owner: u32) {
    let claim = Claim { since: now(), owner: owner.into() };
    let _ = match endpoint.remote_port {
        0 => BOUND.insert(endpoint, claim, 0),
        _ => CONNECTED.insert(endpoint, claim, 0),
    };
}

#[inline(always)]
fn is_in_namespace(context: &SockContext) -> bool {
    // SAFETY: the helper takes the context.
    unsafe { bpf_get_netns_cookie(context.as_ptr()) == OWNERS.load().netns }
}

/// The nearest party above the running task: a process, or else a cgroup.
#[inline(never)]
fn current_owner() -> u32 {
    find_in_lineage(&OWNERS.load().lineage, party).or_else(ancestor_cgroup).unwrap_or(STRANGER)
}

#[inline(always)]
fn ancestor_cgroup() -> Option<u32> {
    // SAFETY: the helper takes a plain number.
    (0..GENERATIONS as i32)
        .rev()
        .find_map(|level| party(unsafe { bpf_get_current_ancestor_cgroup_id(level) }))
}

#[inline(always)]
fn party(key: u64) -> Option<u32> {
    copied(PARTIES.get_ptr(key))
}

#[inline(always)]
fn copied<T: Copy>(value: Option<*const T>) -> Option<T> {
    // SAFETY: the pointer is to a map value.
    value.map(|value| unsafe { *value })
}

/// The socket that sends or receives a packet.
pub struct Held {
    pub owner: u32,
    /// It is in the fault's namespace.
    pub is_here: bool,
    /// It has no endpoint of its own, and gets copies of what is for other sockets.
    pub is_raw: bool,
}

/// `None` for a socket whose owner was never noted, such as one that a listener accepted. Otherwise
/// it reads the packet's headers too.
#[inline(always)]
pub fn of_packet(buffer: &Buffer, headers: &mut Headers) -> Option<Held> {
    const RAW: u16 = 3;
    let Setup { netns, sockets: offsets, .. } = OWNERS.load();
    let sock = field(buffer.raw() as u64, offsets.sock)?;
    let inode = inode(sock)?;
    let Socket { owner, has_port } = copied(SOCKETS.get_ptr(inode))?;
    let is_here = field(field(sock, offsets.netns)?, offsets.netns_cookie) == Some(netns);
    let is_raw = field(sock, offsets.kind) == Some(RAW);
    headers.read(&Bare(buffer), buffer.ether_type(), 0)?;
    core::hint::black_box(&mut *headers);
    if has_port == 0 && is_here && !is_raw && headers.protocol == Headers::UDP {
        // One that was never bound has got its port by sending, and anybody can send to that.
        let port = field(sock, offsets.port)?;
        let any = Endpoint { protocol: Headers::UDP, port, ..Endpoint::default() };
        if Noted.bound(&any).unwrap_or_default().owner != owner.into() {
            claim(&any, owner);
        }
        let _ = SOCKETS.insert(inode, Socket { owner, has_port: 1 }, 0);
    }
    Some(Held { owner, is_here, is_raw })
}
