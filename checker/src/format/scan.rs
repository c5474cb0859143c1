//! Looks at eight bytes at a time. Atoms vary in length, so a loop over their bytes would end in a
//! mispredicted branch for most of them.

const EACH_BYTE: u64 = u64::MAX / 0xff;
const HIGH_BITS: u64 = 0x80 * EACH_BYTE;

#[inline(always)]
fn chunk(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// The high bit of each byte from `low` to `high`, which are ASCII.
#[inline(always)]
fn in_range(chunk: u64, low: u8, high: u8) -> u64 {
    let ascii = chunk & !HIGH_BITS;
    let from_low = ascii + u64::from(0x80 - low) * EACH_BYTE;
    let above_high = ascii + u64::from(0x7f - high) * EACH_BYTE;
    from_low & !above_high & !chunk & HIGH_BITS
}

/// How many bytes in a row, from the first, are marked.
#[inline(always)]
fn run(marks: u64) -> usize {
    (!marks & HIGH_BITS).trailing_zeros() as usize / 8
}

/// Passes lower-case letters, digits and `-./:`. Near the end of `bytes` it may stop early.
#[inline(always)]
pub(super) fn past_word(bytes: &[u8], mut at: usize) -> usize {
    while let Some(chunk) = chunk(bytes, at) {
        let length = run(in_range(chunk, b'-', b':') | in_range(chunk, b'a', b'z'));
        at += length;
        if length < 8 {
            break;
        }
    }
    at
}

/// The value and the length of up to seven digits at `at`, unless that is near the end of `bytes`.
#[inline(always)]
pub(super) fn digits(bytes: &[u8], at: usize) -> Option<(u64, usize)> {
    let chunk = chunk(bytes, at)?;
    let length = Some(run(in_range(chunk, b'0', b'9'))).filter(|length| (1..8).contains(length))?;
    // Shifting pads with leading zeros. Then neighbours are joined into ever wider numbers.
    let ones = (chunk << (64 - 8 * length)) & (0x0f * EACH_BYTE);
    let twos = (ones * 10 + (ones >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (twos * 100 + (twos >> 16)) & 0x0000_ffff_0000_ffff;
    Some(((fours * 10_000 + (fours >> 32)) & 0xffff_ffff, length))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eight_bytes_at_a_time_see_what_one_at_a_time_does() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let noise = random.u8(1..8);
            let mut byte =
                || if random.u8(..noise + 1) == 0 { random.u8(..) } else { random.u8(b'0'..=b'9') };
            let bytes: Vec<u8> = (0..16).map(|_| byte()).chain([b' '; 8]).collect();

            let word = bytes.iter().take_while(|byte| matches!(byte, b'-'..=b':' | b'a'..=b'z'));
            assert_eq!(past_word(&bytes, 0), word.count(), "{bytes:?}");
            let length = bytes.iter().take_while(|byte| byte.is_ascii_digit()).count();
            let number = str::from_utf8(&bytes[..length]).unwrap().parse().ok();
            assert_eq!(
                digits(&bytes, 0),
                number.filter(|_| length < 8).zip(Some(length)),
                "{bytes:?}"
            );
        }
    }
}
