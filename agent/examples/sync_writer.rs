//! A program that counts for itself what it has made durable.
//!
//! In its working directory it appends a byte to `unsynced` and one to `synced`, syncs the second,
//! and prints how often it has done so, with the monotonic time. It exits at the first error.

use std::{
    fs::File,
    io::{self, Write},
    thread,
    time::Duration,
};

use landfall_protocol::monotonic_now;

fn main() -> io::Result<()> {
    let (mut unsynced, mut synced) = (File::create_new("unsynced")?, File::create_new("synced")?);
    File::open(".")?.sync_all()?;
    for count in 1u64.. {
        unsynced.write_all(b"u")?;
        synced.write_all(b"s")?;
        synced.sync_data()?;
        println!("{count} {}", monotonic_now());
        thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}
