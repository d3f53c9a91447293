//! Doubles the samples of a workload whose score the gate could not decide.

use std::collections::HashSet;

use anyhow::Result;

use super::samples::{Making, SampleMaker};
use crate::config::{Settings, Work};
use crate::model::{Manifest, Sample, SampleEntry};
use crate::progress::Progress;
use crate::seed;
use crate::store::StoreSample;
use crate::task::Tokenizer;

pub const MOST_DOUBLINGS: u32 = 3;

/// What is needed to make a run's samples again.
pub struct Source<'a> {
    pub work: &'a Work,
    pub settings: &'a Settings,
    pub tokenizer: Option<&'a Tokenizer>,
    pub progress: &'a Progress,
}

/// As many new samples as are `known`, or as the data has left. The known ones stay as they are.
pub fn more_samples(
    source: &Source,
    manifest: &Manifest,
    known: &[SampleEntry],
    store: StoreSample,
) -> Result<Vec<SampleEntry>> {
    let (mut work, mut settings) = (source.work.clone(), source.settings.clone());
    let (count, is_generated) = (known.len() as u64, work.kind.rows().is_none());
    // A larger draw of rows holds the smaller. A generator would space its needles anew.
    if is_generated {
        settings.seed = seed::number(settings.seed, &format!("after {count}"));
        work.sample_count = Some(count);
    } else {
        work.sample_count = Some(2 * count);
    }
    let ids: HashSet<&str> = known.iter().map(|entry| &*entry.id).collect();
    let mut next = count;
    let mut store_new = |mut sample: Sample| {
        if is_generated {
            sample.entry.id = next.to_string().into();
            next += 1;
        }
        if ids.contains(&*sample.entry.id) {
            Ok(sample.entry)
        } else {
            store(sample)
        }
    };
    let maker = SampleMaker::new(
        &settings,
        Making::Everything,
        source.tokenizer,
        &manifest.backends,
        source.progress,
    );
    let mut made = maker.make(
        &work,
        known[0].workload,
        2 * count,
        &mut store_new,
        &mut Vec::new(),
    )?;
    made.entries.retain(|entry| !ids.contains(&*entry.id));
    Ok(made.entries)
}
