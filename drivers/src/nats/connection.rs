//! Request and reply over NATS's text protocol. The usual client follows the cluster's gossip to
//! other nodes and sends again what it had buffered, and a history must hide neither.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::SocketAddr,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    access::{Login, Stream, dial},
    secrets::cut,
};

/// Eight times the server's default limit on a message.
const LONGEST: usize = 8 << 20;

pub struct Connection {
    stream: BufReader<Box<dyn Stream>>,
    /// The name of the server at the other end.
    pub server: String,
    inbox: String,
    sent: u64,
    timeout: Duration,
}

#[derive(Clone)]
pub enum Reply {
    Body(Vec<u8>),
    /// Nobody was subscribed, so the request went nowhere.
    NoResponders,
}

impl Connection {
    pub fn connect(address: SocketAddr, timeout: Duration, login: &Login) -> io::Result<Self> {
        let socket = dial(address, timeout)?;
        let stream = BufReader::new(Box::new(socket.try_clone()?) as Box<dyn Stream>);
        let inbox = format!("_INBOX.{:x}", fastrand::u64(..));
        let mut connection = Self { stream, server: String::new(), inbox, sent: 0, timeout };
        let line = connection.line(Instant::now() + timeout)?;
        let info = line.strip_prefix("INFO ").ok_or_else(|| unexpected(&line))?;
        let info: Value = serde_json::from_str(info)?;
        connection.server = info["server_name"].as_str().unwrap_or_default().into();
        // TLS begins after the server's first line.
        connection.stream = BufReader::new(login.secure(socket)?);
        let mut greeting =
            json!({ "verbose": false, "headers": true, "no_responders": true, "user": login.user });
        greeting[if login.user.is_some() { "pass" } else { "auth_token" }] =
            login.password.clone().into();
        let greeting = format!("CONNECT {greeting}\r\nSUB {}.* 1\r\n", connection.inbox);
        connection.stream.get_mut().write_all(greeting.as_bytes()).map(|()| connection)
    }

    /// Sends all at once, and returns the replies in the same order.
    pub fn ask(&mut self, subject: &str, payloads: &[String]) -> io::Result<Vec<Reply>> {
        let (first, mut frames) = (self.sent, String::new());
        for payload in payloads {
            let (inbox, number, length) = (&self.inbox, self.sent, payload.len());
            frames += &format!("PUB {subject} {inbox}.{number} {length}\r\n{payload}\r\n");
            self.sent += 1;
        }
        self.stream.get_mut().write_all(frames.as_bytes())?;
        let (deadline, mut replies) = (Instant::now() + self.timeout, vec![None; payloads.len()]);
        while replies.iter().any(Option::is_none) {
            let (number, reply) = self.next_reply(deadline)?;
            if let Some(slot) =
                number.checked_sub(first).and_then(|at| replies.get_mut(at as usize))
            {
                slot.get_or_insert(reply);
            }
        }
        Ok(replies.into_iter().flatten().collect())
    }

    fn next_reply(&mut self, deadline: Instant) -> io::Result<(u64, Reply)> {
        loop {
            let line = self.line(deadline)?;
            let (subject, header, length) = match Vec::from_iter(line.split_whitespace())[..] {
                ["MSG", subject, .., length] => (subject, "0", length),
                ["HMSG", subject, .., header, length] => (subject, header, length),
                ["PING"] => {
                    self.stream.get_mut().write_all(b"PONG\r\n")?;
                    continue;
                }
                ["INFO" | "PONG" | "+OK", ..] => continue,
                _ => return Err(unexpected(&line)),
            };
            let size = |text: &str| text.parse().ok().filter(|size| *size <= LONGEST);
            let sizes = size(header).zip(size(length)).filter(|(header, all)| header <= all);
            let number = subject.rsplit('.').next().and_then(|last| last.parse().ok());
            let ((header, length), number) = sizes.zip(number).ok_or_else(|| unexpected(&line))?;
            let mut message = vec![0; length + 2];
            self.stream.read_exact(&mut message)?;
            return Ok(match message[..header].starts_with(b"NATS/1.0 503") {
                true => (number, Reply::NoResponders),
                false => (number, Reply::Body(message[header..length].into())),
            });
        }
    }

    fn line(&mut self, deadline: Instant) -> io::Result<String> {
        let left = deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1));
        self.stream.get_ref().socket().set_read_timeout(Some(left))?;
        let mut line = String::new();
        match (&mut self.stream).take(LONGEST as u64).read_line(&mut line) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                Err(io::ErrorKind::TimedOut.into())
            }
            Ok(0) => Err(io::Error::other("the server closed the connection")),
            read => read.map(|_| line),
        }
    }
}

fn unexpected(line: &str) -> io::Error {
    io::Error::other(format!("the server said {}", cut(line.trim(), 200)))
}
