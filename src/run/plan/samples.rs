//! Makes the samples of one piece of work, and stores their prompts.

use anyhow::{Context, Result, anyhow, ensure};

use super::turns::ChatNumbering;
use crate::backend;
use crate::config::{Settings, Work};
use crate::model::ends_in_reasoning;
use crate::model::{
    Api, BackendInfo, Cache, Capabilities, ChatInput, Chats, Input, LIMIT_FIELDS, Prompt,
    SAMPLING_FIELDS, Sample, SampleBody, SampleEntry,
};
use crate::picture::Picture;
use crate::process::Sandbox;
use crate::progress::Progress;
use crate::run::windows;
use crate::seed::{self, Fingerprint};
use crate::store::StoreSample;
use crate::task::dataset::Dataset;
use crate::task::prompt::{
    Builder, Remark, Remarks, RowFormat, Sink, TraceExcerpt, turns_of_request,
};
use crate::task::scorer::Scoring;
use crate::task::tokenizer::Tokenizer;
use crate::task::{Rows, TaskKind, prompt, scorer};
use crate::wording::counted;
use std::collections::HashMap;

pub const MAX_SAMPLES: u64 = 1_000_000;

/// Under this many tokens, a dry run makes all of a workload's prompts.
const TOKENS_OF_A_DRY_RUN: u64 = 32 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Making {
    Everything,
    /// The first few generated prompts stand for the rest, which get only an entry.
    EnoughForADryRun,
}

/// The samples of one piece of work, and what is known of them as a whole.
pub struct Made {
    pub entries: Vec<SampleEntry>,
    /// Only the scorers that fit them.
    pub scoring: Scoring,
    pub is_draw: bool,
    pub has_media: bool,
}

impl Made {
    fn of(entries: Vec<SampleEntry>, work: &Work) -> Made {
        Made {
            entries,
            scoring: work.scoring.clone(),
            is_draw: work.kind.rows().is_none(),
            has_media: false,
        }
    }
}

pub struct SampleMaker<'a> {
    settings: &'a Settings,
    making: Making,
    tokenizer: Option<&'a Tokenizer>,
    backends: Vec<Capabilities>,
    infos: Vec<BackendInfo>,
    smallest_window: Option<u64>,
    progress: &'a Progress,
}

impl<'a> SampleMaker<'a> {
    pub fn new(
        settings: &'a Settings,
        making: Making,
        tokenizer: Option<&'a Tokenizer>,
        backends: &[BackendInfo],
        progress: &'a Progress,
    ) -> SampleMaker<'a> {
        SampleMaker {
            settings,
            making,
            tokenizer,
            backends: backends.iter().map(backend::capabilities).collect(),
            smallest_window: windows::smallest(backends),
            infos: backends.to_vec(),
            progress,
        }
    }

    /// Adds to `left_out` what reports must say of the rows.
    pub fn make(
        &self,
        work: &Work,
        workload: usize,
        most_rows: u64,
        store: StoreSample,
        left_out: &mut Vec<String>,
    ) -> Result<Made> {
        let sandbox = if work.scoring.executes() {
            Some(Sandbox::new()?)
        } else {
            None
        };
        ensure!(
            work.sample_count.is_none_or(|count| count <= MAX_SAMPLES),
            "{} would need over a million samples; pass --samples",
            work.label
        );

        if let (Making::EnoughForADryRun, None, TaskKind::Generated(generator, length)) =
            (self.making, self.tokenizer, &work.kind)
        {
            let room = generator.room(*length, work.max_tokens);
            return Ok(Made::of(of_nominal_length(work, room, workload), work));
        }
        for info in self.infos.iter().filter(|info| info.engine.is_some()) {
            if let Some(name) = work
                .adapters
                .iter()
                .find(|name| !info.adapters.contains(name) && info.model.as_ref() != Some(name))
            {
                anyhow::bail!(
                    "backend {} lists no adapter `{name}`; it has: {}",
                    info.name,
                    info.adapters.join(", ")
                );
            }
        }
        let replay = self.replay(work, left_out)?;
        if let (Making::EnoughForADryRun, Some(replay)) = (self.making, &replay) {
            return Ok(Made::of(replay.entries(), work));
        }
        let mut stage = self
            .progress
            .stage(format!("preparing {}", work.label), work.sample_count);
        let mut numbering = ChatNumbering::default();
        let (mut entries, mut tested) = (Vec::new(), Vec::new());
        let (remarks, mut fitting) = (Remarks::default(), vec![false; work.scoring.scorers.len()]);
        let has_twins = self.making == Making::Everything && self.settings.has_twins(work.limits);
        let (mut unsendable, mut has_media) = (Vec::new(), false);
        let mut openings = HashMap::new();
        let mut skipped =
            self.build(work, replay.as_ref(), most_rows, &remarks, &mut |sample| {
                // A row's own output limit is no flag's to lower.
                if let Some(window) = self.smallest_window
                    && self.settings.skip_bad_rows
                    && work.task.rows == RowFormat::Requests
                    && sample.entry.most_tokens() > window
                {
                    unsendable.push(format!(
                        "sample {} is over the window of {window} tokens; the row was skipped",
                        sample.entry.id
                    ));
                    return Ok(());
                }
                if let Some(Err(why)) = sample
                    .body
                    .prompt
                    .as_ref()
                    .map(|prompt| backend::check_can_carry(prompt, work.route))
                    && self.settings.skip_bad_rows
                {
                    unsendable.push(format!(
                        "sample {}: {why}; the row was skipped",
                        sample.entry.id
                    ));
                    return Ok(());
                }
                if sample.entry.turn() == 0 {
                    stage.advance();
                }
                let turns = match work.kind {
                    TaskKind::Rows(_) if work.sessions => turns_of_request(sample, self.tokenizer),
                    _ => vec![sample],
                };
                for mut sample in turns {
                    if work.sessions {
                        numbering.add(&mut sample, self.tokenizer);
                    }
                    if !work.adapters.is_empty() {
                        let turn = entries.len() - sample.entry.turn() as usize;
                        sample.entry.model =
                            Some(work.adapters[turn % work.adapters.len()].as_str().into());
                    }
                    self.complete(&mut sample, work, workload)?;
                    if let Some(prompt) = &sample.body.prompt {
                        has_media |= prompt.has_media();
                        sample.entry.opens_reasoning = self.opens_reasoning(prompt, &mut openings);
                    }
                    if has_twins {
                        sample.body.twin = Some(self.twin(&sample, work)?.into());
                    }
                    if let Some(reference) = &sample.body.reference {
                        work.scoring.note_fitting(reference, &mut fitting);
                    }
                    if sandbox.is_some() {
                        tested.extend(sample.body.reference.clone());
                    }
                    entries.push(store(sample)?);
                }
                Ok(())
            })?;
        drop(stage);
        ensure!(
            !entries.is_empty() || unsendable.is_empty(),
            "{}: no row can be sent, and the first says why: {}",
            work.label,
            unsendable[0]
        );
        skipped.extend(unsendable);
        if let (TaskKind::Generated(..), Some(count)) = (&work.kind, work.sample_count) {
            let made = entries.len();
            for index in made..count as usize {
                entries.push(SampleEntry {
                    id: index.to_string().into(),
                    prompt_hash: None,
                    size: 0,
                    ..entries[index % made].clone()
                });
            }
        }

        left_out.extend(tell_skipped(&skipped, &work.label, self.progress));
        let is_draw = work.kind.rows().is_none() || remarks.has_undrawn_rows();
        left_out.extend(self.tell_remarks(remarks, work));
        let made = Chats(&entries).count();
        if work.count_was_given && work.sample_count > Some(made) {
            self.progress.note(format!(
                "{} has only {}, fewer than asked for",
                work.label,
                counted(made, "sample")
            ));
        }
        if let Some(sandbox) = &sandbox {
            scorer::check_imports(sandbox, tested.iter())?;
        }
        let is_spread = work.task.spread_depths && work.kind.rows().is_none();
        if work.may_end_early && !work.task.is_speed_workload() && !is_spread && !work.sessions {
            entries = spread(entries, &work.kind, self.settings.seed);
        }
        Ok(Made {
            entries,
            scoring: work.scoring.with_only(&fitting),
            is_draw,
            has_media,
        })
    }

    /// Reads a trace, so that one that cannot be sent is refused before any prompt is made.
    fn replay(&self, work: &Work, left_out: &mut Vec<String>) -> Result<Option<TraceExcerpt>> {
        let TaskKind::Trace(rows, format) = &work.kind else {
            return Ok(None);
        };
        let end_ms = work
            .loads
            .iter()
            .map(|load| work.trace_end_ms(load))
            .fold(0.0, f64::max);
        let data = self.open(rows, work)?;
        let replay = TraceExcerpt::read(
            &data,
            *format,
            work.sample_count,
            end_ms,
            self.smallest_window,
            work.output_length,
        )?;
        left_out.extend(tell_skipped(&replay.notes, &work.label, self.progress));
        if let Some(what) = &replay.left_out {
            let sentence = format!("{}: {what}", work.label);
            self.progress.note(&sentence);
            left_out.push(sentence);
        }
        Ok(Some(replay))
    }

    /// Returns those that reports must repeat.
    fn tell_remarks(&self, remarks: Remarks, work: &Work) -> Vec<String> {
        let mut lasting = Vec::new();
        for (remark, sentence) in remarks.into_sentences() {
            let sentence = format!("{}: {sentence}", work.label);
            match remark {
                Remark::OwnSampling if self.settings.row_sampling => continue,
                Remark::OwnLimit if !work.max_tokens_was_given => continue,
                Remark::OwnSampling | Remark::OwnLimit | Remark::BesideBody(_) => {}
                Remark::ChatCut
                | Remark::OwnSalt
                | Remark::UnsentColumn(_)
                | Remark::UnusableSchema => lasting.push(sentence.clone()),
            }
            self.progress.note(sentence);
        }
        lasting
    }

    /// Returns notes on the rows that were skipped.
    fn build(
        &self,
        work: &Work,
        replay: Option<&TraceExcerpt>,
        most_rows: u64,
        remarks: &Remarks,
        sink: Sink,
    ) -> Result<Vec<String>> {
        let data = work
            .kind
            .rows()
            .map(|rows| self.open(rows, work))
            .transpose()?;
        let builder = Builder {
            reader: &work.task.row_reader(data.as_ref())?,
            remarks,
            task: &work.task.name,
            template: work.template.as_deref(),
            system: work.task.system.as_deref(),
            fields: &work.task.fields,
            scoring: &work.scoring,
            api: work.api,
            max_tokens: work.max_tokens,
            seed: self.settings.seed,
            spread_depths: work.task.spread_depths,
            at_most: match (self.making, work.kind.length()) {
                (Making::EnoughForADryRun, Some(length)) => (TOKENS_OF_A_DRY_RUN / length).max(1),
                (Making::Everything, Some(_)) => u64::MAX,
                (_, None) => most_rows,
            },
            tokenizer: self.tokenizer,
        };
        if let Some(replay) = replay {
            builder.replay(replay, sink)?;
            return Ok(Vec::new());
        }
        let count = work.sample_count;
        match (&work.kind, &data) {
            (TaskKind::Generated(generator, length), _) => {
                builder.generate(generator, *length, count.unwrap_or(1), sink)?
            }
            (TaskKind::Short(generator), _) => {
                builder.generate_short(generator, count.unwrap_or(1), sink)?
            }
            (TaskKind::Rows(_), Some(data)) => {
                return builder.draw(data, count, work.task.needle, self.room(work)?, sink);
            }
            (TaskKind::Chats(_, filters), Some(data)) => {
                return builder.conversations(
                    data,
                    filters,
                    work.output_length,
                    count.unwrap_or(1),
                    work.sessions,
                    sink,
                );
            }
            (TaskKind::Rows(_) | TaskKind::Chats(..), None) | (TaskKind::Trace(..), _) => {
                unreachable!("rows are opened above, and a trace is a replay")
            }
        }
        Ok(Vec::new())
    }

    fn open(&self, rows: &Rows, work: &Work) -> Result<Dataset> {
        let instead = match (&work.task.generator, &work.task.data.bundled) {
            (Some(_), _) => "generate prompts with --lengths 4k, or pass --data FILE",
            (_, Some(_)) => "pass --data bundled or --data FILE",
            _ => "pass --data FILE",
        };
        let opened = rows.open(self.settings.skip_bad_rows, self.progress);
        opened.map_err(|error| anyhow!("{}: {error:#}. Without the hub, {instead}", work.label))
    }

    /// What `--truncate` cuts prompts to.
    fn room(&self, work: &Work) -> Result<Option<u64>> {
        if !self.settings.truncate {
            return Ok(None);
        }
        let window = self.smallest_window.context(
            "--truncate needs a window, and no backend tells one; add context=N to --backend",
        )?;
        ensure!(
            window > work.max_tokens,
            "{}'s output limit fills the window of {window} tokens; lower --max-tokens",
            work.label
        );
        Ok(Some(window - work.max_tokens))
    }

    fn tokenizer_for(&self, what: &str) -> Result<&Tokenizer> {
        self.tokenizer.with_context(|| {
            format!("{what} needs a tokenizer, and no server offers one; pass --tokenizer DIR|REPO")
        })
    }

    /// Only the OpenAI routes take a request's own fields, and give its calls back.
    fn check_can_be_sent(&self, prompt: &Prompt) -> Result<()> {
        let is_ours_to_write = |name: &str| {
            name == "stop"
                || LIMIT_FIELDS.contains(&name)
                || (SAMPLING_FIELDS.contains(&name) && !self.settings.row_sampling)
        };
        let what = match prompt.fields.keys().find(|name| !is_ours_to_write(name)) {
            Some(name) => format!("`{name:.40}`"),
            None if prompt.has_media() => "an image or another such part".into(),
            None => return Ok(()),
        };
        ensure!(
            !self.settings.token_ids,
            "it has {what}, which token ids cannot carry; leave out --token-ids"
        );
        ensure!(
            self.backends
                .iter()
                .all(|backend| backend.chat == ChatInput::Messages),
            "it has {what}, which Triton and SGLang's native route do not take; use their OpenAI \
             routes"
        );
        Ok(())
    }

    /// Adds the hashes, and the other forms of the prompt.
    fn complete(&self, sample: &mut Sample, work: &Work, workload: usize) -> Result<()> {
        let Sample { entry, body } = sample;
        let prompt = body
            .prompt
            .as_ref()
            .context("a prepared sample has a prompt")?;
        self.check_can_be_sent(prompt)
            .and_then(|()| backend::check_can_carry(prompt, work.route))
            .with_context(|| format!("sample {}", entry.id))?;
        entry.workload = workload;
        entry.prompt_hash = Some(Fingerprint::of(serde_json::to_vec(prompt)?));
        entry.reference_hash = body
            .reference
            .as_ref()
            .map(|reference| reference.fingerprint());
        self.add_forms(body, work)
    }

    /// A template writes the same ending for all chats with the same fields, and `known` has those.
    fn opens_reasoning(&self, prompt: &Prompt, known: &mut HashMap<String, bool>) -> bool {
        match &prompt.input {
            Input::Text(text) => ends_in_reasoning(text),
            Input::Ids(_) => false,
            Input::Messages(_) => {
                let mut short = Prompt::new(Api::Chat, "a".into());
                short.fields = prompt.template_fields();
                short.fields.retain(|name, _| {
                    ["reasoning_effort", "chat_template_kwargs"].contains(&name.as_str())
                });
                *known.entry(short.display()).or_insert_with(|| {
                    let ending = self
                        .tokenizer
                        .and_then(|tokenizer| tokenizer.ending_of(&short));
                    ending.is_some_and(|text| ends_in_reasoning(&text))
                })
            }
        }
    }

    /// Prompts that are meant to hit each other's cache entries have one title.
    fn twin(&self, sample: &Sample, work: &Work) -> Result<SampleBody> {
        let purpose = match sample.entry.prompt_hash {
            Some(hash) if !work.shares_prefix() && !work.sessions => hash.to_string(),
            _ => String::new(),
        };
        let title = prompt::title(self.settings.seed, &purpose);
        let mut prompt = sample
            .body
            .prompt
            .clone()
            .context("a prepared sample has a prompt")?;
        // A title does not reach the rounding of the vision encoder. Only our own pictures can be changed.
        if work.kind.rows().is_none() {
            for url in prompt.pictures() {
                *url = Picture::from_url(url)?.grainy().url()?;
            }
        }
        match (&mut prompt.input, self.tokenizer) {
            (Input::Ids(ids), Some(tokenizer)) => *ids = tokenizer.after_text(&title, ids)?,
            _ => prompt.prepend(&title),
        }
        let mut twin = SampleBody {
            prompt: Some(prompt),
            ..SampleBody::default()
        };
        self.add_forms(&mut twin, work)?;
        Ok(twin)
    }

    /// Adds the forms of the prompt that some routes need.
    fn add_forms(&self, body: &mut SampleBody, work: &Work) -> Result<()> {
        let Some(prompt) = &body.prompt else {
            return Ok(());
        };
        let chat_goes_as = |form| {
            prompt.api() == Api::Chat && self.backends.iter().any(|backend| backend.chat == form)
        };
        if self.settings.token_ids {
            ensure!(
                self.backends.iter().all(|backend| backend.token_ids),
                "Triton takes no token ids; leave out --token-ids"
            );
            body.ids = Some(self.tokenizer_for("--token-ids")?.encode(prompt)?);
        } else if chat_goes_as(ChatInput::Ids) {
            ensure!(
                !self.settings.caches.contains(&Cache::Nonce),
                "chat on SGLang's native route is sent as ids, which take no nonce; use --cache \
                 cold"
            );
            body.ids = Some(
                self.tokenizer_for("chat on SGLang's native route")?
                    .encode(prompt)?,
            );
        }

        // Without ids, the KL pass sends the prompt as it is.
        if self.settings.may_walk(work.limits)
            && body.ids.is_none()
            && self.making == Making::Everything
        {
            body.ids = self
                .tokenizer
                .and_then(|tokenizer| tokenizer.encode(prompt).ok());
        }
        if chat_goes_as(ChatInput::Text) {
            body.rendered = Some(self.tokenizer_for("chat on Triton")?.render(prompt)?);
        }
        Ok(())
    }
}

/// Without a tokenizer no prompt can be sized, but its cost is known from its length.
fn of_nominal_length(work: &Work, prompt_tokens: u64, workload: usize) -> Vec<SampleEntry> {
    let mut entries = Vec::new();
    for index in 0..work.sample_count.unwrap_or(1) {
        entries.push(SampleEntry {
            workload,
            id: index.to_string().into(),
            prompt_tokens: Some(prompt_tokens),
            max_tokens: work.max_tokens,
            ..SampleEntry::default()
        });
    }
    entries
}

/// Orders samples so that any first part of them is spread over all rows and depths.
fn spread(entries: Vec<SampleEntry>, kind: &TaskKind, seed: u64) -> Vec<SampleEntry> {
    let mut placed: Vec<(u64, SampleEntry)> = (0..).zip(entries).collect();
    // Generated samples rise evenly in depth; the rows of a file may be in any pattern.
    placed.sort_by_cached_key(|(place, entry)| match kind {
        TaskKind::Generated(..) => place.reverse_bits(),
        TaskKind::Rows(_) | TaskKind::Chats(..) | TaskKind::Trace(..) | TaskKind::Short(_) => {
            seed::number(seed, &format!("order {}", entry.id))
        }
    });
    placed.into_iter().map(|(_, entry)| entry).collect()
}

/// Names the first of the bad rows, and returns what the reports will say of them all.
pub fn tell_skipped(notes: &[String], whose: &str, progress: &Progress) -> Option<String> {
    const NAMED: usize = 20;
    if notes.is_empty() {
        return None;
    }
    for note in notes.iter().take(NAMED) {
        progress.note(note);
    }
    Some(format!(
        "{whose}: --skip-bad-rows passed over damage in {} of the data",
        counted(notes.len() as u64, "line")
    ))
}
