//! Carries TCP connections inside the frames of an agent's connection. Both ends run this code.

use std::{
    collections::HashMap,
    io::{Read, Write},
    net::{Shutdown, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{self, Receiver, RecvTimeoutError, SyncSender},
    },
    thread,
    time::Duration,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

const MAX_TUNNELS: usize = 1_024;
/// Small enough that a heartbeat does not wait long behind one.
const PIECE_BYTES: usize = 16 << 10;
/// A connection whose reader lags by more is broken off, since heartbeats must not wait for it.
const QUEUED_PIECES: usize = 1_024;
/// How long a server may go on after its client has ended. Clients that give up on a paused server
/// would otherwise use up the tunnels.
const LINGER: Duration = Duration::from_secs(5);

/// One step of a tunnelled connection. The controller numbers them.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TunnelFrame {
    /// Connect to a node's port.
    Open(u64, String, u16),
    /// Bytes, in base64.
    Data(u64, String),
    /// The sender has no more to send.
    End(u64),
    /// The connection could not be made, or broke.
    Abort(u64),
}

/// One end's connections.
#[derive(Clone)]
pub struct Tunnels(Arc<Shared>);

struct Shared {
    send: Box<dyn Fn(TunnelFrame) + Send + Sync>,
    open: Mutex<HashMap<u64, Tunnel>>,
    next_id: AtomicU64,
}

/// Dropping it breaks the connection off.
struct Tunnel {
    /// `None` after the other end's `End`.
    queue: Option<SyncSender<Vec<u8>>>,
    socket: Option<Arc<TcpStream>>,
}

impl Tunnels {
    /// `send` takes a frame to the other end.
    pub fn new(send: impl Fn(TunnelFrame) + Send + Sync + 'static) -> Self {
        Self(Arc::new(Shared { send: Box::new(send), open: Mutex::default(), next_id: 0.into() }))
    }

    /// Has the other end connect `client` to a node's port.
    pub fn open(&self, node: &str, port: u16, client: TcpStream) {
        let (id, shared, node) =
            (self.0.next_id.fetch_add(1, Relaxed), self.0.clone(), node.into());
        self.start(id, LINGER, move || {
            (shared.send)(TunnelFrame::Open(id, node, port));
            Some(client)
        });
    }

    /// Never blocks. `connect` runs on another thread, for an `Open`.
    pub fn receive(
        &self,
        frame: TunnelFrame,
        connect: impl FnOnce(&str, u16) -> Option<TcpStream> + Send + 'static,
    ) {
        match frame {
            TunnelFrame::Open(id, node, port) => {
                self.start(id, Duration::MAX, move || connect(&node, port));
            }
            TunnelFrame::Data(id, text) => {
                let mut open = self.0.open.lock();
                let queue = open.get(&id).and_then(|tunnel| tunnel.queue.as_ref());
                let piece = queue.zip(BASE64_STANDARD.decode(text).ok());
                if piece.is_none_or(|(queue, piece)| queue.try_send(piece).is_err()) {
                    open.remove(&id);
                }
            }
            TunnelFrame::End(id) => _ = self.0.open.lock().get_mut(&id).map(|it| it.queue.take()),
            TunnelFrame::Abort(id) => _ = self.0.open.lock().remove(&id),
        }
    }

    /// For when the other end is gone.
    pub fn close_all(&self) {
        self.0.open.lock().clear();
    }

    /// `linger` is how long the other end may go on once this one has ended.
    fn start(
        &self,
        id: u64,
        linger: Duration,
        connect: impl FnOnce() -> Option<TcpStream> + Send + 'static,
    ) {
        let ((queue, pieces), shared) = (mpsc::sync_channel(QUEUED_PIECES), self.0.clone());
        let mut open = self.0.open.lock();
        let has_room = open.len() < MAX_TUNNELS;
        open.insert(id, Tunnel { queue: Some(queue), socket: None });
        let carry = move || {
            let socket = has_room.then(connect).flatten();
            let ended_well =
                socket.and_then(|socket| shared.carry(id, socket, pieces, linger)).is_some();
            shared.open.lock().remove(&id);
            if !ended_well {
                (shared.send)(TunnelFrame::Abort(id));
            }
        };
        if thread::Builder::new().name("tunnel".into()).spawn(carry).is_err() {
            open.remove(&id);
        }
    }
}

impl Shared {
    /// Returns when both directions have ended. `None` if either broke.
    fn carry(
        &self,
        id: u64,
        socket: TcpStream,
        pieces: Receiver<Vec<u8>>,
        linger: Duration,
    ) -> Option<()> {
        socket.set_nodelay(true).ok()?;
        let socket = Arc::new(socket);
        self.open.lock().get_mut(&id)?.socket = Some(socket.clone());
        let (delivers, delivery) = mpsc::channel::<()>();
        let deliver = || {
            let written = pieces.into_iter().try_for_each(|piece| (&*socket).write_all(&piece));
            let how = if written.is_ok() { Shutdown::Write } else { Shutdown::Both };
            _ = socket.shutdown(how);
            drop(delivers);
            written.ok()
        };
        thread::scope(|scope| {
            let delivering = thread::Builder::new().spawn_scoped(scope, deliver).ok()?;
            if self.forward(id, &socket).is_none()
                || delivery.recv_timeout(linger) == Err(RecvTimeoutError::Timeout)
            {
                self.open.lock().remove(&id);
            }
            delivering.join().ok()?
        })?;
        self.open.lock().contains_key(&id).then_some(())
    }

    fn forward(&self, id: u64, mut socket: &TcpStream) -> Option<()> {
        let mut piece = [0; PIECE_BYTES];
        while let length @ 1.. = socket.read(&mut piece).ok()? {
            (self.send)(TunnelFrame::Data(id, BASE64_STANDARD.encode(&piece[..length])));
        }
        (self.send)(TunnelFrame::End(id));
        Some(())
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        _ = self.socket.as_ref().map(|socket| socket.shutdown(Shutdown::Both));
    }
}

#[cfg(test)]
mod tests {
    use std::{io, net::TcpListener, sync::OnceLock};

    use super::*;

    /// A client whose connection goes through two ends to this port, and the near end.
    fn client_of(port: u16) -> (TcpStream, Tunnels) {
        let near = Arc::new(OnceLock::<Tunnels>::new());
        let back = near.clone();
        let far = Tunnels::new(move |frame| back.wait().receive(frame, |_, _| None));
        let connect = |_: &str, port| TcpStream::connect(("127.0.0.1", port)).ok();
        let near = near.get_or_init(|| Tunnels::new(move |frame| far.receive(frame, connect)));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        near.open("n1", port, listener.accept().unwrap().0);
        (client, near.clone())
    }

    fn server() -> (TcpListener, u16) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        (listener, port)
    }

    #[test]
    fn an_answer_arrives_whole_after_the_client_has_ended_its_half() {
        let (server, port) = server();
        let (mut client, _near) = client_of(port);
        let request = Vec::from_iter((0..200_000_u32).map(|number| (number % 251) as u8));
        client.write_all(&request).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        let (mut served, mut received) = (server.accept().unwrap().0, Vec::new());
        served.read_to_end(&mut received).unwrap();
        served.write_all(&received).unwrap();
        drop(served);
        let mut answer = Vec::new();
        client.read_to_end(&mut answer).unwrap();
        assert!(answer == request);
    }

    #[test]
    fn a_server_that_never_answers_does_not_keep_the_tunnel_of_a_client_that_has_ended() {
        let (server, port) = server();
        let ((mut client, near), _served) = (client_of(port), server.accept().unwrap());
        client.shutdown(Shutdown::Write).unwrap();
        assert_eq!(client.read(&mut [0]).unwrap(), 0);
        assert!(near.0.open.lock().is_empty());
    }

    #[test]
    fn a_client_is_hung_up_on_if_nobody_listens_or_the_other_end_is_gone() {
        let is_hung_up_on = |mut client: TcpStream| {
            io::copy(&mut client, &mut io::sink()).map_or(0, |bytes| bytes) == 0
        };
        assert!(is_hung_up_on(client_of(0).0));
        let (server, port) = server();
        let ((client, near), _served) = (client_of(port), server.accept().unwrap());
        near.close_all();
        assert!(is_hung_up_on(client));
    }
}
