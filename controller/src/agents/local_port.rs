//! The addresses of this host at which clients reach pods. Each connection goes through the pod's
//! agent, and enters the pod on its loopback interface.

use std::{
    net::{Ipv4Addr, TcpListener, TcpStream},
    os::fd::AsRawFd,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::Result;
use nix::{
    errno::Errno,
    sys::socket::{Shutdown, shutdown},
};

use crate::base::UserError;

/// While the process has no descriptor to spare.
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// Dropping it closes the port.
pub struct LocalPort(Arc<TcpListener>, Option<JoinHandle<()>>);

/// One of loopback's that no other run is likely to have.
pub fn fresh_address() -> Ipv4Addr {
    Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255))
}

impl LocalPort {
    pub fn open(
        address: Ipv4Addr,
        port: u16,
        carry: impl Fn(TcpStream) + Send + 'static,
    ) -> Result<Self> {
        let listener = Arc::new(TcpListener::bind((address, port)).map_err(|error| {
            let cause =
                format!("cannot listen on {address}:{port} for the clients of a pod: {error}");
            let help = "list only the clients' ports in cluster.pods.ports. No program here may \
                listen on one for every address, and one below 1024 takes root";
            UserError::new(cause, help)
        })?);
        let accepting = listener.clone();
        let accept = move || loop {
            match accepting.accept() {
                Ok((client, _)) => carry(client),
                Err(error) if error.raw_os_error() == Some(Errno::EINVAL as i32) => return,
                Err(_) => thread::sleep(RETRY_INTERVAL),
            }
        };
        Ok(Self(listener, Some(thread::spawn(accept))))
    }
}

impl Drop for LocalPort {
    fn drop(&mut self) {
        // This ends the wait in `accept`, with EINVAL.
        _ = shutdown(self.0.as_raw_fd(), Shutdown::Read);
        _ = self.1.take().map(JoinHandle::join);
    }
}
