//! Reads the kernel's connection tracking, which knows what a namespace's NAT makes of each flow.

use std::{
    fs, io,
    os::fd::{AsFd, OwnedFd},
};

use anyhow::Result;
use landfall_agent_common::packet::{Address, Headers};
use rtnetlink::packet_core::NLM_F_DUMP;

use crate::sys::{Netlink, Netns, netlink::attribute};

// From linux/netfilter/nfnetlink_conntrack.h.
const NEW: u16 = 0x100;
const GET: u16 = 0x101;
const NEW_AND_DESTROY_GROUPS: [u32; 2] = [1, 3];
const ORIGINAL: u16 = 1;
const REPLY: u16 = 2;
const STATUS: u16 = 3;
const SEEN_REPLY: u32 = 1 << 1;
/// As a request, all zeros ask for both IP versions.
const HEADER_BYTES: usize = 4;

/// Enough for tens of thousands of connections. It takes memory only while they wait.
const EVENT_BUFFER_BYTES: usize = 32 << 20;

pub struct Conntrack {
    netns: Netns,
    requests: Netlink,
    events: Netlink,
    /// Why the kernel will send no events, if so.
    pub why_no_events: Option<String>,
}

pub struct Connection {
    /// The first packet, before the NAT and after it.
    pub before: Headers,
    pub after: Headers,
    /// As the kernel described it.
    message: Vec<u8>,
}

impl Conntrack {
    /// `None` on a kernel without a firewall.
    pub fn open(netns: &Netns) -> Result<Option<Self>> {
        let events = match Netlink::for_netfilter(netns) {
            Err(_) if setting(netns, "count")?.is_none() => return Ok(None),
            events => events?,
        };
        // This loads the kernel's modules, and so comes before their setting is read.
        let subscribed = events.subscribe(&NEW_AND_DESTROY_GROUPS, EVENT_BUFFER_BYTES);
        let why_no_events = match (subscribed, setting(netns, "events")?) {
            (Err(error), _) => Some(error.to_string()),
            (_, None | Some(0)) => Some("net.netfilter.nf_conntrack_events is off".into()),
            _ => None,
        };
        let requests = Netlink::for_netfilter(netns)?;
        Ok(Some(Self { netns: netns.clone(), requests, events, why_no_events }))
    }

    /// Becomes readable when an event arrives.
    pub fn descriptor(&self) -> io::Result<OwnedFd> {
        self.events.as_fd().try_clone_to_owned()
    }

    pub fn list(&mut self) -> Result<Vec<Connection>> {
        // Listing goes through a table that all namespaces share, however few are this one's.
        if setting(&self.netns, "count")?.unwrap_or(0) == 0 {
            return Ok(Vec::new());
        }
        let all = self.requests.request_raw(GET, NLM_F_DUMP, &[0; HEADER_BYTES])?;
        Ok(all.into_iter().filter_map(Connection::parse).collect())
    }

    /// The next connection that has begun (true) or ended (false). `None` once all has been read,
    /// and an error if some was lost.
    pub fn next_event(&self) -> io::Result<Option<(bool, Connection)>> {
        while let Some((kind, message)) = self.events.next_event()? {
            if let Some(connection) = Connection::parse(message) {
                return Ok(Some((kind == NEW, connection)));
            }
        }
        Ok(None)
    }

    /// False only if it is certain that the other end has not answered yet.
    pub fn may_have_answered(&mut self, connection: &Connection) -> bool {
        let found = self.requests.request_raw(GET, 0, &connection.message).unwrap_or_default();
        let status = found.first().and_then(|it| attribute(it.get(HEADER_BYTES..)?, STATUS));
        let status = status.and_then(<[u8]>::first_chunk).copied().map(u32::from_be_bytes);
        status.is_none_or(|status| status & SEEN_REPLY != 0)
    }
}

fn setting(netns: &Netns, name: &str) -> Result<Option<u64>> {
    let path = format!("/proc/sys/net/netfilter/nf_conntrack_{name}");
    netns.enter(|| Ok(fs::read_to_string(path).ok().and_then(|text| text.trim().parse().ok())))
}

impl Connection {
    fn parse(message: Vec<u8>) -> Option<Self> {
        let direction = |kind| tuple(attribute(message.get(HEADER_BYTES..)?, kind)?);
        Some(Self { before: direction(ORIGINAL)?, after: reversed(direction(REPLY)?), message })
    }

    pub fn is_translated(&self) -> bool {
        self.before != self.after
    }

    /// The first packet and then a reply, each before the NAT and after it.
    pub fn directions(&self) -> [[Headers; 2]; 2] {
        [[self.before, self.after], [reversed(self.after), reversed(self.before)]]
    }
}

/// A packet of one direction of a connection. It has whatever an effect can need of its protocol.
fn tuple(bytes: &[u8]) -> Option<Headers> {
    let (addresses, transport) = (attribute(bytes, 1)?, attribute(bytes, 2)?);
    let address = |ipv4, ipv6| -> Option<Address> {
        Some(match attribute(addresses, ipv4) {
            Some(ipv4) => Address::v4(u32::from_le_bytes(*ipv4.first_chunk()?)),
            None => {
                std::net::Ipv6Addr::from(*attribute(addresses, ipv6)?.first_chunk::<16>()?).into()
            }
        })
    };
    let mut headers = Headers {
        source: address(1, 3)?,
        destination: address(2, 4)?,
        protocol: (*attribute(transport, 1)?.first()?).into(),
        flags: Headers::CHECKSUM | Headers::PAYLOAD,
        ..Headers::default()
    };
    headers.flags |= if attribute(addresses, 1).is_none() { Headers::IPV6 } else { 0 };
    headers.flags |= if headers.protocol == Headers::TCP { Headers::RESETTABLE } else { 0 };
    if matches!(headers.protocol, Headers::TCP | Headers::UDP) {
        let port = |kind| Some(u16::from_be_bytes(*attribute(transport, kind)?.first_chunk()?));
        (headers.source_port, headers.destination_port) = (port(2)?, port(3)?);
        headers.flags |= Headers::PORTS;
    }
    Some(headers)
}

fn reversed(headers: Headers) -> Headers {
    Headers {
        source: headers.destination,
        destination: headers.source,
        source_port: headers.destination_port,
        destination_port: headers.source_port,
        ..headers
    }
}
