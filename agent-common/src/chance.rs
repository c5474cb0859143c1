//! Seeded probability: the fate of the nth event depends only on the seed and on n.

/// The threshold that every event passes.
pub const ALWAYS: u64 = 1 << 32;

/// Turns a probability in `0.0..=1.0` into a threshold for [`hits`].
pub fn threshold(probability: f64) -> u64 {
    (probability * ALWAYS as f64) as u64
}

/// Whether event number `sequence` is hit.
#[inline(always)]
pub fn hits(seed: u64, sequence: u64, threshold: u64) -> bool {
    // SplitMix64 can jump to any position, so CPUs share one counter and no generator state.
    let mut mixed = seed.wrapping_add(sequence.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    (mixed ^ (mixed >> 31)) >> 32 < threshold
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hit_among_100_000(seed: u64, probability: f64) -> Vec<u64> {
        (0..100_000).filter(|&n| hits(seed, n, threshold(probability))).collect()
    }

    #[test]
    fn the_extremes_are_exact() {
        assert_eq!(hit_among_100_000(1, 0.0).len(), 0);
        assert_eq!(hit_among_100_000(1, 1.0).len(), 100_000);
    }

    #[test]
    fn the_share_follows_the_probability_and_the_choice_follows_the_seed() {
        let (first, second) = (hit_among_100_000(1, 0.3), hit_among_100_000(2, 0.3));
        assert!((29_400..30_600).contains(&first.len()), "{}", first.len());
        assert!((29_400..30_600).contains(&second.len()), "{}", second.len());
        assert_ne!(first, second);
    }
}
