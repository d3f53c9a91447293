//! The requests that show a fault, made as small as will still show it.

use anyhow::Result;

use super::lab::{Lab, OverBudget};
use super::query::{
    BASELINE, BothHeard, CANDIDATE, Condition, Heard, Query, Wanted, Wording, gap_between,
    side_with_wrong_picks,
};
use crate::model::{Prompt, SampleBody, Specimen};
use crate::tokens::kl;
use crate::wording::counted;

/// The lengths of our own text on which a fault is sought, in words.
const SMALLER: [u64; 4] = [4, 32, 256, 2048];
const CANDIDATES_SHOWN: usize = 5;
const TOKENS_SHOWN: usize = 24;
const CHARACTERS_SHOWN: usize = 300;

pub struct Witness {
    pub queries: Vec<Query>,
    pub condition: Condition,
    pub heard: BothHeard,
}

/// Runs `experiment` on ever longer texts of our own, and returns the first that shows the fault.
pub fn shrink(
    lab: &mut Lab,
    witness: Witness,
    experiment: impl Fn(&mut Lab, &[Query]) -> Result<Option<Witness>>,
) -> Result<Witness> {
    let like = &witness.queries[0];
    // Our own text is worth having at any length, where the sample's may not be published.
    let is_private = lab.cells[CANDIDATE].workload().is_private;
    for words in SMALLER {
        if !lab.has_live_baseline()
            || (2 * words > like.tokens() && !(is_private && words <= SMALLER[1]))
        {
            break;
        }
        let Ok(queries) = (0..2)
            .map(|number| own_query(lab, like, number, words))
            .collect::<Result<Vec<_>>>()
        else {
            break;
        };
        match experiment(lab, &queries) {
            Ok(Some(smaller)) => return Ok(smaller),
            Ok(None) => {}
            Err(error) if error.is::<OverBudget>() => break,
            Err(error) => return Err(error),
        }
    }
    Ok(witness)
}

fn own_query(lab: &mut Lab, like: &Query, number: u64, words: u64) -> Result<Query> {
    let Wording::AsWritten(body) = &like.wording else {
        return Ok(Query::of_ids(
            &lab.own_ids(number, words)?,
            like.sample.max_tokens,
        ));
    };
    let api = body.prompt.as_ref().map(Prompt::api).unwrap_or_default();
    let prompt = Prompt::new(api, lab.own_text(number, words));
    let ids = lab.encode(&prompt)?;
    let query = Query::of_ids(&ids, like.sample.max_tokens);
    let body = SampleBody {
        prompt: Some(prompt),
        ids: Some(ids),
        ..SampleBody::default()
    };
    Ok(Query {
        wording: Wording::AsWritten(Box::new(body)),
        wants: like.wants,
        ..query
    })
}

/// The position and the KL of the token at which two answers are furthest apart.
pub fn worst_token(a: &Heard, b: &Heard) -> Option<(usize, f64)> {
    let tokens = kl::compare(&a.response.logprobs, &b.response.logprobs).tokens;
    tokens
        .iter()
        .map(|token| (token.position, token.kl))
        .max_by(|a, b| a.1.total_cmp(&b.1))
}

impl Witness {
    pub fn is_of_replies(&self) -> bool {
        self.queries[0].wants != Wanted::Logprobs
    }

    /// The place of the query that shows it best.
    fn clearest(&self) -> usize {
        let clarity = |place: &usize| {
            let [ours, theirs] = self.heard.each_ref().map(|all| &all[*place]);
            if self.is_of_replies() || side_with_wrong_picks(&self.heard).is_some() {
                return f64::from(ours.response.message(true) != theirs.response.message(true));
            }
            worst_token(ours, theirs)
                .map(|(_, kl)| kl)
                .or(gap_between(ours, theirs))
                .unwrap_or(0.0)
        };
        (0..self.queries.len())
            .rev()
            .max_by(|a, b| clarity(a).total_cmp(&clarity(b)))
            .unwrap_or(0)
    }

    /// What was expected and what came, and the commands that show it. Of the user's own requests
    /// they tell only where to find them.
    pub fn exhibit(&self, lab: &mut Lab, names: &[String; 2]) -> (Specimen, Option<String>) {
        let place = self.clearest();
        let (query, heard) = (
            &self.queries[place],
            self.heard.each_ref().map(|all| &all[place]),
        );
        let source = if query.is_our_own() {
            "a text of our own".into()
        } else {
            format!("sample {}", query.sample.id)
        };
        let mut specimen = Specimen {
            description: format!(
                "{source}, of {}, {}",
                counted(query.tokens(), "token"),
                self.condition.in_words()
            ),
            ..Specimen::default()
        };
        if !query.is_our_own() && lab.cells[CANDIDATE].workload().is_private {
            specimen.description += ". It is one of your own requests, so only explain.jsonl has \
                                     its commands and replies";
            return (specimen, None);
        }
        specimen.prompt = match &query.wording {
            Wording::Ids(ids) => lab.decode(&ids[ids.len().saturating_sub(TOKENS_SHOWN)..]),
            Wording::AsWritten(_) => None,
        };
        match worst_token(heard[BASELINE], heard[CANDIDATE])
            .filter(|_| !self.is_of_replies() && side_with_wrong_picks(&self.heard).is_none())
        {
            Some((position, _)) => {
                specimen.position = position;
                specimen.distributions = Some(heard.map(|own| {
                    let top = own.response.logprobs[position]
                        .top
                        .iter()
                        .take(CANDIDATES_SHOWN);
                    top.map(|token| (token.text.clone(), token.probability()))
                        .collect()
                }));
            }
            None => specimen.replies = Some(heard.map(reply_in_words)),
        }
        let mut script = Vec::new();
        for (name, own) in names.iter().zip(heard) {
            script.extend(
                own.curl
                    .iter()
                    .map(|curl| format!("# {}\n{curl}", name.escape_debug())),
            );
        }
        (specimen, Some(script.join("\n")))
    }
}

fn reply_in_words(heard: &Heard) -> String {
    let response = &heard.response;
    if let Some(failure) = &response.failure {
        return format!("a failure: {:.CHARACTERS_SHOWN$}", failure.message);
    }
    let text = format!("{:.CHARACTERS_SHOWN$}", response.message(true));
    match response.usage.prompt_tokens {
        Some(tokens) => format!("{text:?}, after {}", counted(tokens, "prompt token")),
        None => format!("{text:?}"),
    }
}
