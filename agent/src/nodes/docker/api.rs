//! HTTP requests to Docker's engine, through its socket on this host. Docker's own client could be
//! set to another host, whose process ids would mean other processes here.

use std::{
    io::{Read, Write},
    os::unix::net::UnixStream,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use landfall_protocol::Refusal;
use serde::de::DeserializeOwned;

const SOCKET: &str = "/run/docker.sock";
const TIMEOUT: Duration = Duration::from_secs(20);
const LONGEST_HEAD: usize = 16 << 10;
const MAX_HEADERS: usize = 64;
const LONGEST_BODY: u64 = 64 << 20;
const NOT_FOUND: u16 = 404;

pub fn post(path: &str) -> Result<()> {
    request("POST", path)?.map(drop).context("the container is gone")
}

pub fn get<T: DeserializeOwned>(path: &str) -> Result<Option<T>> {
    let Some(stream) = request("GET", path)? else { return Ok(None) };
    serde_json::from_slice(&body(stream)?).context("Docker's answer is unreadable")
}

fn body(stream: UnixStream) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    stream.take(LONGEST_BODY).read_to_end(&mut body).context("Docker's answer broke off")?;
    Ok(body)
}

/// The stream at the start of the body, or `None` for "not found". HTTP 1.0 has no chunks.
pub fn request(method: &str, path: &str) -> Result<Option<UnixStream>> {
    let configured = std::env::var("DOCKER_HOST").unwrap_or_default();
    let socket = configured.strip_prefix("unix://").unwrap_or(SOCKET);
    let mut stream = UnixStream::connect(socket).map_err(|error| {
        let cause = format!("no Docker engine answers on {socket}: {error}");
        Refusal::bad_request(cause, "start it, or set the agent's DOCKER_HOST to unix://PATH")
    })?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    let asked = format!("{method} {path} HTTP/1.0\r\nHost: docker\r\nContent-Length: 0\r\n\r\n");
    stream.write_all(asked.as_bytes())?;

    let (status, reason) = read_head(&mut stream, socket)?;
    match status {
        ..400 => Ok(Some(stream)),
        NOT_FOUND => Ok(None),
        _ => {
            let answer: serde_json::Value =
                serde_json::from_slice(&body(stream)?).unwrap_or_default();
            bail!(
                "Docker says: {}",
                answer["message"].as_str().unwrap_or(&format!("{status} {reason}"))
            )
        }
    }
}

/// An answer's status and reason. It reads byte by byte, so that the body stays in the stream.
fn read_head(stream: &mut impl Read, socket: &str) -> Result<(u16, String)> {
    let (mut head, mut byte) = (Vec::new(), [0]);
    while head.len() < LONGEST_HEAD {
        stream.read_exact(&mut byte).context("Docker did not answer")?;
        head.extend(byte);
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut answer = httparse::Response::new(&mut headers);
        match (answer.parse(&head), answer.code) {
            (Ok(httparse::Status::Partial), _) => {}
            (Ok(_), Some(status)) => return Ok((status, answer.reason.unwrap_or("").into())),
            _ => break,
        }
    }
    bail!("{socket} does not speak HTTP")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_is_read_up_to_its_body_and_other_protocols_are_refused() {
        let mut answer = &b"HTTP/1.0 404 Not Found\r\nServer: Docker\r\n\r\n{}"[..];
        assert_eq!(read_head(&mut answer, "s").unwrap(), (404, "Not Found".into()));
        assert_eq!(answer, b"{}");
        let error = |mut answer: &[u8]| read_head(&mut answer, "s").unwrap_err().to_string();
        assert_eq!(error(b"SSH-2.0\r\n"), "s does not speak HTTP");
        assert_eq!(error(b"HTTP/1.0 200 OK\r\n"), "Docker did not answer");
    }
}
