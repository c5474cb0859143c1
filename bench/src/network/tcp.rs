//! The throughput of one connection from the near end to the far one, in Gbit/s.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use landfall_testkit::network::{allowed_cpus, pin_thread_to};
use nix::sys::socket::{setsockopt, sockopt};

use super::link::{FAR, Link};
use crate::threads::together;

const CHUNK: usize = 128 << 10;
const IO_TIMEOUT: Duration = Duration::from_secs(10);
/// 25 Gbit/s for 5 ms, so that the window is never the limit.
const LARGE_BUFFER: usize = 16 << 20;

/// Each end keeps to one CPU, since where the scheduler puts them matters more than any hook.
pub fn throughput(link: &Link) -> Result<f64> {
    let (sender, receiver) = connect(link, None)?;
    let cpus = allowed_cpus();
    let (warm_up, span) = (Duration::from_millis(30), Duration::from_millis(200));
    let ((), speed) = together(
        || {
            pin_thread_to(cpus[0]);
            send(sender, warm_up + span)
        },
        || {
            pin_thread_to(cpus[1 % cpus.len()]);
            receive(receiver, warm_up)
        },
    )?;
    Ok(speed)
}

/// With large buffers and time to fill them. The ends share the CPUs freely with the agent.
pub fn throughput_over_long_link(link: &Link) -> Result<f64> {
    let (sender, receiver) = connect(link, Some(LARGE_BUFFER))?;
    let (warm_up, span) = (Duration::from_millis(500), Duration::from_millis(1_500));
    Ok(together(|| send(sender, warm_up + span), || receive(receiver, warm_up))?.1)
}

fn connect(link: &Link, buffer: Option<usize>) -> Result<(TcpStream, TcpStream)> {
    let listener = link.far.enter(|| TcpListener::bind((FAR.v4(), 0)))?;
    // The window's scale is settled in the handshake.
    buffer.map(|size| setsockopt(&listener, sockopt::RcvBufForce, &size)).transpose()?;
    let address = listener.local_addr()?;
    let sender = link.near.enter(|| TcpStream::connect_timeout(&address, IO_TIMEOUT))?;
    buffer.map(|size| setsockopt(&sender, sockopt::SndBufForce, &size)).transpose()?;
    let (receiver, _) = listener.accept()?;
    sender.set_write_timeout(Some(IO_TIMEOUT))?;
    receiver.set_read_timeout(Some(IO_TIMEOUT))?;
    Ok((sender, receiver))
}

fn send(mut stream: TcpStream, span: Duration) -> Result<()> {
    let (chunk, started) = (vec![1; CHUNK], Instant::now());
    while started.elapsed() < span {
        stream.write_all(&chunk).context("the TCP sender is stuck")?;
    }
    Ok(())
}

fn receive(mut stream: TcpStream, warm_up: Duration) -> Result<f64> {
    let (mut chunk, mut bytes) = (vec![0; CHUNK], 0);
    let counted_from = Instant::now() + warm_up;
    loop {
        match stream.read(&mut chunk).context("the TCP receiver is stuck")? {
            0 => return Ok(bytes as f64 * 8.0 / counted_from.elapsed().as_nanos().max(1) as f64),
            length if Instant::now() >= counted_from => bytes += length,
            _ => {}
        }
    }
}
