//! SHA-256, by which a session knows its plan and its programs again.

use std::io::{self, Read};

use sha2::{Digest, Sha256};

pub fn sha256(mut contents: impl Read) -> io::Result<String> {
    let (mut digest, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
    loop {
        match contents.read(&mut buffer)? {
            0 => return Ok(hex::encode(digest.finalize())),
            length => digest.update(&buffer[..length]),
        }
    }
}
