//! The few instructions that the agent has to recognise, write or move.

/// That of every instruction.
pub const LENGTH: usize = 4;
/// `svc #0`
pub const SYSCALL: u32 = 0xd400_0001;
pub const NOP: u32 = 0xd503_201f;
const BRANCH: u32 = 0x1400_0000;

/// The forms that hold a distance in instructions: a mask and what it leaves of the opcode, and
/// the first bit and the width of the distance.
const RELATIVE: [(u32, u32, u32, u32); 5] = [
    // b and bl
    (0x7c00_0000, BRANCH, 0, 26),
    // b.cond
    (0xff00_0000, 0x5400_0000, 5, 19),
    // cbz and cbnz
    (0x7e00_0000, 0x3400_0000, 5, 19),
    // tbz and tbnz
    (0x7e00_0000, 0x3600_0000, 5, 14),
    // ldr of a literal
    (0x3b00_0000, 0x1800_0000, 5, 19),
];

pub fn all_in(code: &[u8]) -> impl Iterator<Item = u32> {
    code.as_chunks().0.iter().copied().map(u32::from_le_bytes)
}

/// `None` if it is too far.
pub fn branch(from: usize, to: usize) -> Option<u32> {
    moved(BRANCH, to, from)
}

/// Where an instruction at `place` branches to, or loads from.
pub fn target(instruction: u32, place: usize) -> Option<usize> {
    let (first, width) = distance_field(instruction)?;
    place.checked_add_signed(signed(instruction >> first, width) * LENGTH as isize)
}

/// An instruction that does at `to` what this one does at `from`. `None` if that is too far.
pub fn moved(instruction: u32, from: usize, to: usize) -> Option<u32> {
    const ADR: u32 = 0x1000_0000;
    const ADRP: u32 = 0x9000_0000;
    let gain = |unit: usize| (from / unit).cast_signed() - (to / unit).cast_signed();
    if let form @ (ADR | ADRP) = instruction & 0x9f00_0000 {
        // The two lowest bits of the distance stand apart from the others.
        let distance = signed((instruction >> 5) << 2 | (instruction >> 29) & 3, 21);
        let bits = fitted(distance + gain(if form == ADR { 1 } else { 4_096 }), 21)?;
        return Some(instruction & 0x9f00_001f | (bits & 3) << 29 | (bits >> 2) << 5);
    }
    let Some((first, width)) = distance_field(instruction) else { return Some(instruction) };
    let bits = fitted(signed(instruction >> first, width) + gain(LENGTH), width)?;
    Some(instruction & !(((1 << width) - 1) << first) | bits << first)
}

fn distance_field(instruction: u32) -> Option<(u32, u32)> {
    let form = RELATIVE.iter().find(|(mask, opcode, ..)| instruction & mask == *opcode);
    form.map(|(_, _, first, width)| (*first, *width))
}

fn signed(bits: u32, width: u32) -> isize {
    ((bits << (32 - width)).cast_signed() >> (32 - width)) as isize
}

fn fitted(distance: isize, width: u32) -> Option<u32> {
    let bits = distance as u32 & ((1 << width) - 1);
    (signed(bits, width) == distance).then_some(bits)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The words are the GNU assembler's, for the same line at 0x100 and at 0x1e04.
    #[test]
    fn a_moved_instruction_keeps_its_meaning() {
        for (line, here, there) in [
            ("cmp w0, #15", 0x7100_3c1f, 0x7100_3c1f),
            ("adr x3, -0x1fff", 0x30fe_f803, 0x30fe_0fe3),
            ("adrp x3, -0x3000", 0xb0ff_ffe3, 0x90ff_ffe3),
            ("b 0x40", 0x17ff_ffd0, 0x17ff_f88f),
            ("b.hi 0x200", 0x5400_0808, 0x54ff_1fe8),
            ("cbz x0, 0x200", 0xb400_0800, 0xb4ff_1fe0),
            ("tbnz w5, #0, 0x20", 0x3707_f905, 0x3707_10e5),
            ("ldr x2, 0x18", 0x58ff_f8c2, 0x58ff_10a2),
        ] {
            assert_eq!(moved(here, 0x100, 0x1e04), Some(there), "{line}");
        }
    }

    #[test]
    fn a_distance_that_does_not_fit_is_refused() {
        let test_bit = 0x3700_0045;
        assert_eq!(target(test_bit, 0x100), Some(0x108));
        assert_eq!(moved(test_bit, 0x100, 0xff00), None);
        assert_eq!((branch(0x100, 0xf8), branch(0, 1 << 27)), (Some(0x17ff_fffe), None));
    }
}
