//! A sample's requests as a shell script, ready for a bug report.

use anyhow::{Context, Result};

use crate::analysis::{SampleAnswer, SampleView};
use crate::report::wording::one_line;
use crate::run::Replay;
use crate::wording::nats;

pub fn curl_commands(views: &[SampleView]) -> Result<String> {
    let mut script = Vec::new();
    for view in views {
        let body = view.body().filter(|body| body.prompt.is_some());
        let body = body.context(
            "the run has no prompts, being imported or exported; show the run that sent them",
        )?;
        let title = |answer: &SampleAnswer| {
            format!(
                "{}, sample {}, on {}",
                view.conditions,
                view.entry().id,
                answer.label
            )
        };
        for answer in &view.answers {
            let command = Replay::of(answer.cell)
                .and_then(|replay| replay.answer(answer.handle, body.clone()));
            script.push(paragraph(&title(answer), command));
        }

        for answer in &view.answers {
            let Some((_, kl)) = &answer.kl else {
                continue;
            };
            let Some(worst) = kl.worst.first() else {
                continue;
            };
            let baseline = view.answers.iter().find(|other| other.kl.is_none());
            for side in baseline.into_iter().chain([answer]) {
                let command = Replay::of(side.cell).and_then(|replay| {
                    replay.one_token(side.handle.index, worst.position, body.clone())
                });
                let title = format!(
                    "{}: token {} alone, where {} has KL {}",
                    title(side),
                    worst.position,
                    answer.label,
                    nats(worst.kl)
                );
                script.push(paragraph(&title, command));
            }
        }
    }
    Ok(script.join("\n"))
}

fn paragraph(title: &str, command: Result<String>) -> String {
    match command {
        Ok(command) => format!("# {}\n{command}\n", one_line(title)),
        Err(why) => format!(
            "# {}\n",
            one_line(&format!("{title}: there is no command, since {why:#}"))
        ),
    }
}
