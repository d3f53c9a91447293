//! Under a mixed load, each request still gets its own, sound reply. The mix is sent once, and its
//! suspects are replayed alone.

use std::rc::Rc;

use super::mix::{Mix, Suspect, is_loop};
use crate::check::ask::{Answer, Ask, Stop, quoted, skip};
use crate::check::rule::{Rule, Tried};
use crate::check::subject::Subject;
use crate::check::ties::parts_at_a_tie;

pub const RULES: &[Rule] = &[
    Rule::new(
        "stress.foreign-marker",
        foreign_marker,
        "No reply holds another request's marker",
    ),
    Rule::new(
        "stress.own-marker",
        own_marker,
        "No reply loses the marker that it has alone",
    ),
    Rule::new("stress.nan", not_a_number, "No logprob is NaN"),
    Rule::new(
        "stress.hang",
        hang,
        "No request hangs, breaks off or gets a server error",
    ),
    Rule::new(
        "stress.loop",
        endless_loop,
        "No reply loops that does not loop alone",
    ),
    Rule::new(
        "stress.afterwards",
        afterwards,
        "Afterwards, the shared prefixes give the replies that they gave before",
    ),
];

/// Skips if the mix could not begin, which only the rule on hangs and errors reports.
fn sent(subject: &Subject) -> Result<Rc<Mix>, Stop> {
    match Mix::of(subject) {
        Err(Stop::Fail { message, .. }) => skip(format!("the mix could not begin: {message}")),
        mix => mix,
    }
}

fn alone(ask: &Ask) -> Ask {
    Ask {
        cache: None,
        hang_up: None,
        ..ask.clone()
    }
}

/// `shows_fault` judges the reply that the suspect gets alone.
fn fail(
    subject: &Subject,
    suspect: &Suspect,
    message: String,
    shows_fault: impl Fn(&Answer) -> bool,
) -> Tried {
    let again = match subject.ask(&alone(&suspect.ask)) {
        Ok(answer) if shows_fault(&answer) => "it does so alone too",
        Ok(_) => "alone it does not",
        Err(Stop::Fail { .. }) => "sent again alone, the request fails",
        Err(Stop::Skip(_) | Stop::Untried(_)) => "it could not be sent again alone",
        Err(Stop::Interrupted) => return Err(Stop::Interrupted),
    };
    let seed = subject.options.seed;
    suspect.answer.fails(format!(
        "{message} in wave {}; {again}, and --seed {seed} replays the whole mix",
        suspect.wave
    ))
}

fn held(mix: &Mix) -> Tried {
    match mix.answered {
        0 => Err(Stop::Untried("no request of the mix was answered".into())),
        answered => Ok(format!(
            "over {answered} replies and {} cancels; {} requests were shed",
            mix.cancelled, mix.shed
        )),
    }
}

fn foreign_marker(subject: &Subject) -> Tried {
    let mix = sent(subject)?;
    let Some((suspect, marker)) = mix.leaking.first() else {
        return held(&mix);
    };
    let message = format!(
        "expected only the request's own marker, but {} holds {marker}, which is another's,",
        quoted(&suspect.answer.said())
    );
    fail(subject, suspect, message, |answer| {
        mix.foreign_marker(&suspect.ask, answer).is_some()
    })
}

fn own_marker(subject: &Subject) -> Tried {
    let mix = sent(subject)?;
    // Later tokens may part at a near tie.
    let start = |answer: &Answer| String::from_iter(answer.said().trim_start().chars().take(16));
    for (_, suspect) in &mix.unmarked {
        let (ask, said) = (alone(&suspect.ask), suspect.answer.said());
        let calm = subject.ask(&ask)?;
        if start(&calm) != start(&suspect.answer) && !parts_at_a_tie(subject, &ask, &calm, &said)? {
            let message = format!(
                "expected {}, but got {}",
                quoted(&calm.said()),
                quoted(&said)
            );
            return fail(subject, suspect, message, |answer| {
                start(answer) != start(&calm)
            });
        }
    }
    held(&mix)
}

fn not_a_number(subject: &Subject) -> Tried {
    let mix = sent(subject)?;
    let message = "expected numbers, but a logprob was NaN".into();
    let has_nan = |answer: &Answer| answer.first_nan().is_some();
    match mix.not_numbers.first() {
        Some(suspect) => fail(subject, suspect, message, has_nan),
        None if !mix.has_logprobs => skip("the server gives no logprobs"),
        None => held(&mix),
    }
}

fn hang(subject: &Subject) -> Tried {
    let mix = Mix::of(subject)?;
    for suspect in &mix.failed {
        if let Some(failure) = &suspect.answer.reply.failure {
            let why = &failure.message;
            let message = format!("expected a reply, but a request failed ({why:.200})");
            return fail(subject, suspect, message, |_| false);
        }
    }
    held(&mix)
}

fn endless_loop(subject: &Subject) -> Tried {
    let mix = sent(subject)?;
    for suspect in &mix.looping {
        let (ask, said) = (alone(&suspect.ask), suspect.answer.said());
        let calm = subject.ask(&ask)?;
        if !is_loop(&calm.said()) && !parts_at_a_tie(subject, &ask, &calm, &said)? {
            let (wanted, given) = (quoted(&calm.said()), quoted(&said));
            let message = format!("expected {wanted}, but got the loop {given}");
            return fail(subject, suspect, message, |answer| is_loop(&answer.said()));
        }
    }
    held(&mix)
}

fn afterwards(subject: &Subject) -> Tried {
    let mix = sent(subject)?;
    for (ask, before) in &mix.canaries {
        // Only the marker is compared, since the text after it may part at a near tie.
        let start = |answer: &Answer| String::from_iter(answer.said().chars().take(9));
        let after = subject.ask(ask)?;
        if start(&after) == start(before) || start(&subject.ask(ask)?) == start(before) {
            continue;
        }
        if !ask.prompt.display().contains(start(before).trim())
            && parts_at_a_tie(subject, &alone(ask), before, &after.said())?
        {
            continue;
        }
        let seed = subject.options.seed;
        return after.fails(format!(
            "expected {}, as before the mix, but got {} twice; --seed {seed} replays the whole mix",
            quoted(&before.said()),
            quoted(&after.said())
        ));
    }
    held(&mix)
}
