//! Small packets from the near end to the far one: their cost, their delay and their loss.

use std::{
    io::{IoSlice, IoSliceMut},
    net::UdpSocket,
    os::fd::AsRawFd,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use landfall_protocol::{Nanos, monotonic_now};
use nix::{
    errno::Errno,
    sys::socket::{MsgFlags, MultiHeaders, recvmmsg, sendmmsg, setsockopt, sockopt},
};

use super::link::{FAR, Link};
use crate::{
    rounds::{median, seconds},
    threads::together,
};

const PAYLOAD: usize = 64;
const BATCH: usize = 32;
/// Holds all of a paced run, so that a slow receiver loses nothing.
const RECEIVE_BUFFER: usize = 512 << 20;
/// After this long, what has not arrived is lost.
const SILENCE: Duration = Duration::from_millis(200);

/// Nanoseconds to send a packet, which on a veth includes its whole way to the receiver's socket.
pub fn cost(link: &Link) -> Result<f64> {
    const BATCHES: usize = 200;
    let (sender, receiver) = sockets(link)?;
    let (mut sender, mut receiver) = (Batches::new(sender), Batches::new(receiver));
    let mut times = Vec::new();
    for _ in 0..BATCHES {
        times.push(seconds(|| sender.send())?);
        receiver.receive()?;
    }
    Ok(median(times) * 1e9 / BATCH as f64)
}

/// The median milliseconds from a send to the receiver's waking, at a packet a millisecond.
pub fn one_way_time(link: &Link) -> Result<f64> {
    const PACKETS: usize = 300;
    let (sender, receiver) = link.udp_to(FAR)?;
    receiver.set_read_timeout(Some(Duration::from_secs(5)))?;
    let send = || {
        for _ in 0..PACKETS {
            thread::sleep(Duration::from_millis(1));
            sender.send(&monotonic_now().to_ne_bytes())?;
        }
        Ok(())
    };
    let age_of_next = |_| {
        let mut sent_at = [0; size_of::<Nanos>()];
        receiver.recv(&mut sent_at).context("a packet was lost on an idle link")?;
        Ok((monotonic_now() - Nanos::from_ne_bytes(sent_at)) as f64 / 1e6)
    };
    let ((), ages) = together(send, || (0..PACKETS).map(age_of_next).collect::<Result<Vec<_>>>())?;
    Ok(median(ages))
}

pub struct Paced {
    pub sent: u64,
    pub received: u64,
    /// The packets a second that the sender reached.
    pub rate: f64,
}

/// Sends at this many packets a second, for a second.
pub fn pace(link: &Link, rate: u32) -> Result<Paced> {
    let (sender, receiver) = sockets(link)?;
    let batches = rate / BATCH as u32;
    let is_sent = AtomicBool::new(false);
    let send = || {
        let (mut sender, started) = (Batches::new(sender), Instant::now());
        let outcome = (0..batches).try_for_each(|batch| {
            let due = Duration::from_secs(1) * batch / batches;
            thread::sleep(due.saturating_sub(started.elapsed()));
            sender.send()
        });
        is_sent.store(true, Ordering::Relaxed);
        outcome.map(|()| started.elapsed())
    };
    let receive = || {
        let (mut receiver, mut received) = (Batches::new(receiver), 0);
        let mut active_at = Instant::now();
        while active_at.elapsed() < SILENCE {
            let count = receiver.receive()?;
            received += count as u64;
            if count > 0 || !is_sent.load(Ordering::Relaxed) {
                active_at = Instant::now();
            }
            // Waking a blocked receiver would be work for whoever delivers each packet.
            if count < BATCH {
                thread::sleep(Duration::from_millis(1));
            }
        }
        Ok(received)
    };
    let (span, received) = together(send, receive)?;
    let sent = u64::from(batches) * BATCH as u64;
    Ok(Paced { sent, received, rate: sent as f64 / span.as_secs_f64() })
}

fn sockets(link: &Link) -> Result<(UdpSocket, UdpSocket)> {
    let (sender, receiver) = link.udp_to(FAR)?;
    setsockopt(&receiver, sockopt::RcvBufForce, &RECEIVE_BUFFER)?;
    Ok((sender, receiver))
}

struct Batches {
    socket: UdpSocket,
    headers: MultiHeaders<()>,
}

impl Batches {
    fn new(socket: UdpSocket) -> Self {
        Self { socket, headers: MultiHeaders::preallocate(BATCH, None) }
    }

    fn send(&mut self) -> Result<()> {
        let packets = [[IoSlice::new(&[0; PAYLOAD])]; BATCH];
        let (socket, flags) = (self.socket.as_raw_fd(), MsgFlags::empty());
        let sent = sendmmsg(socket, &mut self.headers, &packets, [None; BATCH], [], flags)?.count();
        ensure!(sent == BATCH, "the kernel took {sent} of {BATCH} packets");
        Ok(())
    }

    /// How many packets were waiting, up to a batch.
    fn receive(&mut self) -> Result<usize> {
        let mut payloads = [[0; PAYLOAD]; BATCH];
        let mut packets = payloads.each_mut().map(|payload| [IoSliceMut::new(payload)]);
        let (socket, flags) = (self.socket.as_raw_fd(), MsgFlags::MSG_DONTWAIT);
        match recvmmsg(socket, &mut self.headers, &mut packets, flags, None) {
            Err(Errno::EAGAIN) => Ok(0),
            received => Ok(received?.count()),
        }
    }
}
