//! The tokens at which two sides' distributions are furthest apart.

use super::blocks::{Content, Document, Entry, Finding, Table};
use crate::analysis::{Comparison, Comparisons, Verdict, WorstToken};
use crate::model::KlLimit;
use crate::report::wording::{kl, numbers};

const TITLE: &str = "Where KL is worst";
const ANCHOR: &str = "worst-token";
const MOST_SHOWN: usize = 3;

fn worst(compared: &Comparisons) -> Vec<(&Comparison, &WorstToken)> {
    let mut found = Vec::new();
    for comparison in &compared.comparisons {
        let token = comparison.kl().and_then(|kl| kl.worst.as_ref());
        found.extend(
            token
                .filter(|token| token.kl > KlLimit::LEAST_NATS)
                .map(|token| (comparison, token)),
        );
    }
    found.sort_by(|a, b| b.1.kl.total_cmp(&a.1.kl));
    found.truncate(MOST_SHOWN);
    found
}

pub fn add_lines(document: &mut Document, compared: &Comparisons) {
    let line = |(comparison, token): (&Comparison, _)| {
        format!(
            "{}: {}",
            comparison.subject(),
            kl::worst(token, &comparison.labels)
        )
    };
    document.add_folded(
        TITLE,
        Content::List(worst(compared).into_iter().map(line).collect()),
    );
}

/// For the page. The worst of all stands in the open, unless the gate passed.
pub fn add_tables(document: &mut Document, compared: &Comparisons) {
    for (place, (comparison, token)) in worst(compared).into_iter().enumerate() {
        let title = format!(
            "{TITLE}: {}, sample {}: {}",
            comparison.subject(),
            token.sample,
            kl::place(token)
        );
        let mut table = table(token, &comparison.labels);
        if place > 0 || compared.verdict == Some(Verdict::Pass) || table.rows.is_empty() {
            document.add_folded(title, Content::Table(table));
            continue;
        }
        table.rows[0][0].anchor = Some(ANCHOR.into());
        let text = format!(
            "The worst token has KL {}; see both sides' candidates",
            crate::wording::nats(token.kl)
        );
        let place = document.findings.len().min(1);
        document.findings.insert(
            place,
            Finding {
                text,
                row: Some(ANCHOR.into()),
            },
        );
        document.add(title, Content::Table(table));
    }
}

fn table(token: &WorstToken, [baseline, candidate]: &[String; 2]) -> Table {
    let mut table = Table::new(&["next token"], &[baseline, candidate]);
    let mut seen = Vec::new();
    for (text, _) in token.baseline.iter().chain(&token.candidate) {
        if seen.contains(&text) {
            continue;
        }
        seen.push(text);
        let mut row = vec![Entry::from(format!("{text:?}"))];
        for listed in [&token.baseline, &token.candidate] {
            let own = listed.iter().find(|(own, _)| own == text);
            row.push(
                own.map_or("not listed".into(), |(_, share)| numbers::percent(*share))
                    .into(),
            );
        }
        table.rows.push(row);
    }
    table
}
