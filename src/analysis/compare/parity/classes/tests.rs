use super::*;
use crate::backend::captures::completion;
use crate::model::{Token, Usage};

/// Each token is the chosen text, and the candidates for its place.
fn answer(tokens: &[(&str, &[(&str, f64)])]) -> Response {
    let candidate = |(text, logprob): &(&str, f64)| Token {
        text: (*text).into(),
        id: None,
        logprob: *logprob,
    };
    let token = |(chosen, top): &(&str, &[(&str, f64)])| TokenLogprobs {
        untold: false,
        overruled_by: None,
        chosen: candidate(top.iter().find(|(text, _)| text == chosen).unwrap()),
        top: top.iter().map(candidate).collect(),
    };
    let output = tokens
        .iter()
        .map(|(text, _)| *text)
        .filter(|text| *text != "<eos>")
        .collect();
    Response {
        output,
        finish: Some(Finish::Stop),
        logprobs: tokens.iter().map(token).collect(),
        ..Response::default()
    }
}

fn explained(a: &Response, b: &Response) -> FirstDifference {
    classify("0", [a, b], [Some(a), Some(b)], 0.3)
}

#[test]
fn worked_values() {
    let same = [("x", -3.157), ("y", -3.157)];
    let confident = [("x", -0.01), ("y", -5.01)];
    for (a, b, shift, class) in [
        (same, same, 0.0, Class::Tie),
        (confident, confident, 10.0, Class::Diverged),
        (
            [("x", -0.5064), ("y", -1.1314)],
            [("y", -0.2325), ("x", -1.9825)],
            2.375,
            Class::Diverged,
        ),
    ] {
        let difference = explained(
            &answer(&[("w", &[("w", -0.1)]), ("x", &a)]),
            &answer(&[("w", &[("w", -0.35)]), ("y", &b)]),
        );
        assert_eq!((difference.class, difference.at), (class, 1));
        assert!(
            (difference.shift.unwrap() - shift).abs() < 1e-9
                && (difference.largest_difference_before.unwrap() - 0.25).abs() < 1e-9
        );
    }
}

#[test]
fn a_lower_bound_can_show_divergence_but_never_a_tie() {
    let ours = answer(&[("x", &[("x", -1.0), ("y", -1.05)])]);
    assert_eq!(
        explained(&ours, &answer(&[("y", &[("y", -1.0), ("z", -1.05)])])).class,
        Class::Unexplained
    );
    assert_eq!(
        explained(&ours, &answer(&[("y", &[("y", -1.0), ("z", -3.0)])])).class,
        Class::Diverged
    );
}

#[test]
fn a_stop_on_a_confident_token_is_a_divergence() {
    let then = |chosen, top: &[(&str, f64)]| answer(&[("a", &[("a", -0.1)]), (chosen, top)]);
    let close = [(".", -0.69), ("<eos>", -0.70)];
    assert_eq!(
        explained(&then(".", &close), &then("<eos>", &close)).class,
        Class::Stop
    );
    assert_eq!(
        explained(
            &then(".", &[(".", -0.01), ("<eos>", -6.0)]),
            &then("<eos>", &close)
        )
        .class,
        Class::Diverged
    );
}

#[test]
fn without_logprobs_or_with_ones_that_do_not_reproduce_it_a_difference_is_unexplained() {
    let top = [("x", -1.0), ("y", -1.0)];
    let (a, b) = (answer(&[("x", &top)]), answer(&[("y", &top)]));
    assert_eq!(
        classify("0", [&a, &b], [None, None], 0.3).class,
        Class::Unexplained
    );
    let difference = classify("0", [&a, &b], [Some(&a), Some(&a)], 0.3);
    assert_eq!(
        (difference.class, difference.note),
        (Class::Unexplained, Some(Note::NotReproduced))
    );
}

#[test]
fn different_prompt_counts_come_before_identical_text() {
    let counting = |tokens| Response {
        usage: Usage {
            prompt_tokens: Some(tokens),
            ..Usage::default()
        },
        ..Response::default()
    };
    assert_eq!(explained(&counting(20), &counting(21)).class, Class::Setup);
}

/// The three engines list the pieces of a character in three ways.
#[test]
fn tokens_after_split_characters_are_lined_up_across_engines() {
    let engines = ["vllm-0.32.0", "sglang-1.0.1", "llama.cpp-b9222"];
    let replies = engines.map(|engine| completion(engine, "completion_multibyte_logprobs_stream"));
    let going_on = |reply: &Response, chosen| {
        let rest = answer(&[
            (" so", &[(" so", -0.1)]),
            (chosen, &[(" x", -1.0), (" y", -1.0)]),
        ]);
        Response {
            output: reply.output.clone() + &rest.output,
            logprobs: [reply.logprobs.clone(), rest.logprobs].concat(),
            ..Response::default()
        }
    };
    for (a, b) in [(0, 1), (0, 2), (1, 2)] {
        assert!(!replies[a].output.is_ascii());
        assert_eq!(
            explained(&going_on(&replies[a], " x"), &going_on(&replies[b], " y")).class,
            Class::Tie,
            "{} and {}",
            engines[a],
            engines[b]
        );
    }
}
