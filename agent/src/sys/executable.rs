//! Identifies a program by its path and digest.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use landfall_protocol::Executable;
use sha2::{Digest, Sha256};

pub fn executable(path: &Path) -> io::Result<Executable> {
    let (mut file, mut digest, mut buffer) = (File::open(path)?, Sha256::new(), vec![0; 1 << 16]);
    while let length @ 1.. = file.read(&mut buffer)? {
        digest.update(&buffer[..length]);
    }
    let path = path.read_link().unwrap_or_else(|_| path.into());
    Ok(Executable { path, sha256: hex::encode(digest.finalize()) })
}
