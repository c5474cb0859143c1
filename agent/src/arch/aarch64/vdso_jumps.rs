//! Makes one instruction at the start of each of the vDSO's clock functions a branch to the stub.

use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::{
    clock_stub,
    instructions::{self, LENGTH, NOP},
};

/// Each function with its place in the stub, and the place of its displaced instructions. A C
/// library builds `time` from these.
pub const FUNCTIONS: [(&str, usize, Option<usize>); 2] = [
    ("__kernel_clock_gettime", clock_stub::CLOCK_GETTIME, Some(clock_stub::REAL_CLOCK_GETTIME)),
    ("__kernel_gettimeofday", clock_stub::GETTIMEOFDAY, Some(clock_stub::REAL_GETTIMEOFDAY)),
];

/// The instructions that a CPU may demand where a call through a pointer lands, each with the one
/// that undoes it: `bti c`, `bti jc`, and the two that sign the return address.
const LANDINGS: [(u32, u32); 4] = [
    (0xd503_245f, NOP),
    (0xd503_24df, NOP),
    (0xd503_233f, 0xd503_23bf),
    (0xd503_237f, 0xd503_23ff),
];

/// Sends the calls of `function` on to `to`, and returns where the jump is.
pub fn redirect(
    image: &mut [u8],
    function: Range<usize>,
    to: usize,
    displaced_to: Option<usize>,
) -> Result<Range<usize>> {
    ensure!(function.len() >= 2 * LENGTH, "it is too short for a jump");
    let start = Vec::from_iter(instructions::all_in(&image[function.clone()]).take(2));
    let landing = LANDINGS.into_iter().find(|(landing, _)| *landing == start[0]);
    let kept = usize::from(landing.is_some());
    let (jump, (landing, undoing)) =
        (function.start + kept * LENGTH, landing.unwrap_or((NOP, NOP)));
    let mut write = |place: usize, instruction: Option<u32>| -> Result<()> {
        let instruction = instruction.context("the stub is too far from it")?;
        image[place..][..LENGTH].copy_from_slice(&instruction.to_le_bytes());
        Ok(())
    };
    if let Some(place) = displaced_to {
        write(place, Some(landing))?;
        write(place + LENGTH, instructions::moved(start[kept], jump, place + LENGTH))?;
        write(place + 2 * LENGTH, instructions::branch(place + 2 * LENGTH, jump + LENGTH))?;
    }
    write(to, Some(undoing))?;
    write(jump, instructions::branch(jump, to))?;
    Ok(jump..jump + LENGTH)
}

/// Whether the `code` at `start` has a branch that one of the `jumps` would spoil.
pub fn branches_into(code: &[u8], start: u64, jumps: &[Range<usize>]) -> bool {
    let places = (start as usize..).step_by(LENGTH);
    let mut targets = instructions::all_in(code)
        .zip(places)
        .filter_map(|(instruction, place)| instructions::target(instruction, place));
    targets.any(|target| jumps.iter().any(|jump| jump.contains(&target)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_landing_stays_where_it_is_and_a_signed_address_is_unsigned_for_the_stub() {
        const COMPARE: u32 = 0x7100_3c1f;
        let redirected = |start: [u32; 2]| {
            let mut image = start.map(u32::to_le_bytes).concat();
            image.resize(24, 0);
            let jump = redirect(&mut image, 0..8, 20, Some(8)).unwrap();
            (jump, Vec::from_iter(instructions::all_in(&image)))
        };
        let plain = vec![0x1400_0005, 7, NOP, COMPARE, 0x17ff_fffd, NOP];
        assert_eq!(redirected([COMPARE, 7]), (0..4, plain));
        let (sign, unsign) = (0xd503_233f, 0xd503_23bf);
        let signed = vec![sign, 0x1400_0004, sign, COMPARE, 0x17ff_fffe, unsign];
        assert_eq!(redirected([sign, COMPARE]), (4..8, signed));
    }
}
