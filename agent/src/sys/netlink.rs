//! A blocking netlink socket that stays in one namespace. Answers are handed over as bytes, because
//! a full parse fails on what does not concern the agent, such as a name that is not UTF-8.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
};

use anyhow::Result;
use nix::sys::socket::{setsockopt, sockopt};
use rtnetlink::{
    packet_core::{
        NLM_F_ACK, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NetlinkSerializable,
        NlasIterator,
    },
    packet_route::RouteNetlinkMessage,
    sys::{
        Socket,
        protocols::{NETLINK_NETFILTER, NETLINK_ROUTE},
    },
};

use super::netns::Netns;

const HEADER_BYTES: usize = 16;

pub struct Netlink(Socket);

/// A message's type and payload.
pub type Message = (u16, Vec<u8>);

/// The payload of each answer to a request.
type Answers = io::Result<Vec<Vec<u8>>>;

impl Netlink {
    pub fn open(netns: &Netns) -> Result<Self> {
        Self::with_protocol(netns, NETLINK_ROUTE)
    }

    /// A socket to the firewall, for [`Self::request_raw`].
    pub fn for_netfilter(netns: &Netns) -> Result<Self> {
        Self::with_protocol(netns, NETLINK_NETFILTER)
    }

    fn with_protocol(netns: &Netns, protocol: isize) -> Result<Self> {
        netns.enter(|| {
            let mut socket = Socket::new(protocol)?;
            socket.bind_auto()?;
            Ok(Self(socket))
        })
    }

    /// A socket that becomes readable when an interface changes.
    pub fn for_link_events(netns: &Netns) -> Result<Self> {
        let events = Self::open(netns)?;
        events.0.add_membership(libc::RTNLGRP_LINK)?;
        Ok(events)
    }

    /// Asks for the events of these groups, with room for `bytes` of them.
    pub fn subscribe(&self, groups: &[u32], bytes: usize) -> io::Result<()> {
        setsockopt(self, sockopt::RcvBufForce, &bytes)?;
        groups.iter().try_for_each(|group| self.0.add_membership(*group))
    }

    /// The next event, if one has arrived. An error if events were lost for want of room.
    pub fn next_event(&self) -> io::Result<Option<Message>> {
        let mut datagram = Vec::with_capacity(4096);
        match self.0.recv(&mut datagram, libc::MSG_DONTWAIT) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            read => read?,
        };
        let events = NetlinkBuffer::new_checked(&datagram[..]).map_err(io::Error::other)?;
        Ok(Some((events.message_type(), events.payload().to_vec())))
    }

    /// Whether anything has arrived since the last call, or was lost for want of room.
    pub fn has_events(&self) -> bool {
        let next = || self.0.recv(&mut &mut [0; 16][..], libc::MSG_DONTWAIT);
        let is_event = |read: &io::Result<usize>| {
            read.as_ref().err().is_none_or(|error| error.raw_os_error() == Some(libc::ENOBUFS))
        };
        std::iter::repeat_with(next).take_while(is_event).count() > 0
    }

    pub fn request(&mut self, request: RouteNetlinkMessage, flags: u16) -> Answers {
        let mut payload = vec![0; request.buffer_len()];
        request.serialize(&mut payload);
        self.request_raw(request.message_type(), flags, &payload)
    }

    /// Like [`Self::request`], for a request that is already in bytes.
    pub fn request_raw(&mut self, kind: u16, flags: u16, payload: &[u8]) -> Answers {
        let mut bytes = [&[0; HEADER_BYTES], payload].concat();
        let length = bytes.len() as u32;
        let mut request = NetlinkBuffer::new(&mut bytes);
        request.set_length(length);
        request.set_message_type(kind);
        request.set_flags(NLM_F_REQUEST | NLM_F_ACK | flags);
        self.0.send(&bytes, 0)?;
        let mut answers = Vec::new();
        loop {
            let (datagram, _) = self.0.recv_from_full()?;
            let mut rest = &datagram[..];
            while !rest.is_empty() {
                let answer = NetlinkBuffer::new_checked(rest).map_err(io::Error::other)?;
                if matches!(answer.message_type(), NLMSG_DONE | NLMSG_ERROR) {
                    return match answer.payload().first_chunk().copied().map(i32::from_ne_bytes) {
                        Some(code @ ..0) => Err(io::Error::from_raw_os_error(-code)),
                        _ => Ok(answers),
                    };
                }
                answers.push(answer.payload().to_vec());
                rest = rest.get(answer.length().next_multiple_of(4) as usize..).unwrap_or_default();
            }
        }
    }
}

impl AsFd for Netlink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The value of one of the attributes in `bytes`.
pub fn attribute(bytes: &[u8], kind: u16) -> Option<&[u8]> {
    let found = NlasIterator::new(bytes).map_while(Result::ok).find(|one| one.kind() == kind)?;
    let end = found.length().into();
    found.into_inner().get(4..end)
}

/// An attribute that holds text.
pub fn text(bytes: &[u8], kind: u16) -> Option<String> {
    Some(String::from_utf8_lossy(attribute(bytes, kind)?).trim_end_matches('\0').into())
}
