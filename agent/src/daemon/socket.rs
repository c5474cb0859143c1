//! The listening socket, and the connections that it turns away.

use std::{
    collections::VecDeque,
    fs,
    io::{self, Read},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::{
            fs::{FileTypeExt, lchown},
            net::{UnixListener, UnixStream},
        },
    },
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use landfall_protocol::{FromAgent, Refusal, frame};
use nix::{
    poll::{PollFd, PollFlags, ppoll},
    sys::{
        socket::{AddressFamily, Backlog, SockFlag, SockType, UnixAddr, bind, listen, socket},
        stat::{Mode, umask},
    },
};

/// A controller whose greeting met a closed connection would never read its refusal.
pub const LINGER: Duration = Duration::from_secs(2);
const MAX_LINGERING: usize = 16;

/// Dropping it removes the socket's file.
pub struct Socket {
    path: PathBuf,
    listener: UnixListener,
    /// Turned away, and kept open until they have greeted, or until then.
    lingering: VecDeque<(UnixStream, Instant)>,
}

impl Socket {
    /// It listens only once it has its owner and mode. No other thread may be making files.
    pub fn open(path: &Path, group: Option<u32>) -> Result<Self> {
        if fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket()) {
            let name = path.display();
            ensure!(UnixStream::connect(path).is_err(), "an agent already listens on {name}");
            fs::remove_file(path)?;
        }
        let open = || -> io::Result<Self> {
            let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
            let listener = socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
            let address = UnixAddr::new(path)?;
            let before = umask(Mode::from_bits_truncate(group.map_or(0o177, |_| 0o117)));
            let bound = bind(listener.as_raw_fd(), &address);
            umask(before);
            bound?;
            let socket =
                Self { path: path.into(), listener: listener.into(), lingering: VecDeque::new() };
            lchown(path, Some(0), Some(group.unwrap_or(0)))?;
            listen(&socket.listener, Backlog::MAXCONN)?;
            Ok(socket)
        };
        open().with_context(|| format!("cannot listen on {}", path.display()))
    }

    /// Waits for a connection to accept. False if `stop` became readable instead.
    pub fn await_connection(&mut self, stop: BorrowedFd) -> bool {
        loop {
            let lingering = self.lingering.iter().map(|(stream, _)| stream.as_fd());
            let all = [stop, self.listener.as_fd()].into_iter().chain(lingering);
            let mut all = Vec::from_iter(all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
            let timeout = self.lingering.front().map(|(_, until)| *until - Instant::now());
            // An interrupted wait is merely a short one.
            _ = ppoll(&mut all, timeout.map(Into::into), None);
            let [is_stopped, has_connection] = [0, 1].map(|index| all[index].any() == Some(true));
            self.lingering.retain(|(stream, until)| {
                (&*stream)
                    .read(&mut [0; 512])
                    .is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock)
                    && Instant::now() < *until
            });
            if is_stopped || has_connection {
                return !is_stopped;
            }
        }
    }

    pub fn accept(&self) -> io::Result<UnixStream> {
        Ok(self.listener.accept()?.0)
    }

    /// Never waits.
    pub fn turn_away(&mut self, mut stream: UnixStream, refusal: Refusal) {
        let told = stream.set_nonblocking(true);
        if told.and_then(|()| frame::write(&mut stream, &FromAgent::Refusal(refusal))).is_ok() {
            self.lingering.push_back((stream, Instant::now() + LINGER));
            self.lingering.drain(..self.lingering.len().saturating_sub(MAX_LINGERING));
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}
