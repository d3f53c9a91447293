//! Hashes and random streams that are the same on every machine and in every release.

use std::io::Read;
use std::path::Path;

use rand::SeedableRng;
use sha2::{Digest, Sha256};

pub type Rng = rand::rngs::ChaCha8Rng;

fn digest(seed: u64, purpose: &str) -> [u8; 32] {
    Sha256::new().chain_update(seed.to_le_bytes()).chain_update(purpose).finalize().into()
}

/// A stream of its own for each purpose, so that one draw never shifts another.
pub fn rng(seed: u64, purpose: &str) -> Rng {
    Rng::from_seed(digest(seed, purpose))
}

pub fn number(seed: u64, purpose: &str) -> u64 {
    digest(seed, purpose)[..8].iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

pub fn hash(bytes: impl AsRef<[u8]>) -> String {
    short_hex(&Sha256::digest(bytes))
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

fn short_hex(digest: &[u8]) -> String {
    digest[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
pub fn property_config(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() }
}
