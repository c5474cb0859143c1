//! A process with sockets, for tests of faults between processes. It answers each line on stdin:
//!
//! - `listen ADDRESS` echoes TCP and UDP there.
//! - `dial ADDRESS` connects, and keeps the connection.
//! - `ask` says whether that connection echoes.
//! - `ping ADDRESS` says whether a datagram from a new, unbound socket is echoed.
//! - `multipath ADDRESS` dials with Multipath TCP.
//! - `unbound` echoes TCP on a socket that it never binds.
//! - `raw ADDRESS` sends an ICMP echo request from a raw socket.
//! - `take PID:FD` takes a copy of another process's descriptor.
//!
//! Each line begins with the milliseconds after which the command is to give up.

use std::{
    io::{self, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream, UdpSocket},
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    thread,
    time::Duration,
};

use nix::{
    errno::Errno,
    sys::socket::{
        self as sockets, AddressFamily, Backlog, SockFlag, SockProtocol, SockType, SockaddrStorage,
        socket,
    },
};
use rustix::process;

fn main() -> io::Result<()> {
    let (mut connection, mut taken) = (None, Vec::new());
    for line in io::stdin().lines() {
        let line = line?;
        let (timeout, line) = line.split_once(' ').unwrap();
        let timeout = Duration::from_millis(timeout.parse().unwrap());
        let (command, argument) = line.split_once(' ').unwrap_or((line, ""));
        let address = || argument.parse().map_err(io::Error::other);
        let result = match command {
            "listen" => listen(address()?),
            "unbound" => listen_unbound(),
            "dial" => TcpStream::connect_timeout(&address()?, timeout)
                .map(|stream| connection = Some(stream)),
            "multipath" => {
                dial_multipath(address()?, timeout).map(|stream| connection = Some(stream))
            }
            "ask" => connection
                .as_mut()
                .map_or(Err(io::ErrorKind::NotConnected.into()), |it| ask(it, timeout)),
            "raw" => send_echo_request(address()?),
            "take" => take(argument).map(|descriptor| taken.push(descriptor)),
            _ => ping(address()?, timeout),
        };
        println!("{}", result.is_ok());
    }
    Ok(())
}

fn listen(address: SocketAddr) -> io::Result<()> {
    let (listener, datagrams) = (TcpListener::bind(address)?, UdpSocket::bind(address)?);
    echo(listener);
    thread::spawn(move || {
        while let Ok((_, sender)) = datagrams.recv_from(&mut [0]) {
            _ = datagrams.send_to(b"!", sender);
        }
    });
    Ok(())
}

fn listen_unbound() -> io::Result<()> {
    let listener = socket(AddressFamily::Inet, SockType::Stream, SockFlag::empty(), None)?;
    sockets::listen(&listener, Backlog::MAXCONN)?;
    echo(listener.into());
    Ok(())
}

fn echo(listener: TcpListener) {
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || io::copy(&mut &stream, &mut &stream));
        }
    });
}

#[expect(unsafe_code, reason = "nix has no name for the protocol")]
fn dial_multipath(address: SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
    let family = if address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    // SAFETY: the call takes plain numbers, and returns a new descriptor.
    let stream = unsafe {
        TcpStream::from_raw_fd(Errno::result(libc::socket(
            family,
            libc::SOCK_STREAM,
            libc::IPPROTO_MPTCP,
        ))?)
    };
    // It limits connecting too.
    stream.set_write_timeout(Some(timeout))?;
    sockets::connect(stream.as_raw_fd(), &SockaddrStorage::from(address))?;
    Ok(stream)
}

fn send_echo_request(address: SocketAddr) -> io::Result<()> {
    let raw = socket(AddressFamily::Inet, SockType::Raw, SockFlag::empty(), SockProtocol::Icmp)?;
    UdpSocket::from(raw).send_to(&[8, 0, 0xf7, 0xff, 0, 0, 0, 0], address).map(drop)
}

fn take(place: &str) -> io::Result<OwnedFd> {
    let numbers = place.split_once(':').and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()));
    let (pid, descriptor) = numbers.ok_or(io::ErrorKind::InvalidInput)?;
    let pid = process::Pid::from_raw(pid).ok_or(io::ErrorKind::InvalidInput)?;
    let holder = process::pidfd_open(pid, process::PidfdFlags::empty())?;
    Ok(process::pidfd_getfd(holder, descriptor, process::PidfdGetfdFlags::empty())?)
}

fn ask(stream: &mut TcpStream, timeout: Duration) -> io::Result<()> {
    stream.set_read_timeout(Some(timeout))?;
    stream.write_all(b"?")?;
    stream.read_exact(&mut [0])
}

fn ping(address: SocketAddr, timeout: Duration) -> io::Result<()> {
    let family = if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
    let socket = UdpSocket::from(socket(family, SockType::Datagram, SockFlag::empty(), None)?);
    socket.set_read_timeout(Some(timeout))?;
    socket.send_to(b"?", address)?;
    socket.recv(&mut [0]).map(drop)
}
