//! vLLM's data set flags, as one of our tasks.

use std::path::Path;

use anyhow::{Context, Result};
use clap::value_parser;

use super::pictures::PictureFlags;
use crate::cli::console;
use crate::config::{Flags, TaskFlags};
use crate::lenient::size;
use crate::model::Route;

/// What vLLM allows an InstructCoder answer.
const INSTRUCTCODER_OUTPUT: u64 = 200;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
enum DatasetName {
    Random,
    #[value(name = "random-mm")]
    RandomMm,
    Sharegpt,
    Hf,
    Custom,
    PrefixRepetition,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Workload")]
pub struct DatasetFlags {
    /// [default: sharegpt with a --dataset-path, else random]
    #[arg(long)]
    dataset_name: Option<DatasetName>,
    /// A file, or for `hf` the repository of InstructCoder, Zeta, GSM8K or UltraChat
    #[arg(long, value_name = "FILE|REPO")]
    dataset_path: Option<String>,
    /// Which of those data sets a local --dataset-path is
    #[arg(long, value_name = "REPO")]
    hf_name: Option<String>,
    /// [default: the task's]
    #[arg(long)]
    hf_split: Option<String>,
    /// The data set's config
    #[arg(long)]
    hf_subset: Option<String>,
    /// Requests to send; rows are repeated if they are too few
    #[arg(long, default_value = "1000", value_parser = value_parser!(u64).range(1..=1_000_000))]
    pub num_prompts: u64,
    /// Unmeasured requests first
    #[arg(long, default_value = "0", value_parser = value_parser!(u32).range(..=100_000))]
    num_warmups: u32,
    /// Tokens in a random prompt, after any prefix [default: 1024]
    #[arg(long, visible_aliases = ["random-input-len", "prefix-repetition-suffix-len"], value_parser = size)]
    input_len: Option<u64>,
    /// Tokens in each reply; for a data set with answers, the most
    #[arg(long, value_parser = size, visible_aliases = [
        "random-output-len",
        "sharegpt-output-len",
        "hf-output-len",
        "prefix-repetition-output-len",
    ])]
    output_len: Option<u64>,
    /// Tokens that prompts share
    #[arg(long, visible_aliases = ["prefix-len", "prefix-repetition-prefix-len"], value_parser = value_parser!(u32))]
    random_prefix_len: Option<u32>,
    /// How many different prefixes there are
    #[arg(long, default_value = "10")]
    prefix_repetition_num_prefixes: u32,
    /// Lengths vary evenly by this share; 0 keeps them fixed
    #[arg(long, default_value = "0")]
    random_range_ratio: f64,
    /// Tokens in each reply to a custom prompt; -1 takes each row's `output_tokens`
    #[arg(long, default_value = "256", allow_negative_numbers = true, value_parser = value_parser!(i32).range(-1..))]
    custom_output_len: i32,
    /// Send a data set's prompts as they are, on the completions route
    #[arg(long)]
    skip_chat_template: bool,
    /// Send no row twice, even if that makes fewer requests
    #[arg(long)]
    no_oversample: bool,
    /// Force the output length on any server, and on a data set with answers, which leaves it
    /// unscored
    #[arg(long)]
    ignore_eos: bool,
    // Rows are drawn by the seed, and sent in the file's order, in any case.
    #[arg(long, hide = true)]
    disable_shuffle: bool,
    #[arg(long, hide = true)]
    no_stream: bool,
    #[command(flatten)]
    pictures: PictureFlags,
}

impl DatasetFlags {
    pub fn added_to(&self, mut settings: Flags) -> Result<Flags> {
        let mut options = TaskFlags {
            samples: Some(self.num_prompts),
            requests: Some(self.num_prompts),
            ..settings.options.clone()
        };
        let dataset = match (self.dataset_name, &self.dataset_path) {
            (Some(name), _) => name,
            (None, Some(_)) => DatasetName::Sharegpt,
            (None, None) => DatasetName::Random,
        };
        if let (DatasetName::Random | DatasetName::PrefixRepetition, Some(path)) =
            (dataset, &self.dataset_path)
        {
            console::say(&format!(
                "{path} is not read, since the prompts are generated; to send its rows, change \
                 --dataset-name."
            ));
        }
        let name = match dataset {
            DatasetName::Random => self.random(&mut options, 1024, 0, 1),
            DatasetName::PrefixRepetition => {
                self.random(&mut options, 256, 256, self.prefix_repetition_num_prefixes)
            }
            DatasetName::RandomMm => {
                anyhow::ensure!(
                    self.random_prefix_len.unwrap_or(0) == 0,
                    "the prompts of random-mm share no prefix; leave out --random-prefix-len"
                );
                options
                    .set
                    .extend(self.pictures.settings(self.input_len.unwrap_or(1024))?);
                options.output_len.push(self.output_len.unwrap_or(128));
                "images"
            }
            DatasetName::Sharegpt => {
                options.data.extend(self.dataset_path.clone());
                options.output_len.extend(self.output_len);
                "sharegpt"
            }
            DatasetName::Hf => self.hub(&mut options)?,
            DatasetName::Custom => self.custom(&mut options)?,
        };
        if self.skip_chat_template {
            options.api.get_or_insert(Route::Completions);
        }
        if self.no_oversample {
            (options.requests, options.waves) = (None, Some(0));
            options.set.push("repeat-rows=false".into());
        }
        for backend in &mut settings.backend {
            backend.force_length = self.ignore_eos;
        }
        Ok(Flags {
            task: vec![name.parse()?],
            options,
            warmup: Some(self.num_warmups),
            ..settings
        })
    }

    fn random(
        &self,
        options: &mut TaskFlags,
        usual_input: u64,
        usual_prefix: u32,
        prefixes: u32,
    ) -> &'static str {
        let prefix = self.random_prefix_len.unwrap_or(usual_prefix);
        options
            .input_len
            .push(self.input_len.unwrap_or(usual_input) + u64::from(prefix));
        options.output_len.extend(self.output_len);
        options.set.extend([
            format!("generator.range-ratio={:?}", self.random_range_ratio),
            format!("generator.prefix-length={prefix}"),
            format!("generator.prefixes={prefixes}"),
        ]);
        if prefix > 0 {
            "shared-prefix"
        } else {
            "random"
        }
    }

    fn custom(&self, options: &mut TaskFlags) -> Result<&'static str> {
        let path = self.dataset_path.clone();
        options
            .data
            .push(path.context("--dataset-name custom needs --dataset-path")?);
        match self.output_len.or(self.custom_output_len.try_into().ok()) {
            Some(tokens) => options.output_len.push(tokens.max(1)),
            None => options
                .set
                .push("fields.output-tokens=output_tokens".into()),
        }
        Ok("custom")
    }

    fn hub(&self, options: &mut TaskFlags) -> Result<&'static str> {
        let path = self
            .dataset_path
            .as_ref()
            .context("--dataset-name hf needs --dataset-path")?;
        let lower_name = self.hf_name.as_ref().unwrap_or(path).to_lowercase();
        let task = ["instructcoder", "zeta", "gsm8k", "ultrachat", "sharegpt"]
            .into_iter()
            .find(|task| lower_name.contains(task));
        let task = task.with_context(|| {
            format!(
                "no built-in task reads {path}; say which it is with --hf-name, or write a task \
                 file for `paribench run`"
            )
        })?;
        let data = match &self.hf_subset {
            _ if Path::new(path).exists() || path == "bundled" => path.clone(),
            Some(config) => format!("hf:{path}:{config}"),
            None => format!("hf:{path}"),
        };
        options.data.push(data);
        options.split.clone_from(&self.hf_split);
        let limit = self
            .output_len
            .or((task == "instructcoder").then_some(INSTRUCTCODER_OUTPUT));
        let is_scored = !matches!(task, "ultrachat" | "sharegpt");
        if is_scored && self.ignore_eos {
            options.set.push("scorers=[]".into());
        }
        if is_scored && !self.ignore_eos {
            options.max_tokens = limit
        } else {
            options.output_len.extend(limit)
        }
        Ok(task)
    }
}
