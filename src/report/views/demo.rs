//! The demo's one screen: scores and KL side by side, and the token at which KL is worst.

use crate::analysis::Measure;
use crate::analysis::{Comparison, Comparisons, Verdict};
use crate::model::Explanation;
use crate::report::document::{Content, Document, Table};
use crate::report::formats::terminal;
use crate::report::wording::{kl, numbers};
use crate::wording::nats;

/// `planted` says what the fault is.
pub fn demo(compared: &Comparisons, planted: &str) -> String {
    let Some(first) = compared.comparisons.first() else {
        return String::new();
    };
    let [healthy, faulty] = &first.labels;
    let mut table = Table::new(
        &["task"],
        &[
            &format!("score, {healthy}"),
            &format!("score, {faulty}"),
            "KL",
            "bias",
            "limit",
            "gate",
        ],
    );
    for comparison in &compared.comparisons {
        table.rows.push(row(comparison).map(Into::into).into());
    }
    let mut document = Document {
        headline: vec![finding(compared), planted.into()],
        legend: format!(
            "KL is how far the next-token distributions are from those of {healthy}, in nats a \
             token. Bias is the part of it that rounding cannot explain."
        ),
        ..Document::default()
    };
    document.add(format!("{faulty} against {healthy}"), Content::Table(table));
    let tokens = compared
        .comparisons
        .iter()
        .filter_map(|own| Some((own.cell.work_label(), own.kl()?.worst.as_ref()?)));
    if let Some((task, token)) = tokens.max_by(|a, b| a.1.kl.total_cmp(&b.1.kl)) {
        let lines = vec![
            format!("{healthy}: {}", kl::candidates(&token.baseline, 3)),
            format!("{faulty}: {}", kl::candidates(&token.candidate, 3)),
        ];
        document.add(
            format!(
                "It is worst in sample {} of {task}, where {}",
                token.sample,
                kl::place(token)
            ),
            Content::List(lines),
        );
    }
    terminal::render(&document)
}

fn row(comparison: &Comparison) -> [String; 7] {
    let (score, kl) = (comparison.scores.score.as_ref(), comparison.kl());
    let twins = kl.and_then(|kl| kl.twins);
    let values = [
        Some(comparison.cell.work_label()),
        score.map(|score| numbers::percent(score.baseline)),
        score.map(|score| numbers::percent(score.candidate)),
        kl.map(|kl| nats(kl.mean)),
        twins.map(|own| kl::part(own.bias().mean)),
        twins.map(|own| nats(own.bias_limit())),
        comparison.verdict.map(|verdict| verdict.to_string()),
    ];
    values.map(|value| value.unwrap_or(numbers::UNKNOWN.into()))
}

fn finding(compared: &Comparisons) -> String {
    let by_kl = compared
        .checks
        .iter()
        .filter(|check| check.measure == Measure::Kl && check.verdict == Verdict::Fail)
        .count();
    let mut by_score = 0;
    for comparison in &compared.comparisons {
        by_score += usize::from(
            comparison
                .scores
                .score
                .as_ref()
                .is_some_and(|score| score.change < 0.0 && score.is_beyond_noise()),
        );
    }
    format!(
        "KL catches the fault in {by_kl} of {} cells, and the score in {by_score}.",
        compared.comparisons.len()
    )
}

/// What `explain` made of the demo's gate.
pub fn demo_finding(found: &Explanation) -> String {
    format!(
        "\n{}",
        terminal::paragraph(
            "",
            &format!(
                "Without being told, `paribench explain` finds: {}",
                found.finding
            )
        )
    )
}
