//! Passes all that a client says on to its server, and loses one answer.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use landfall_checker::Model;
use landfall_drivers::Client;
use serde_json::json;

use crate::server::{PORT, Server, System};

/// What the client gets in place of the answer.
#[derive(Clone, Copy)]
pub enum Loss {
    HangUp,
    Silence,
}

pub struct Proxy {
    system: System,
    address: SocketAddr,
    watch: Arc<Watch>,
}

#[derive(Default)]
struct Watch {
    words: OnceLock<(String, Loss)>,
    times_sent: AtomicUsize,
}

impl Proxy {
    pub fn before(server: &Server) -> Self {
        let (ip, listener) = (server.ip, TcpListener::bind((server.ip, 0)).unwrap());
        let address = listener.local_addr().unwrap();
        let proxy = Self { system: server.system, address, watch: Arc::default() };
        let watch = proxy.watch.clone();
        thread::spawn(move || {
            for client in listener.incoming() {
                let (server, watch) = (TcpStream::connect((ip, PORT)).unwrap(), watch.clone());
                thread::spawn(move || relay(&client.unwrap(), &server, &watch));
            }
        });
        proxy
    }

    pub fn client(&self, model: Model) -> Box<dyn Client> {
        self.system.client(self.address.ip(), model, json!({ "port": self.address.port() }))
    }

    /// Only the first time that the client says them.
    pub fn lose_the_answer_to(&self, words: &str, loss: Loss) {
        self.watch.words.get_or_init(|| (words.into(), loss));
    }

    /// Those words, on any connection.
    pub fn times_sent(&self) -> usize {
        self.watch.times_sent.load(SeqCst)
    }
}

fn relay(mut client: &TcpStream, mut server: &TcpStream, watch: &Watch) {
    let loss = &Mutex::new(None);
    thread::scope(|scope| {
        scope.spawn(move || {
            each_chunk(server, |chunk| match *loss.lock().unwrap() {
                None => _ = client.write_all(chunk),
                Some(Loss::HangUp) => _ = client.shutdown(Shutdown::Both),
                Some(Loss::Silence) => {}
            });
        });
        each_chunk(client, |chunk| {
            if let Some((words, planned)) = watch.words.get()
                && String::from_utf8_lossy(chunk).contains(words)
                && watch.times_sent.fetch_add(1, SeqCst) == 0
            {
                *loss.lock().unwrap() = Some(*planned);
            }
            _ = server.write_all(chunk);
        });
        _ = server.shutdown(Shutdown::Both);
    });
}

fn each_chunk(mut stream: &TcpStream, mut take: impl FnMut(&[u8])) {
    let mut buffer = [0; 1 << 16];
    while let Ok(length @ 1..) = stream.read(&mut buffer) {
        take(&buffer[..length]);
    }
}
