//! The flags of vLLM's data set `random-mm`, as settings of our task `images`.

use anyhow::{Result, ensure};

use crate::lazy_regex::LazyRegex;

/// `(height, width, frames): probability`
static BUCKET: LazyRegex =
    LazyRegex::new(r"\(\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*\)[\x22']?\s*:\s*([0-9.]+)");

#[derive(clap::Args)]
pub struct PictureFlags {
    /// Pictures in each request of random-mm
    #[arg(long, default_value = "1", value_name = "N")]
    random_mm_base_items_per_request: u32,
    /// Their number varies evenly by this share
    #[arg(long, default_value = "0", value_name = "SHARE")]
    random_mm_num_mm_items_range_ratio: f64,
    /// Their sizes, each with its probability
    #[arg(
        long,
        default_value = "{(256, 256, 1): 0.5, (720, 1280, 1): 0.5}",
        value_name = "BUCKETS"
    )]
    random_mm_bucket_config: String,
    #[arg(long, hide = true, value_parser = crate::config::parse::object)]
    random_mm_limit_mm_per_prompt: Option<serde_json::Map<String, serde_json::Value>>,
}

impl PictureFlags {
    pub fn settings(&self, words: u64) -> Result<Vec<String>> {
        let (mut sizes, mut weights) = (Vec::new(), Vec::new());
        for bucket in BUCKET.captures_iter(&self.random_mm_bucket_config) {
            let weight: f64 = bucket[4].parse()?;
            if weight > 0.0 {
                ensure!(
                    &bucket[3] == "1",
                    "--random-mm-bucket-config asks for video, and only pictures can be sent; \
                     give that bucket 0"
                );
                sizes.push(format!("{}x{}", &bucket[2], &bucket[1]));
                weights.push(weight);
            }
        }
        ensure!(
            !sizes.is_empty(),
            "--random-mm-bucket-config has no bucket; write it as '{{(256, 256, 1): 1.0}}'"
        );
        let (usual, ratio) = (
            f64::from(self.random_mm_base_items_per_request),
            self.random_mm_num_mm_items_range_ratio,
        );
        let limit = self
            .random_mm_limit_mm_per_prompt
            .as_ref()
            .and_then(|limits| limits.get("image")?.as_f64());
        let most = (usual * (1.0 + ratio))
            .ceil()
            .min(limit.unwrap_or(f64::MAX));
        let fewest = (usual * (1.0 - ratio)).floor().min(most).max(1.0);
        Ok(vec![
            "scorers=[]".into(),
            format!("generator.size={sizes:?}"),
            format!("generator.weights={weights:?}"),
            format!(
                "generator.number={:?}",
                Vec::from_iter(fewest as u32..=most as u32)
            ),
            format!("generator.words={words}"),
        ])
    }
}
