//! Makes a target's quiet TCP connections send a packet, which a reset can then replace. Only a packet
//! tells a connection's sequence numbers, and TCP answers one from outside its window with its own.

use std::{
    collections::HashSet,
    net::{IpAddr, SocketAddr},
    os::fd::AsRawFd,
};

use anyhow::{Context, Result};
use etherparse::{PacketBuilder, TcpHeaderSlice};
use landfall_agent_common::packet::Headers;
use landfall_protocol::{PacketFault, Ports};
use nix::sys::socket::{
    self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, SockaddrStorage,
};
use procfs::{net::TcpState, process::Process};

use super::{owners::socket_inodes, rule};
use crate::{sys::Netns, target::Processes};

/// The sequence number, the acknowledged one and the window, by which a probe is known.
const MARK: (u32, u32, u16) = (0x6c61_6e64, 0x6661_6c6c, 0x2121);
const HOP_LIMIT: u8 = 64;

/// With `owner`, only the connections that those processes hold.
pub fn probe(netns: &Netns, fault: &PacketFault, owner: Option<&Processes>) -> Result<()> {
    let pids = owner.map(Processes::list).transpose()?;
    let held = pids.map(|pids| HashSet::<_>::from_iter(pids.into_iter().flat_map(socket_inodes)));
    // A transparent proxy's socket has another host's address, to which nothing may be sent.
    let addresses = netns.addresses()?;
    let is_here = |ip: IpAddr| ip.is_loopback() || addresses.contains(&ip);
    netns.enter(|| {
        let thread = Process::new(nix::unistd::gettid().as_raw())?;
        for entry in thread.tcp()?.into_iter().chain(thread.tcp6().unwrap_or_default()) {
            let [local, remote] = [entry.local_address, entry.remote_address]
                .map(|it| SocketAddr::new(it.ip().to_canonical(), it.port()));
            let is_held = held.as_ref().is_none_or(|held| held.contains(&entry.inode));
            if entry.state == TcpState::Established
                && is_held
                && is_here(local.ip())
                && is_selected(fault, local, remote)
            {
                send(remote, local).with_context(|| {
                    format!("cannot reach the connection from {local} to {remote}")
                })?;
            }
        }
        Ok(())
    })
}

pub fn is_probe(headers: &Headers, transport: &[u8]) -> bool {
    let is_marked = |it: TcpHeaderSlice| {
        (it.sequence_number(), it.acknowledgment_number(), it.window_size()) == MARK
    };
    headers.protocol == Headers::TCP && TcpHeaderSlice::from_slice(transport).is_ok_and(is_marked)
}

fn is_selected(
    PacketFault { packets, .. }: &PacketFault,
    local: SocketAddr,
    remote: SocketAddr,
) -> bool {
    let has_port = |ranges: &[Ports]| {
        ranges
            .iter()
            .any(|it| [local, remote].iter().any(|end| (it.first..=it.last).contains(&end.port())))
    };
    (packets.ports.is_empty() || has_port(&packets.ports))
        && !has_port(&packets.except_ports)
        && (packets.peers.is_empty()
            || rule::holds(&packets.peers, remote.is_ipv6(), remote.ip().into()))
}

/// `to` is in this thread's namespace, so the probe never leaves that.
fn send(from: SocketAddr, to: SocketAddr) -> Result<()> {
    let (family, ip) = match (from.ip(), to.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => {
            (AddressFamily::Inet, PacketBuilder::ipv4(from.octets(), to.octets(), HOP_LIMIT))
        }
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            (AddressFamily::Inet6, PacketBuilder::ipv6(from.octets(), to.octets(), HOP_LIMIT))
        }
        _ => return Ok(()),
    };
    let mut packet = Vec::new();
    ip.tcp(from.port(), to.port(), MARK.0, MARK.2).ack(MARK.1).write(&mut packet, &[])?;
    let raw = socket::socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::Raw)?;
    let address = SockaddrStorage::from(SocketAddr::new(to.ip(), 0));
    Ok(socket::sendto(raw.as_raw_fd(), &packet, &address, MsgFlags::empty()).map(drop)?)
}
