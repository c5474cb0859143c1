//! Runs the agent's own attached programs on made-up frames, by `BPF_PROG_TEST_RUN`.

use anyhow::{Context, Result};
use aya::programs::{SchedClassifier, TcAttachType, TestRun, TestRunOptions};
use etherparse::PacketBuilder;
use nix::net::if_::if_nametoindex;

use super::link::{Family, Host, INTERFACE, Link, NEAR};

/// Where `struct __sk_buff` has its `ifindex`.
const IFINDEX_OFFSET: usize = 40;
const HOP_LIMIT: u8 = 64;

#[derive(Clone, Copy)]
pub enum Hook {
    Out,
    In,
}

impl Hook {
    pub fn program_name(self) -> &'static str {
        match self {
            Self::Out => "landfall_out",
            Self::In => "landfall_in",
        }
    }

    /// The mean nanoseconds that the near end's program spends on a TCP segment to or from `peer`.
    pub fn run(self, link: &Link, family: Family, peer: Host, repeat: u32) -> Result<f64> {
        let frame = self.frame(family, peer)?;
        // The kernel looks the interface up in the caller's namespace.
        link.near.enter(|| {
            let index = if_nametoindex(INTERFACE)?.to_ne_bytes();
            let context = [&[0; IFINDEX_OFFSET][..], &index].concat();
            let (data_in, ctx_in) = (Some(frame.as_slice()), Some(context.as_slice()));
            let options = TestRunOptions { data_in, ctx_in, repeat, ..TestRunOptions::new() };
            Ok(self.program()?.test_run(options)?.duration.as_nanos() as f64)
        })
    }

    fn program(self) -> Result<SchedClassifier> {
        let side = match self {
            Self::Out => TcAttachType::Egress,
            Self::In => TcAttachType::Ingress,
        };
        let (_, attached) = SchedClassifier::query_tcx(INTERFACE, side)
            .context("cannot list tcx programs, which needs Linux 6.6 or later")?;
        let name = self.program_name();
        let found = attached.into_iter().find(|program| program.name_as_str() == Some(name));
        let found = found.with_context(|| format!("{name} is not attached"))?;
        Ok(SchedClassifier::from_program_info(found, name.into())?)
    }

    fn frame(self, family: Family, peer: Host) -> Result<Vec<u8>> {
        let [near, far] = Link::MAC_ADDRESSES;
        let (ethernet, from, to) = match self {
            Self::Out => (PacketBuilder::ethernet2(near, far), NEAR, peer),
            Self::In => (PacketBuilder::ethernet2(far, near), peer, NEAR),
        };
        let network = match family {
            Family::IPv4 => ethernet.ipv4(from.v4().octets(), to.v4().octets(), HOP_LIMIT),
            Family::IPv6 => ethernet.ipv6(from.v6().octets(), to.v6().octets(), HOP_LIMIT),
        };
        let mut frame = Vec::new();
        network.tcp(40_000, 2380, 1, u16::MAX).ack(1).write(&mut frame, &[0; 64])?;
        Ok(frame)
    }
}
