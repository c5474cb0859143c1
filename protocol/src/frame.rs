//! Frames: a big-endian `u32` length, then that many bytes of JSON.

use std::io::{self, ErrorKind, Read, Write};

use serde::{Serialize, de::DeserializeOwned};

/// The largest frame, in bytes.
pub const MAX_LENGTH: usize = 1 << 20;

/// Writes one frame and flushes it.
pub fn write(stream: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut frame = vec![0; 4];
    serde_json::to_writer(&mut frame, message)?;
    let length = within_limit(frame.len() - 4)? as u32;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    stream.write_all(&frame)?;
    stream.flush()
}

/// Reads one frame, or `None` if the stream ends between frames.
pub fn read<T: DeserializeOwned>(stream: &mut impl Read) -> io::Result<Option<T>> {
    let mut length = [0; 4];
    match stream.read_exact(&mut length[..1]) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(None),
        first_byte => first_byte?,
    }
    stream.read_exact(&mut length[1..])?;
    let mut body = vec![0; within_limit(u32::from_be_bytes(length) as usize)?];
    stream.read_exact(&mut body)?;
    Ok(Some(serde_json::from_slice(&body)?))
}

fn within_limit(length: usize) -> io::Result<usize> {
    if length > MAX_LENGTH {
        let message = format!("a frame of {length} bytes is over the limit of {MAX_LENGTH}");
        return Err(io::Error::new(ErrorKind::InvalidData, message));
    }
    Ok(length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_come_back_in_order_and_then_the_stream_ends() {
        let mut wire = Vec::new();
        write(&mut wire, &"one").unwrap();
        write(&mut wire, &"two").unwrap();
        assert_eq!(&wire[..9], b"\0\0\0\x05\"one\"");
        let mut stream = &wire[..];
        let messages: Vec<String> = std::iter::from_fn(|| read(&mut stream).unwrap()).collect();
        assert_eq!(messages, ["one", "two"]);
    }

    #[test]
    fn an_oversized_frame_is_refused_before_its_body_is_read() {
        let error = read::<String>(&mut &[0xff; 4][..]).unwrap_err();
        assert!(error.to_string().contains("over the limit"), "{error}");
    }

    #[test]
    fn a_stream_that_ends_inside_a_frame_is_an_error() {
        assert!(read::<String>(&mut &b"\0\0"[..]).is_err());
        assert!(read::<String>(&mut &b"\0\0\0\x05\"o"[..]).is_err());
    }
}
