//! What the generators share.

use crate::seed::Rng;

/// What a generator is given to make one row.
pub struct Draw {
    pub rng: Rng,
    /// The row's place among its task's samples, for generators that cycle through kinds of
    /// question.
    pub index: u64,
    /// How much filler: lines, pairs, numbers or words.
    pub units: usize,
    /// Where the needle goes, from 0 to 1.
    pub depth: f64,
}

impl Draw {
    /// The needle's index among this many places.
    pub fn place(&self, places: usize) -> usize {
        (self.depth * places.saturating_sub(1) as f64).round() as usize
    }
}

pub fn uuid(rng: &mut Rng) -> String {
    let bits = rand::RngExt::random::<u128>(rng) & !(0xf << 76 | 0x3 << 62) | 0x4 << 76 | 0x2 << 62;
    let hex = format!("{bits:032x}");
    [
        &hex[..8],
        &hex[8..12],
        &hex[12..16],
        &hex[16..20],
        &hex[20..],
    ]
    .join("-")
}
