//! The TAP device through which packets reach the agent and go back. It vanishes with its
//! descriptor, however the agent ends.

use std::{
    fs::File,
    io::{self, ErrorKind, Read, Write},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::OpenOptionsExt,
    },
};

use anyhow::{Context, Result};
use nix::net::if_::if_nametoindex;
use rtnetlink::{
    LinkUnspec,
    packet_core::{NLM_F_CREATE, NLM_F_REPLACE},
    packet_route::{
        RouteNetlinkMessage as Request,
        link::LinkAttribute,
        tc::{TcAttribute, TcHandle, TcMessage},
    },
};

use crate::sys::{Netlink, Netns, tap};

pub const TAP_PREFIX: &str = "lf-detour";
/// How many packets wait in the kernel while the agent is busy. Newer kernels allow no more.
const BACKLOG: u32 = i16::MAX as u32;
/// Too small for IPv6, which then gives the device no address and no route. Redirects ignore it.
const MTU: u32 = 1_000;

pub struct Tap {
    file: File,
    pub index: u32,
    pub name: String,
}

impl Tap {
    pub fn open(netns: &Netns, netlink: &mut Netlink) -> Result<Self> {
        let tap = netns.enter(|| {
            let mut options = File::options();
            options.read(true).write(true).custom_flags(libc::O_NONBLOCK);
            let file = options.open("/dev/net/tun").context("cannot open /dev/net/tun")?;
            let name = tap::create(&file, TAP_PREFIX).context("cannot make a TAP device")?;
            Ok(Self { file, index: if_nametoindex(&*name)?, name })
        })?;
        // A qdisc would pace or drop packets by its own rules.
        let mut no_queue = TcMessage::with_index(tap.index.cast_signed());
        no_queue.header.parent = TcHandle::ROOT;
        no_queue.attributes.push(TcAttribute::Kind("noqueue".into()));
        netlink.request(Request::NewQueueDiscipline(no_queue), NLM_F_CREATE | NLM_F_REPLACE)?;
        let link = || LinkUnspec::new_with_index(tap.index);
        let sized = link().mtu(MTU).append_extra_attribute(LinkAttribute::TxQueueLen(BACKLOG));
        netlink.request(Request::SetLink(sized.build()), 0)?;
        netlink.request(Request::SetLink(link().arp(false).up().build()), 0)?;
        Ok(tap)
    }

    /// With offloads, a TCP packet of many segments stays whole and without its checksum, which is
    /// fast. Without, the kernel hands over each segment as a wire would carry it.
    pub fn set_offloads(&self, on: bool) -> io::Result<()> {
        tap::set_offloads(&self.file, on)
    }

    /// The next frame, or `None` if there is none now.
    pub fn receive<'a>(&self, buffer: &'a mut [u8]) -> io::Result<Option<&'a [u8]>> {
        match (&self.file).read(buffer) {
            Ok(length) => Ok(buffer.get(..length)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn send(&self, frame: &[u8]) -> io::Result<()> {
        (&self.file).write(frame).map(drop)
    }
}

impl AsFd for Tap {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
