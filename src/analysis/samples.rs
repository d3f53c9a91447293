//! Each sample with every backend's answer to it, for `show` and the page's browser.

use std::collections::HashMap;

use anyhow::Result;

use super::cell::{Answers, CellView, mean_score};
use super::compare::kl::worst_tokens;
use super::compare::{
    Across, Class, Comparison, DifferingPair, FirstDifference, SampleFinder, SampleKl,
};
use super::examples::{cells_of, read_difference, score_moves};
use super::findings::Findings;
use crate::model::{Cell, Origin, Response, SampleBody, SampleEntry};
use crate::store::{Handle, Prompts, Run, RunCell};

pub struct SampleView<'a> {
    /// What the answers have in common: the task, its size, and the load or the backend.
    pub conditions: &'a str,
    /// The sample as each answer's run has it.
    entries: Vec<(&'a Run, &'a SampleEntry)>,
    pub answers: Vec<SampleAnswer<'a>>,
    pub troubles: Troubles,
}

impl SampleView<'_> {
    pub fn entry(&self) -> &SampleEntry {
        self.entries[0].1
    }

    /// The byte at which an answer leaves the first one. For the first, it is where any other
    /// leaves it.
    pub fn differs_at(&self, answer: usize) -> Option<usize> {
        match self.answers[answer].differs_at() {
            None if answer == 0 => self
                .answers
                .iter()
                .filter_map(SampleAnswer::differs_at)
                .min(),
            own => own,
        }
    }

    /// Reads the prompt and reference from the first run that kept them: an exported baseline has
    /// none.
    pub fn body(&self) -> Option<SampleBody> {
        self.entries
            .iter()
            .find_map(|(run, entry)| Prompts::open(&run.folder).ok()?.read(entry).ok())
    }
}

pub struct SampleAnswer<'a> {
    pub label: String,
    pub cell: RunCell<'a>,
    pub handle: Handle,
    /// This is from the round in which the two sides differed; else from one that failed; else from
    /// the first.
    pub response: Response,
    /// The mean over the rounds.
    pub score: Option<f64>,
    pub difference: Option<FirstDifference>,
    /// Its KL from a baseline's answer, and that one's label.
    pub kl: Option<(String, SampleKl)>,
}

impl SampleAnswer<'_> {
    /// The reply as parity sees it.
    pub fn text(&self) -> String {
        self.response.message(self.cell.workload().whole_messages)
    }

    /// The byte at which its text leaves the baseline's, if it does.
    fn differs_at(&self) -> Option<usize> {
        let difference = self.difference.as_ref()?;
        (difference.baseline != difference.candidate).then_some(difference.at)
    }
}

/// What went wrong with some answer to a sample, from the worst to the mildest.
#[derive(Clone, Copy)]
pub enum Trouble {
    Failed,
    Diverged,
    Flipped,
    /// Some answer is not identical to the baseline's, for whatever reason.
    Differ,
    Wrong,
}

/// Whether a sample has each `Trouble`. This orders samples too.
type Troubles = [bool; 5];

/// Finds samples without reading any record.
pub struct SampleIndex<'a> {
    findings: &'a Findings,
    groups: Vec<CellGroup<'a>>,
}

/// Cells whose answers are shown side by side.
struct CellGroup<'a> {
    conditions: String,
    members: Vec<Member<'a>>,
}

struct Member<'a> {
    view: CellView<'a>,
    label: String,
    as_candidate: Vec<&'a Comparison>,
    as_baseline: Vec<&'a Comparison>,
    /// Whether the score of each sample moved.
    flipped: Vec<bool>,
}

/// A sample whose answers have not been read.
pub struct SampleRef<'a> {
    group: &'a CellGroup<'a>,
    answers: Vec<(&'a Member<'a>, Answers<'a>)>,
    troubles: Troubles,
}

impl<'a> SampleIndex<'a> {
    pub fn new(findings: &'a Findings) -> SampleIndex<'a> {
        let mut by_role: [HashMap<usize, Vec<&Comparison>>; 2] = Default::default();
        for comparison in &findings.compared.comparisons {
            for role in [0, 1] {
                by_role[role]
                    .entry(comparison.cells[role])
                    .or_default()
                    .push(comparison);
            }
        }

        let runs = findings.runs();
        let imported = runs
            .iter()
            .any(|run| run.run().manifest.origin == Origin::Imported);
        let (mut groups, mut places) = (Vec::new(), HashMap::new());
        for (run_place, run) in runs.iter().enumerate() {
            let has_role = [run_place == 0, run_place + 1 == runs.len()];
            for view in run.facts.views() {
                let [as_baseline, as_candidate] =
                    [0, 1].map(|role| match by_role[role].get(&view.index) {
                        Some(comparisons) if has_role[role] => comparisons.clone(),
                        _ => Vec::new(),
                    });
                let (conditions, label) =
                    names(view.cell(), findings.compared.across, imported, has_role[1]);
                let place = *places.entry(conditions.clone()).or_insert(groups.len());
                if place == groups.len() {
                    groups.push(CellGroup {
                        conditions,
                        members: Vec::new(),
                    });
                }
                let flipped = flipped(view, &as_candidate);
                groups[place].members.push(Member {
                    view,
                    label,
                    as_candidate,
                    as_baseline,
                    flipped,
                });
            }
        }
        SampleIndex { findings, groups }
    }

    /// Hands `visit` each sample that was sent, once for each group of cells.
    fn scan(&'a self, mut visit: impl FnMut(SampleRef<'a>)) {
        for group in &self.groups {
            let members = &group.members;
            let mut finders: Vec<_> = members
                .iter()
                .map(|member| SampleFinder::new(member.view.of.samples()))
                .collect();
            let mut visited: Vec<_> = members
                .iter()
                .map(|member| vec![false; member.view.samples().len()])
                .collect();
            for first in 0..members.len() {
                for own in members[first].view.answers() {
                    if visited[first][place_of(own)] {
                        continue;
                    }
                    let mut answers = vec![(&members[first], own)];
                    for other in first + 1..members.len() {
                        if let Some(place) = finders[other].find(&own.sample.id, place_of(own))
                            && let Some(theirs) = members[other].view.answers_to(place)
                        {
                            visited[other][place] = true;
                            answers.push((&members[other], theirs));
                        }
                    }
                    visit(SampleRef {
                        group,
                        troubles: troubles(&answers),
                        answers,
                    });
                }
            }
        }
    }

    pub fn with_id(&'a self, id: &str, is_wanted: impl Fn(&Cell) -> bool) -> Vec<SampleRef<'a>> {
        let mut found = Vec::new();
        self.scan(|mut sample| {
            sample.answers.retain(|(member, answers)| {
                *answers.sample.id == *id && is_wanted(member.view.cell())
            });
            if !sample.answers.is_empty() {
                found.push(sample);
            }
        });
        found
    }

    /// Up to `most` samples, troubled ones first, and how many there are in all and with each trouble.
    /// A speed workload's answers are filler, of which a few are enough.
    pub fn most_troubled(
        &'a self,
        most: usize,
        most_filler: usize,
    ) -> (Vec<SampleRef<'a>>, usize, [usize; 5]) {
        let (mut chosen, mut all, mut counts, mut filler) = (Vec::<SampleRef>::new(), 0, [0; 5], 0);
        self.scan(|sample| {
            all += 1;
            for (count, has_it) in counts.iter_mut().zip(sample.troubles) {
                *count += usize::from(has_it);
            }
            let [failed, diverged, ..] = sample.troubles;
            if sample.answers[0].0.view.workload().forced && !failed && !diverged {
                filler += 1;
                if filler > most_filler {
                    return;
                }
            }
            let place = chosen.partition_point(|other| other.troubles >= sample.troubles);
            chosen.insert(place, sample);
            chosen.truncate(most);
        });
        (chosen, all, counts)
    }

    pub fn read(&self, sample: &SampleRef<'a>) -> Result<SampleView<'a>> {
        let mut view = SampleView {
            conditions: &sample.group.conditions,
            entries: Vec::new(),
            answers: Vec::new(),
            troubles: sample.troubles,
        };
        for &(member, answers) in &sample.answers {
            let (run, score, first) = (
                member.view.of.run,
                mean_score(answers.rounds),
                answers.rounds[0].handle,
            );
            view.entries.push((run, answers.sample));

            let failed = answers.rounds.iter().find(|request| request.handle.failed);
            let (mut handle, mut difference) =
                (failed.map_or(first, |request| request.handle), None);
            if let Some((comparison, pair)) = differing(&member.as_candidate, 1, answers) {
                handle = pair.handles[1];
                difference = Some(read_difference(self.findings, comparison, pair.handles)?);
            } else if let Some((_, pair)) = differing(&member.as_baseline, 0, answers) {
                handle = pair.handles[0];
            }
            let answer = |label, handle| {
                anyhow::Ok(SampleAnswer {
                    label,
                    cell: member.view.of,
                    handle,
                    response: run.response(handle)?,
                    score,
                    difference: None,
                    kl: None,
                })
            };
            if self.findings.compared.across == Across::Round && difference.is_some() {
                view.answers
                    .push(answer(format!("{} (round 1)", member.label), first)?);
            }
            view.answers.push(SampleAnswer {
                difference,
                kl: self.read_kl(member, answers)?,
                ..answer(member.label.clone(), handle)?
            });
        }
        Ok(view)
    }

    fn read_kl(&self, member: &Member, answers: Answers) -> Result<Option<(String, SampleKl)>> {
        const WORST_SHOWN: usize = 3;
        let Some(comparison) = member.as_candidate.iter().find(|own| own.kl().is_some()) else {
            return Ok(None);
        };
        let (cells, place) = (cells_of(self.findings, comparison), place_of(answers));
        let Some(theirs) = SampleFinder::new(cells[0].samples()).find(&answers.sample.id, place)
        else {
            return Ok(None);
        };
        let kl = worst_tokens::of_sample(cells, [theirs as u32, place as u32], WORST_SHOWN)?;
        Ok(kl.map(|kl| (comparison.labels[0].clone(), kl)))
    }
}

/// The conditions that a cell's group has in common, and the cell's own label in it.
fn names(cell: &Cell, across: Across, imported: bool, is_subject: bool) -> (String, String) {
    if matches!(across, Across::Load | Across::Cache) {
        return (
            format!("{} on {}", cell.work_label(), cell.backend),
            format!("{} ({})", cell.backend, cell.load_label()),
        );
    }
    let conditions = if imported {
        cell.task.clone()
    } else {
        cell.conditions_label()
    };
    let label = if is_subject {
        cell.backend.clone()
    } else {
        format!("{} (baseline)", cell.backend)
    };
    (conditions, label)
}

fn flipped(view: CellView, comparisons: &[&Comparison]) -> Vec<bool> {
    let mut flipped = vec![false; view.samples().len()];
    for comparison in comparisons {
        let moves = score_moves(comparison);
        for (place, sample) in view.samples().iter().enumerate() {
            flipped[place] |= moves.contains_key(&*sample.id);
        }
    }
    flipped
}

fn place_of(answers: Answers) -> usize {
    answers.rounds[0].handle.index as usize
}

/// The last of `comparisons` in which this sample's answers differed, where its cell has this
/// `role`.
fn differing<'a>(
    comparisons: &[&'a Comparison],
    role: usize,
    answers: Answers,
) -> Option<(&'a Comparison, &'a DifferingPair)> {
    let index = answers.rounds[0].handle.index;
    for comparison in comparisons.iter().rev() {
        let context = &comparison.texts.basis;
        let found = match role {
            0 => context
                .differing
                .binary_search_by_key(&index, |pair| pair.handles[0].index)
                .ok(),
            _ => context
                .differing_by_candidate
                .get(&index)
                .map(|place| *place as usize),
        };
        if let Some(place) = found {
            return Some((comparison, &context.differing[place]));
        }
    }
    None
}

fn troubles(all: &[(&Member, Answers)]) -> Troubles {
    let mut found = Troubles::default();
    for &(member, answers) in all {
        let class = differing(&member.as_candidate, 1, answers).map(|(_, pair)| pair.class);
        found[Trouble::Failed as usize] |= answers.rounds.iter().any(|own| own.handle.failed);
        found[Trouble::Diverged as usize] |= class.is_some_and(Class::is_fault);
        found[Trouble::Flipped as usize] |= member.flipped[place_of(answers)];
        found[Trouble::Differ as usize] |= class.is_some();
        found[Trouble::Wrong as usize] |= mean_score(answers.rounds).is_some_and(|own| own < 1.0);
    }
    found
}
