//! Makes every sample and the manifest, before anything is sent.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use crate::config::{Rows, Suite, Work};
use crate::model::{
    Cache, Cell, InputFile, Manifest, Origin, PlannedCell, Prompt, Sample, SampleEntry, Workload, counted,
};
use crate::process::Sandbox;
use crate::progress::Progress;
use crate::seed;
use crate::servers::Servers;
use crate::store::NewFolder;
use crate::task::prompt::{self, Builder};
use crate::task::scorer;
use crate::task::tokenizer::Tokenizer;

const MAX_REQUESTS: u64 = 10_000_000;

pub struct Prepared {
    pub manifest: Manifest,
    pub samples: Vec<Vec<SampleEntry>>,
    pub tokenizer: Option<Tokenizer>,
}

struct Preparer<'a> {
    suite: &'a Suite,
    tokenizer: Option<&'a Tokenizer>,
    engines: Vec<crate::model::Capabilities>,
    smallest_window: Option<u64>,
    progress: &'a Progress,
}

pub fn prepare(suite: &Suite, servers: &Servers, folder: &mut NewFolder, progress: &Progress) -> Result<Prepared> {
    let settings = &suite.settings;
    suite.notes.iter().for_each(|note| progress.note(note));
    let mut tokenizer = servers.find_tokenizer()?;
    if let Some(tokenizer) = tokenizer.as_mut().filter(|_| settings.cache.contains(&Cache::Nonce)) {
        tokenizer.prefix = Some(prompt::nonce(0, "any"));
    }
    let backends = servers.infos();
    let preparer = Preparer {
        suite,
        tokenizer: tokenizer.as_ref(),
        engines: backends.iter().map(crate::backend::capabilities).collect(),
        smallest_window: backends.iter().flat_map(|info| [info.context, info.max_prompt]).flatten().min(),
        progress,
    };
    let launched = || suite.backends.iter().filter_map(|backend| backend.launch.as_ref());
    let mut manifest = Manifest {
        suite: settings.stored(&suite.backends)?,
        seed: settings.seed.unwrap_or(0),
        rounds: settings.rounds.unwrap_or(1),
        interleaved: launched().count() < 2 || launched().all(|launch| launch.restart != Some(false)),
        greedy: suite.is_greedy(),
        logprobs: settings.logprobs,
        goodput: settings.goodput,
        shard: settings.shard,
        tokenizer: tokenizer.as_ref().map(|tokenizer| tokenizer.description.clone()),
        inputs: inputs(&suite.work)?,
        backends,
        ..Manifest::new(Origin::Measured)
    };
    let mut samples = Vec::new();
    for (index, work) in suite.work.iter().enumerate() {
        let entries = preparer.samples(work, index, folder, &mut manifest.left_out)?;
        manifest.workloads.push(workload(work));
        add_cells(&mut manifest, suite, work, entries.len() as u64)?;
        samples.push(entries);
    }
    let requests = manifest
        .cells
        .iter()
        .filter_map(|planned| planned.requests)
        .sum::<u64>()
        .saturating_mul(manifest.rounds.into());
    ensure!(requests <= MAX_REQUESTS, "this run has {requests} requests, over the limit of {MAX_REQUESTS}; split it");
    Ok(Prepared { manifest, samples, tokenizer })
}

fn workload(work: &Work) -> Workload {
    let task = &work.task;
    Workload {
        task: work.label.clone(),
        length: work.length,
        output_length: work.output_length,
        api: work.api,
        stop: if task.is_speed_workload() { Vec::new() } else { task.stop.clone() },
        keep_tokens: task.keep_tokens.clone(),
        forced: task.is_speed_workload(),
        shares_prefix: task.generator.as_ref().is_some_and(|generator| generator.shares_prefix()),
        data: work.rows.as_ref().map_or_else(|| "generated".into(), Rows::describe),
        version: task.version.unwrap_or(1),
        template_hash: work.template.as_ref().map(|template| template.hash.clone()),
        scoring: json!(work.scoring),
        metrics: work.scoring.metrics(),
        limits: work.options.limits,
    }
}

fn add_cells(manifest: &mut Manifest, suite: &Suite, work: &Work, samples: u64) -> Result<()> {
    let mut names: Vec<&str> = suite.backends.iter().map(|backend| backend.name.as_str()).collect();
    names.retain(|name| work.backends.is_empty() || work.backends.iter().any(|own| own == name));
    // A dry run needs no backend.
    names.extend(suite.backends.is_empty().then_some("any"));
    for &load in &work.loads {
        let requests = work.options.requests_for(&load, samples, work.task.is_speed_workload());
        for (&cache, backend) in
            suite.settings.cache.iter().flat_map(|cache| names.iter().map(move |name| (cache, name)))
        {
            let cell = Cell {
                task: work.label.clone(),
                length: work.length,
                output_length: work.output_length,
                backend: (*backend).into(),
                load,
                cache,
            };
            ensure!(
                manifest.cells.iter().all(|planned| planned.cell != cell),
                "{cell} is asked for twice; remove one, or give the task a `label` in a suite"
            );
            let samples = samples.min(requests.unwrap_or(samples));
            let duration_s = work.options.duration.filter(|_| requests.is_none());
            manifest.cells.push(PlannedCell {
                cell,
                workload: manifest.workloads.len() - 1,
                samples,
                requests,
                duration_s,
            });
        }
    }
    Ok(())
}

fn inputs(work: &[Work]) -> Result<Vec<InputFile>> {
    let data = work.iter().filter_map(|work| if let Some(Rows::File(path)) = &work.rows { Some(path) } else { None });
    let mut paths: Vec<&Path> = work
        .iter()
        .flat_map(|work| [&work.task.file, &work.options.template])
        .flatten()
        .chain(data)
        .map(AsRef::as_ref)
        .collect();
    paths.sort();
    paths.dedup();
    let input =
        |path: &Path| std::io::Result::Ok(InputFile { path: std::path::absolute(path)?, hash: seed::hash_file(path)? });
    paths.into_iter().map(|path| input(path).with_context(|| format!("cannot read {}", path.display()))).collect()
}

impl Preparer<'_> {
    fn samples(
        &self,
        work: &Work,
        workload: usize,
        folder: &mut NewFolder,
        left_out: &mut Vec<String>,
    ) -> Result<Vec<SampleEntry>> {
        let settings = &self.suite.settings;
        let sandbox = work.scoring.executes().then(Sandbox::new).transpose()?;
        let data = work.rows.as_ref().map(|rows| rows.open(settings.skip_bad_rows, self.progress)).transpose();
        let data = data.map_err(|error| anyhow::anyhow!("{}: {error:#}. {}", work.label, without_the_hub(work)))?;
        let builder = Builder {
            task: &work.task.name,
            template: work.template.as_deref(),
            system: work.task.system.as_deref(),
            fields: &work.task.fields,
            scoring: &work.scoring,
            api: work.api,
            max_tokens: work.max_tokens(),
            seed: settings.seed.unwrap_or(0),
            tokenizer: self.tokenizer,
        };
        let count = work.sample_count();
        ensure!(
            count.is_none_or(|count| count <= MAX_REQUESTS / 10),
            "{} would need over a million samples; pass --samples",
            work.label
        );
        let mut stage = self.progress.stage(format!("preparing {}", work.label), count);
        let (mut entries, mut tested) = (Vec::new(), Vec::new());
        let mut sink = |place: u64, mut sample: Sample| {
            self.complete(&mut sample, workload)?;
            tested.extend(sample.body.reference.clone().filter(|_| sandbox.is_some()));
            entries.push((place, folder.add_sample(sample)?));
            stage.advance();
            Ok(())
        };
        let task = &work.task;
        let skipped = match (&data, &task.conversation, task.generator.as_ref().zip(work.length)) {
            (Some(data), Some(filters), _) => {
                builder.conversations(data, filters, work.output_length, count.unwrap_or(1), &mut sink)?
            }
            (Some(data), None, _) => builder.draw(data, count, task.needle, self.room(work)?, &mut sink)?,
            (None, _, Some((generator, length))) => {
                builder.generate(generator, length, count.unwrap_or(1), &mut sink).map(|()| Vec::new())?
            }
            (None, _, None) => bail!("{} has neither data nor a generator", work.label),
        };
        drop(stage);
        left_out.extend(tell_skipped(&skipped, &work.label, self.progress));
        if work.options.samples.is_some_and(|asked| asked > entries.len() as u64) {
            self.progress.note(format!(
                "{} has only {}, fewer than asked for",
                work.label,
                counted(entries.len() as u64, "sample")
            ));
        }
        sandbox.map_or(Ok(()), |sandbox| scorer::check_imports(&sandbox, tested.iter()))?;
        entries.sort_by_key(|(place, _)| *place);
        let mut entries = Vec::from_iter(entries.into_iter().map(|(_, entry)| entry).enumerate());
        // Such a pass may end before the last sample. In this order, any first part is spread over all rows and depths.
        if !task.is_speed_workload() && (work.options.requests.is_some() || work.options.duration.is_some()) {
            // Generated samples rise evenly in depth; the rows of a file may be in any pattern.
            entries.sort_by_cached_key(|(place, entry)| match data {
                Some(_) => seed::number(builder.seed, &format!("order {}", entry.id)),
                None => (*place as u64).reverse_bits(),
            });
        }
        Ok(entries.into_iter().map(|(_, entry)| entry).collect())
    }

    /// What `--truncate` cuts prompts to.
    fn room(&self, work: &Work) -> Result<Option<u64>> {
        if !self.suite.settings.truncate {
            return Ok(None);
        }
        let window = self
            .smallest_window
            .context("--truncate needs a window, and no backend tells one; add context=N to --backend")?;
        let room = window.checked_sub(work.max_tokens()).filter(|room| *room > 0);
        room.with_context(|| {
            format!("{}'s output limit fills the window of {window} tokens; lower --max-tokens", work.label)
        })
        .map(Some)
    }

    /// Adds the hashes, and the forms of the prompt that some routes need.
    fn complete(&self, sample: &mut Sample, workload: usize) -> Result<()> {
        let Sample { entry, body } = sample;
        let prompt = body.prompt.as_ref().context("a prepared sample has a prompt")?;
        let tokenizer = |what: &str| {
            self.tokenizer.with_context(|| {
                format!("{what} needs a tokenizer, and no server offers one; pass --tokenizer DIR|REPO")
            })
        };
        let token_ids = self.suite.settings.token_ids;
        let chat_on =
            |form| matches!(prompt, Prompt::Messages(_)) && self.engines.iter().any(|engine| engine.chat == form);
        ensure!(
            !(token_ids && self.engines.iter().any(|engine| !engine.token_ids)),
            "Triton takes no token ids; leave out --token-ids"
        );
        if token_ids || chat_on(crate::model::ChatInput::Ids) {
            ensure!(
                !self.suite.settings.cache.contains(&Cache::Nonce),
                "chat on SGLang's native route is sent as ids, which take no nonce; use --cache cold"
            );
            body.ids = Some(
                tokenizer(if token_ids { "--token-ids" } else { "chat on SGLang's native route" })?.encode(prompt)?,
            );
        }
        if chat_on(crate::model::ChatInput::Text) {
            body.rendered = Some(tokenizer("chat on Triton")?.render(prompt)?);
        }
        entry.workload = workload;
        entry.prompt_hash = Some(seed::hash(serde_json::to_vec(prompt)?));
        entry.reference_hash = body.reference.as_ref().map(super::scoring::reference_hash);
        Ok(())
    }
}

fn without_the_hub(work: &Work) -> &'static str {
    match (&work.task.generator, &work.task.data.bundled) {
        (Some(_), _) => "Without the hub, generate prompts with --lengths 4k, or pass --data FILE",
        (_, Some(_)) => "Without the hub, pass --data bundled or --data FILE",
        _ => "Without the hub, pass --data FILE",
    }
}

/// Names the first of the bad rows, and returns what the reports will say of them all.
pub fn tell_skipped(notes: &[String], whose: &str, progress: &Progress) -> Option<String> {
    notes.iter().take(20).for_each(|note| progress.note(note));
    let lines = counted(notes.len() as u64, "line");
    (!notes.is_empty()).then(|| format!("{whose}: --skip-bad-rows passed over damage in {lines} of the data"))
}
