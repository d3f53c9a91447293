//! A reply depends on its own pictures, in their order, and on no others. Each is held against the
//! reply to a retouched copy, which no cache can have.

use serde_json::json;

use super::forcing::chat;
use crate::check::ask::{Answer, Ask, Stop, if_possible, quoted, skip};
use crate::check::refusal::{self, Reason};
use crate::check::rule::{Rule, Tried};
use crate::check::subject::Subject;
use crate::check::ties::parts_at_a_tie;
use crate::model::Api;
use crate::picture::{COLOURS, Picture};
use crate::runtime;
use crate::tokens::kl::largest_kl;

pub const RULES: &[Rule] = &[
    Rule::new(
        "images.swap",
        |subject| in_turn(subject, &[&[0], &[1], &[0]]),
        "Picture A, then B, then A under one text each get their own reply",
    ),
    Rule::new(
        "images.order",
        order,
        "Two pictures are both seen, and in their order",
    ),
    Rule::new(
        "images.batch",
        batch,
        "In a batch, each picture gets the reply that it gets alone",
    ),
    Rule::new(
        "images.no-trace",
        no_trace,
        "A picture leaves no trace in the next reply to the same text without one",
    ),
];

const QUESTION: &str = "What color is the first picture? Answer with one word.";

/// The least that a picture adds to a prompt.
const FEWEST_TOKENS: u64 = 3;

/// A question on plain pictures of these colours. The same `nonce` gives the same pictures.
fn asking(subject: &Subject, colours: &[usize], nonce: u64) -> Result<Ask, Stop> {
    asking_about(subject, "first", colours, nonce)
}

fn asking_about(
    subject: &Subject,
    which: &str,
    colours: &[usize],
    nonce: u64,
) -> Result<Ask, Stop> {
    let mut parts = Vec::new();
    for colour in colours {
        let picture = Picture::draw(64, 64, |_, _| COLOURS[*colour].1).retouched(nonce);
        parts.push(picture.part().or_else(|why| skip(why.to_string()))?);
    }
    parts.push(json!({"type": "text", "text": QUESTION.replace("first", which)}));
    let ask = Ask::new(chat(&[json!({"role": "user", "content": parts})], None), 6);
    subject.with_room(ask)
}

/// Any server says in its own way that its model takes no pictures, and some say nothing.
fn require_pictures(subject: &Subject) -> Result<(), Stop> {
    subject.require(Api::Chat)?;
    subject.once("pictures", || {
        let without = subject.ask(&Ask::chat(QUESTION, 1))?;
        let mut ask = Ask::chat(QUESTION, 1);
        let part = Picture::draw(64, 64, |_, _| COLOURS[0].1)
            .part()
            .or_else(|why| skip(why.to_string()))?;
        ask.prompt = chat(
            &[json!({"role": "user", "content": [part, {"type": "text", "text": QUESTION}]})],
            None,
        );
        let Some(answer) = subject.send(std::slice::from_ref(&ask))?.remove(0) else {
            return Err(Stop::Interrupted);
        };
        match &answer.reply.failure {
            Some(failure)
                if failure.is_refusal()
                    || refusal::reason(failure, &ask) == Reason::LacksFeature =>
            {
                skip(format!(
                    "the model takes no pictures ({:.200})",
                    failure.message
                ))
            }
            Some(_) => subject.ask(&ask).map(drop),
            None if answer
                .reply
                .prompt_tokens
                .zip(without.reply.prompt_tokens)
                .is_some_and(|(with, without)| with < without + FEWEST_TOKENS) =>
            {
                skip(
                    "the model takes no pictures: the server accepts one, and counts no tokens \
                     for it",
                )
            }
            None => Ok(()),
        }
    })
}

/// The reply to pictures that the server has never seen, with logprobs if it gives them.
fn fresh(subject: &Subject, colours: &[usize]) -> Result<(Ask, Answer), Stop> {
    let ask = asking(subject, colours, runtime::unix_micros())?;
    let answer = match if_possible(subject.ask_for_logprobs(&ask))? {
        Some(answer) => answer,
        None => subject.ask(&ask)?,
    };
    Ok((ask, answer))
}

fn require_same(
    subject: &Subject,
    (ask, wanted): &(Ask, Answer),
    answer: &Answer,
    when: &str,
) -> Result<(), Stop> {
    let given = answer.said();
    if given.trim() == wanted.said().trim() || parts_at_a_tie(subject, ask, wanted, &given)? {
        return Ok(());
    }
    answer.beside(wanted).fails(format!(
        "expected {}, as the same gets by itself, but {when} it got {}",
        quoted(&wanted.said()),
        quoted(&given)
    ))
}

/// A weak model may say the same of two pictures, but not with the very same probabilities.
fn require_difference(a: &Answer, b: &Answer) -> Result<(), Stop> {
    match largest_kl(&a.logprobs, &b.logprobs) {
        _ if a.said() != b.said() => Ok(()),
        Some(kl) if kl <= 1e-5 => b.beside(a).fails(format!(
            "expected different pictures to get different replies, but both got {}",
            quoted(&a.said())
        )),
        _ => skip("the model says the same of different pictures"),
    }
}

fn in_turn(subject: &Subject, turns: &[&[usize]]) -> Tried {
    require_pictures(subject)?;
    let wanted = [fresh(subject, turns[0])?, fresh(subject, turns[1])?];
    require_difference(&wanted[0].1, &wanted[1].1)?;
    let (nonce, mut before) = (runtime::unix_micros(), None);
    for (place, colours) in turns.iter().enumerate() {
        let mut answer = subject.ask(&asking(subject, colours, nonce)?.sharing("pictures"))?;
        if let Some(earlier) = &before {
            answer = answer.beside(earlier);
        }
        require_same(subject, &wanted[place % 2], &answer, "after other pictures")?;
        before = Some(answer);
    }
    Ok(format!(
        "{} requests in turn each got their own reply",
        turns.len()
    ))
}

/// A weak model mixes up two pictures too, but does not swap them in every reply.
fn order(subject: &Subject) -> Tried {
    in_turn(subject, &[&[0, 1], &[1, 0]])?;
    let (one, two) = (fresh(subject, &[0])?.1, fresh(subject, &[0, 1])?.1);
    if one
        .reply
        .prompt_tokens
        .zip(two.reply.prompt_tokens)
        .is_some_and(|(one, two)| two < one + FEWEST_TOKENS)
    {
        return two.beside(&one).fails(
            "expected a second picture to add tokens to the prompt, but it adds none".into(),
        );
    }
    let (mut right, mut swapped) = (0, Vec::new());
    for colours in [[0, 1], [1, 0]] {
        for (place, word) in ["first", "second"].into_iter().enumerate() {
            let answer = subject.ask(&asking_about(
                subject,
                word,
                &colours,
                runtime::unix_micros(),
            )?)?;
            let names = |place: usize| {
                answer
                    .said()
                    .to_lowercase()
                    .contains(COLOURS[colours[place]].0)
            };
            match (names(place), names(1 - place)) {
                (true, false) => right += 1,
                (false, true) => swapped.push(answer),
                _ => {}
            }
        }
    }
    match &swapped[..] {
        [first, _, _, _] => first.fails(
            "expected the colour of the picture that was asked about, but four replies of four \
             name the other's"
                .into(),
        ),
        _ if right == 4 => {
            Ok("four replies named the colour of the picture that was asked about".into())
        }
        _ => skip("the model does not tell a first picture from a second"),
    }
}

fn batch(subject: &Subject) -> Tried {
    require_pictures(subject)?;
    let (mut wanted, mut asks) = (Vec::new(), Vec::new());
    for colour in 0..4 {
        wanted.push(fresh(subject, &[colour])?);
        asks.push(asking(subject, &[colour], runtime::unix_micros())?);
    }
    require_difference(&wanted[0].1, &wanted[1].1)?;
    let answers = subject.ask_together(&asks)?;
    let together =
        Vec::from_iter(answers.iter().map(|answer| answer.curl.as_str())).join(" &\n") + " &\nwait";
    for (wanted, mut answer) in wanted.iter().zip(answers) {
        answer.curl.clone_from(&together);
        require_same(subject, wanted, &answer, "in a batch")?;
    }
    Ok(format!("{} pictures were sent at once", asks.len()))
}

fn no_trace(subject: &Subject) -> Tried {
    require_pictures(subject)?;
    let wanted = fresh(subject, &[])?;
    for colour in [0, 1] {
        let first =
            subject.ask(&asking(subject, &[colour], runtime::unix_micros())?.sharing("trace"))?;
        let answer = subject.ask(&wanted.0.sharing("trace"))?;
        require_same(subject, &wanted, &answer.beside(&first), "after a picture")?;
    }
    Ok("the text got the same reply after two different pictures".into())
}
