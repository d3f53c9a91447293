//! Encrypts what a baseline holds of the replies to a user's own requests. Each sample's key comes from
//! its prompt, which a baseline lacks and a run against it has.

use std::collections::HashMap;

use anyhow::{Context, Result};
use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::prompts::Prompts;
use super::run::Run;
use crate::model::SampleEntry;
use crate::seed::{self, Fingerprint};

const SEALED: &str = "sealed";
/// The keys of records and walks that hold text or token ids.
const PRIVATE: [&str; 5] = ["output", "reasoning", "tool_calls", "logprobs", "tokens"];

/// The prompts of a run, by their hashes.
pub struct Keys<'a> {
    prompts: Prompts,
    entries: HashMap<Fingerprint, &'a SampleEntry>,
}

/// GCM-SIV is made for a nonce that repeats. Equal replies are then sealed alike, and so can be
/// compared without their keys.
fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; NONCE_LEN])
}

impl<'a> Keys<'a> {
    /// An exported baseline has none.
    pub fn of(run: &'a Run) -> Option<Keys<'a>> {
        let all = run.samples.iter().flatten();
        Some(Keys {
            prompts: Prompts::open(&run.folder).ok()?,
            entries: all
                .filter_map(|entry| Some((entry.prompt_hash?, entry)))
                .collect(),
        })
    }

    fn of_sample(&self, sample: &SampleEntry) -> Result<Option<LessSafeKey>> {
        let Some(entry) = sample.prompt_hash.and_then(|hash| self.entries.get(&hash)) else {
            return Ok(None);
        };
        let prompt = serde_json::to_vec(&self.prompts.read(entry)?.prompt)?;
        let digest = Sha256::new()
            .chain_update(SEALED)
            .chain_update(prompt)
            .finalize();
        let key = UnboundKey::new(&AES_256_GCM_SIV, &digest)
            .ok()
            .context("cannot make a key")?;
        Ok(Some(LessSafeKey::new(key)))
    }

    /// Replaces the text in a line with a hash, and adds it in encrypted form.
    pub fn seal(&self, line: &mut Map<String, Value>, sample: &SampleEntry) -> Result<()> {
        let key = self.of_sample(sample)?.context("a sample has no prompt")?;
        let encrypted = |value: Value| {
            let mut bytes = value.to_string().into_bytes();
            key.seal_in_place_append_tag(nonce(), Aad::empty(), &mut bytes)
                .ok()
                .context("cannot encrypt")?;
            anyhow::Ok(bytes)
        };
        let mut private = Map::new();
        for name in PRIVATE {
            private.extend(
                line.shift_remove_entry(name)
                    .filter(|(_, value)| !value.is_null()),
            );
        }
        if let Some(message) = line
            .get_mut("failure")
            .and_then(|failure| failure.get_mut("message"))
        {
            *message = SEALED.into();
        }
        if private.contains_key("output") {
            let message =
                Vec::from_iter(PRIVATE[..3].iter().map(|name| private.get(*name).cloned()));
            line.insert(
                "output".into(),
                format!("[{SEALED} {}]", seed::hash(encrypted(message.into())?)).into(),
            );
        }
        line.insert(
            SEALED.into(),
            STANDARD.encode(encrypted(private.into())?).into(),
        );
        Ok(())
    }

    /// A line whose prompt these keys lack stays as it is.
    pub fn open(&self, line: &mut Map<String, Value>, sample: &SampleEntry) -> Result<()> {
        let (Some(Value::String(sealed)), Some(key)) = (line.get(SEALED), self.of_sample(sample)?)
        else {
            return Ok(());
        };
        let damaged = || {
            format!(
                "the sealed reply to sample {} is damaged; restore the baseline",
                sample.id
            )
        };
        let mut bytes = STANDARD.decode(sealed).with_context(damaged)?;
        let json = key
            .open_in_place(nonce(), Aad::empty(), &mut bytes)
            .ok()
            .with_context(damaged)?;
        line.shift_remove(SEALED);
        line.extend(serde_json::from_slice::<Map<String, Value>>(json)?);
        Ok(())
    }
}
