//! Hashes and random streams that are the same on every machine and in every release.

use std::fmt;
use std::io::Read;
use std::num::NonZeroU64;
use std::path::Path;

use rand::SeedableRng;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest, Sha256};

pub type Rng = rand::rngs::ChaCha8Rng;

fn digest(seed: u64, purpose: &str) -> [u8; 32] {
    Sha256::new()
        .chain_update(seed.to_le_bytes())
        .chain_update(purpose)
        .finalize()
        .into()
}

/// A stream of its own for each purpose, so that one draw never shifts another.
pub fn rng(seed: u64, purpose: &str) -> Rng {
    Rng::from_seed(digest(seed, purpose))
}

pub fn number(seed: u64, purpose: &str) -> u64 {
    first_eight(&digest(seed, purpose))
}

pub fn hash(bytes: impl AsRef<[u8]>) -> String {
    short_hex(&Sha256::digest(bytes))
}

/// The same hash as `hash`, in eight bytes, for what a run holds a million of. It is stored as that
/// text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint(NonZeroU64);

impl Fingerprint {
    pub fn of(bytes: impl AsRef<[u8]>) -> Fingerprint {
        Fingerprint::from_number(first_eight(&Sha256::digest(bytes)))
    }

    pub fn of_ids(ids: &[u32]) -> Fingerprint {
        Fingerprint::of(Vec::from_iter(ids.iter().flat_map(|id| id.to_le_bytes())))
    }

    /// Giving up 0 lets an `Option` of this be as small.
    fn from_number(number: u64) -> Fingerprint {
        Fingerprint(NonZeroU64::new(number).unwrap_or(NonZeroU64::MIN))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl Serialize for Fingerprint {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Fingerprint {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Fingerprint, D::Error> {
        let text = String::deserialize(input)?;
        Ok(match u64::from_str_radix(&text, 16) {
            Ok(number) if text.len() == 16 => Fingerprint::from_number(number),
            // A hash of another kind still equals itself, and nothing else.
            _ => Fingerprint::of(text),
        })
    }
}

pub fn hash_file(path: &Path) -> std::io::Result<String> {
    let mut file = std::fs::File::open(path)?;
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; 1 << 16];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(short_hex(&hasher.finalize())),
            read => hasher.update(&buffer[..read]),
        }
    }
}

fn first_eight(digest: &[u8]) -> u64 {
    digest[..8]
        .iter()
        .fold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn short_hex(digest: &[u8]) -> String {
    format!("{:016x}", first_eight(digest))
}

#[cfg(test)]
pub fn property_config(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config {
        cases,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..Config::default()
    }
}
