//! The generators that a task file can name, and the sizing of what they make.

use anyhow::{Context, Result};
use rayon::prelude::*;
use serde::Deserialize;
use serde_json::Value;

use super::draw::Draw;
use super::images::Images;
use super::{
    code_run, counting, edits, key_value, ladder, math, needles, passkey, recite, structured,
    variables,
};
use crate::model::ladder::on_document;
use crate::model::{Prompt, Sample};
use crate::task::dataset::Row;
use crate::task::prompt::builder::{Builder, Sink};
use crate::task::prompt::fit::fit;
use crate::task::prompt::random::RandomLengths;
use crate::{runtime, seed};

#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Generator {
    Passkey {},
    NumberString {},
    KvRetrieval {},
    MathFind {},
    MathCalc {},
    CodeRun {},
    Needles(needles::Needles),
    VariableTracking {},
    CommonWords {},
    FrequentWords {},
    Recite {},
    Ladder {},
    ToolCalls {},
    JsonSchema {},
    Edits {},
    Images(Images),
    Random(RandomLengths),
}

impl Generator {
    /// Whether it makes a speed workload, sized by `--input-len` and `--output-len`.
    pub fn is_random(&self) -> bool {
        matches!(self, Generator::Random(_))
    }

    /// Whether its prompts grow to a length that is asked for.
    pub fn has_size(&self) -> bool {
        !self.makes_requests() && !matches!(self, Generator::Edits {})
    }

    /// Whether its rows are whole requests.
    pub fn makes_requests(&self) -> bool {
        matches!(
            self,
            Generator::ToolCalls {} | Generator::JsonSchema {} | Generator::Images(_)
        )
    }

    pub fn is_ladder(&self) -> bool {
        matches!(self, Generator::Ladder {})
    }

    pub fn shares_prefix(&self) -> bool {
        self.is_ladder() || matches!(self, Generator::Random(shape) if shape.prefix_length > 0)
    }

    /// The most tokens of a prompt that is to fill a window of `length`.
    pub fn room(&self, length: u64, max_tokens: u64) -> u64 {
        match self {
            Generator::Random(_) => length,
            Generator::Ladder {} => ladder::room(length, max_tokens),
            _ => length.saturating_sub(max_tokens),
        }
    }

    /// The output limit within a window of `length`, for tasks whose answer grows with the prompt.
    pub fn output_limit(&self, length: u64) -> Option<u64> {
        matches!(self, Generator::MathCalc {}).then_some(length * 3 / 5)
    }

    fn has_depth(&self) -> bool {
        matches!(
            self,
            Generator::Passkey {}
                | Generator::NumberString {}
                | Generator::KvRetrieval {}
                | Generator::Needles(_)
                | Generator::Recite {}
                | Generator::Ladder {}
        )
    }

    fn row(&self, mut draw: Draw) -> Result<Value> {
        Ok(match self {
            Generator::Images(images) => images.row(draw.index, &mut draw.rng)?,
            Generator::ToolCalls {} => structured::tool_call(draw.index, &mut draw.rng),
            Generator::JsonSchema {} => structured::json_schema(draw.index, &mut draw.rng),
            Generator::Edits {} => edits::row(draw.index, &mut draw.rng),
            Generator::Passkey {} => passkey::passkey(draw),
            Generator::NumberString {} => passkey::number_string(draw),
            Generator::KvRetrieval {} => key_value::row(draw),
            Generator::MathFind {} => math::find(draw),
            Generator::MathCalc {} => math::calc(draw),
            Generator::CodeRun {} => code_run::row(draw),
            Generator::Needles(needles) => needles.row(draw),
            Generator::VariableTracking {} => variables::row(draw),
            Generator::CommonWords {} => counting::common_words(draw),
            Generator::FrequentWords {} => counting::frequent_words(draw),
            Generator::Recite {} => recite::row(draw),
            Generator::Ladder {} => ladder::row(draw),
            Generator::Random(_) => unreachable!("random prompts are made without rows"),
        })
    }
}

impl Builder<'_> {
    /// `count` samples that fill a window of `length`; for a speed workload, whose input is that
    /// long.
    pub fn generate(
        &self,
        generator: &Generator,
        length: u64,
        count: u64,
        sink: Sink,
    ) -> Result<()> {
        if let Generator::Random(shape) = generator {
            shape.check(length).with_context(|| self.task.to_owned())?;
            return self.random(shape, length, count.min(self.at_most), sink);
        }
        let generate =
            |index: u64, guess: u64| self.generate_one(generator, length, index, count, guess);
        // The others start from the first one's amount of filler, so that most are tokenized only
        // once.
        let (first, units) = generate(0, 64)?;
        sink(first)?;
        for indices in Vec::from_iter(1..count.min(self.at_most)).chunks(2 * runtime::cores()) {
            runtime::check_interrupt()?;
            let samples: Result<Vec<_>> = indices
                .par_iter()
                .map(|index| generate(*index, units))
                .collect();
            for (sample, _) in samples? {
                sink(sample)?;
            }
        }
        Ok(())
    }

    /// `count` samples of a generator that has no size.
    pub fn generate_short(&self, generator: &Generator, count: u64, sink: Sink) -> Result<()> {
        for index in 0..count {
            runtime::check_interrupt()?;
            let rng = seed::rng(self.seed, &format!("{} {index}", self.task));
            let draw = Draw {
                rng,
                index,
                units: 0,
                depth: 0.0,
            };
            let row = self.generated_row(generator, draw)?;
            sink(self.of_row(&row, false, None)?)?;
        }
        Ok(())
    }

    fn generated_row(&self, generator: &Generator, draw: Draw) -> Result<Row> {
        Ok(Row {
            place: format!("a generated row of {}", self.task),
            number: draw.index as usize,
            fields: generator
                .row(draw)?
                .as_object()
                .cloned()
                .unwrap_or_default(),
            only_text: false,
            as_written: None,
        })
    }

    fn generate_one(
        &self,
        generator: &Generator,
        length: u64,
        index: u64,
        count: u64,
        guess: u64,
    ) -> Result<(Sample, u64)> {
        let tokenizer = self.needed_tokenizer()?;
        let depth = if self.spread_depths {
            spread_depth(index)
        } else if count > 1 {
            index as f64 / (count - 1) as f64
        } else {
            0.5
        };
        let purpose = if generator.is_ladder() && on_document(length, index) {
            format!("{} document", self.task)
        } else {
            format!("{} {length} {index}", self.task)
        };
        let build = |units: u64| -> Result<((Row, Prompt), u64)> {
            let draw = Draw {
                rng: seed::rng(self.seed, &purpose),
                index,
                units: units as usize,
                depth,
            };
            let row = self.generated_row(generator, draw)?;
            let prompt = self.render(&row)?;
            let tokens = tokenizer.count(&prompt)?;
            Ok(((row, prompt), tokens))
        };
        let room = generator.room(length, self.max_tokens);
        let mut fitted = fit(guess, room.saturating_sub(length / 100), room, build)?;
        if fitted.is_none() && generator.is_ladder() && room == length {
            // The least that can be asked may be a few tokens over the shortest rung.
            fitted = fit(1, 0, length + length / 2, build)?;
        }
        let fitted = fitted.with_context(|| {
            format!(
                "{} does not fit in {length} tokens with an output limit of {}; raise --lengths, \
                 or lower --max-tokens",
                self.task, self.max_tokens
            )
        })?;
        let (row, prompt) = fitted.built;
        let mut sample = self.sample(index.to_string(), prompt, Some(fitted.tokens));
        sample.entry.depth = generator.has_depth().then_some(depth);
        sample.body.reference = self.reader.reference(&row, self.fields, self.scoring)?;
        Ok((sample, fitted.units))
    }
}

/// The two ends, and then van der Corput's sequence: 1/2, 1/4, 3/4, 1/8 and so on.
fn spread_depth(index: u64) -> f64 {
    match index {
        0 => 0.0,
        1 => 1.0,
        _ => f64::from((index as u32 - 1).reverse_bits()) / 2f64.powi(32),
    }
}
