use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::backend::wire::expected::Stopping;
use crate::model::{Api, CountSource, Finish};

fn event(data: Value) -> String {
    format!("data: {data}\n\n")
}

fn delta(fields: Value) -> String {
    event(json!({"choices": [{"delta": fields}]}))
}

fn text(text: &str) -> String {
    delta(json!({"content": text}))
}

fn finish(reason: &str) -> String {
    event(json!({"choices": [{"delta": {}, "finish_reason": reason}]}))
}

fn ending(tokens: u64) -> String {
    finish("length")
        + &event(json!({"choices": [], "usage": {"completion_tokens": tokens}}))
        + "data: [DONE]\n\n"
}

/// Each read comes at its number of milliseconds after sending.
fn read<B: AsRef<[u8]>>(reads: impl IntoIterator<Item = (u64, B)>) -> Response {
    read_as(Expected::default(), reads)
}

fn read_as<B: AsRef<[u8]>>(
    mut expected: Expected,
    reads: impl IntoIterator<Item = (u64, B)>,
) -> Response {
    expected.max_tokens = 200;
    let mut reply = ReplyReader::new(Wire::OpenAi, expected);
    let fed = reads
        .into_iter()
        .try_for_each(|(ms, bytes)| reply.feed(bytes.as_ref(), ms * 1000));
    reply.finish(fed, 999_000)
}

fn failure_of(body: &str) -> Option<FailureKind> {
    read([(1, body)]).failure.map(|failure| failure.kind)
}

fn gaps(response: &Response) -> &[u32] {
    &response.timing.as_ref().unwrap().gaps_us
}

#[test]
fn a_role_chunk_is_no_token() {
    let response = read([
        (5, delta(json!({"role": "assistant", "content": ""}))),
        (200, text("a")),
        (220, text("b")),
        (240, text("c")),
        (300, ending(3)),
    ]);
    assert_eq!(
        (response.ttft_ms(), response.tpot_ms(), response.e2e_ms()),
        (Some(200.0), Some(20.0), Some(240.0))
    );
    assert_eq!(gaps(&response), [20_000; 2]);
}

#[test]
fn tpot_counts_tokens_and_gaps_count_chunks() {
    let response = read([
        (100, text("a")),
        (140, text("bcde")),
        (180, text("fghi")),
        (220, text("jklm")),
        (221, ending(13)),
    ]);
    assert_eq!(
        (response.tpot_ms(), gaps(&response)),
        (Some(10.0), &[40_000; 3][..])
    );
}

#[test]
fn empty_deltas_with_a_growing_count_are_tokens() {
    let counted = |count: u64, text| {
        (
            90 + 10 * count,
            event(json!({
                "choices": [{"delta": {"content": text}}],
                "usage": {"completion_tokens": count},
            })),
        )
    };
    let response = read(
        (1..=10)
            .map(|count| counted(count, ""))
            .chain([counted(11, "x"), (201, ending(11))]),
    );
    assert_eq!(
        (response.ttft_ms(), response.tpot_ms()),
        (Some(100.0), Some(10.0))
    );
}

#[test]
fn reasoning_is_timed_and_kept_out_of_the_answer() {
    let in_field = |name: &str| [100, 120, 140].map(|ms| (ms, delta(json!({name: "hm"}))));
    let inline = [
        (100, text("<think>")),
        (120, text("hm")),
        (140, text("</think>\n")),
    ];
    for reasoning in [in_field("reasoning"), in_field("reasoning_content"), inline] {
        let response = read(
            reasoning
                .into_iter()
                .chain([(160, text("42")), (161, ending(4))]),
        );
        assert_eq!(
            (
                response.ttft_ms(),
                response.first_answer_ms(),
                response.output.as_str()
            ),
            (Some(100.0), Some(160.0), "42")
        );
        assert!(response.reasoning.contains("hm"));
    }
}

#[test]
fn comments_are_no_tokens() {
    let response = read([
        (100, ": ping\n\n".into()),
        (200, ": ping\n\n".into()),
        (300, text("a")),
        (301, ending(1)),
    ]);
    assert_eq!(
        (response.is_ok(), response.ttft_ms(), response.tpot_ms()),
        (true, Some(300.0), None)
    );
}

#[test]
fn the_servers_count_stands_and_chunks_are_no_count() {
    let spaces = read(
        (0..101)
            .map(|ms| (ms, text(" ")))
            .chain([(200, ending(101))]),
    );
    assert_eq!(
        (spaces.usage.output_tokens, spaces.usage.output_source),
        (Some(101), CountSource::Server)
    );
    let finish = finish("stop");
    let uncounted = read((0..50).map(|ms| (ms, text("a"))).chain([(200, finish)]));
    assert_eq!(
        (uncounted.usage.output_tokens, uncounted.usage.output_source),
        (None, CountSource::Chunks)
    );
}

#[test]
fn plain_json_is_a_success_without_a_ttft() {
    let response = read([(
        70,
        json!({
            "choices": [{"message": {"content": "hi"}, "finish_reason": "stop"}],
            "usage": {"completion_tokens": 2},
        })
        .to_string(),
    )]);
    assert_eq!(
        (
            response.is_ok(),
            response.output.as_str(),
            response.ttft_ms(),
            response.tpot_ms()
        ),
        (true, "hi", None, None)
    );
}

#[test]
fn each_way_of_breaking_has_its_kind() {
    let finishing = |reason: &str| text("a") + &finish(reason);
    for (body, kind) in [
        (delta(json!({"role": "assistant"})), FailureKind::StreamCut),
        (text("a") + "data: [DONE]\n\n", FailureKind::StreamCut),
        (text("a") + "data: {\"choi", FailureKind::StreamCut),
        (String::new(), FailureKind::StreamCut),
        (
            text("a") + "data: {oops}\n\n" + &ending(1),
            FailureKind::Malformed,
        ),
        (
            format!("data: {{\"choices\": {}\n\n", "[".repeat(100_000)),
            FailureKind::Malformed,
        ),
        ("<html>Sign in</html>".into(), FailureKind::Malformed),
        (finishing("abort"), FailureKind::Aborted),
        (finishing("content_filter"), FailureKind::ContentFilter),
        (finishing("error"), FailureKind::ServerError),
        (
            text("a") + &event(json!({"error": {"message": "out of memory"}})) + &ending(1),
            FailureKind::ServerError,
        ),
        (
            "event: error\ndata: overloaded\n\n".into(),
            FailureKind::ServerError,
        ),
        (
            format!("data: {}", "x".repeat(17 << 20)),
            FailureKind::TooLarge,
        ),
        (text("a").repeat(70_000), FailureKind::TooLarge),
    ] {
        assert_eq!(failure_of(&body), Some(kind), "{body:.80}");
    }
}

#[test]
fn empty_chunks_that_keep_a_stream_alive_are_no_tokens() {
    let reads = [
        (0, ""),
        (200, ""),
        (400, ""),
        (600, "a"),
        (620, "b"),
        (630, ""),
        (640, "c"),
        (700, ""),
    ];
    let response = read(
        reads
            .map(|(ms, own)| (ms, text(own)))
            .into_iter()
            .chain([(701, ending(3))]),
    );
    assert_eq!(
        (response.ttft_ms(), response.tpot_ms()),
        (Some(600.0), Some(20.0))
    );
    let split = [(100, ""), (120, ""), (140, "日")].map(|(ms, own)| (ms, text(own)));
    assert_eq!(
        read(split.into_iter().chain([(141, ending(3))])).ttft_ms(),
        Some(100.0)
    );
}

#[test]
fn replies_are_read_as_gateways_send_them() {
    let finish = finish("stop");
    let usage = event(json!({
        "choices": [{"delta": {"role": "assistant", "content": ""}}],
        "usage": {"prompt_tokens": 70, "completion_tokens": 9},
    }));
    let parts = delta(json!({
        "content": [{"type": "thinking", "thinking": [{"type": "text", "text": "h"}]}, {"type": "thinking", "thinking": "m"}],
    })) + &delta(json!({"content": [{"type": "text", "text": "42"}]}));
    let response = read([(1, parts + "event: ping\ndata: alive\n\n" + &finish + &usage)]);
    assert_eq!(
        (response.failure, &*response.reasoning, &*response.output),
        (None, "hm", "42")
    );
    assert_eq!(
        (response.usage.prompt_tokens, response.usage.output_tokens),
        (Some(70), Some(9))
    );
}

#[test]
fn every_choice_must_finish() {
    let two = || Expected {
        more_choices: 1,
        ..Expected::default()
    };
    let second = |reason: Value| {
        event(
            json!({"choices": [{"index": 1, "delta": {"content": "b"}, "finish_reason": reason}]}),
        )
    };
    let failure = |second: String| {
        read_as(two(), [(1, text("a") + &second + &ending(2))])
            .failure
            .map(|failure| failure.kind)
    };
    assert_eq!(failure(second(json!("stop"))), None);
    assert_eq!(failure(second(Value::Null)), Some(FailureKind::StreamCut));
}

#[test]
fn an_answer_is_cut_at_a_stop_string_however_the_server_treats_it() {
    let answer = |api, stopping, body: String| {
        let expected = Expected {
            api,
            stop: vec!["END.".into()],
            stopping,
            ..Expected::default()
        };
        let response = read_as(expected, [(1, body)]);
        assert_eq!(
            (response.failure, response.finish),
            (None, Some(Finish::Stop))
        );
        response.output
    };
    let met =
        event(json!({"choices": [{"delta": {}, "finish_reason": "stop", "stop_reason": "END."}]}));
    assert_eq!(
        answer(Api::Chat, Stopping::Cuts, text("a END. b") + &ending(3)),
        "a "
    );
    assert_eq!(
        answer(Api::Chat, Stopping::Cuts, text("OPEN") + &met),
        "OPEN"
    );
    assert_eq!(
        answer(Api::Chat, Stopping::LeaksTheStart, text("a EN") + &met),
        "a "
    );
    assert_eq!(
        answer(
            Api::Completions,
            Stopping::NotTold,
            text("a EN") + &text("D.") + &text("b")
        ),
        "a "
    );
    assert_eq!(
        answer(
            Api::Chat,
            Stopping::NotTold,
            text("END. hm") + &text("</think>a END.") + &ending(4)
        ),
        "a "
    );
}

#[test]
fn reasoning_compares_alike_with_and_without_a_parser() {
    let parsed = read([(
        1,
        delta(json!({"reasoning_content": "\nhm\n"})) + &text("\n\n42") + &ending(4),
    )]);
    assert_eq!(
        parsed.full_text(),
        read([(1, text("<think>hm</think>42") + &ending(4))]).full_text()
    );
}

const TEXT: &str = "日本語\u{2028}é😀";

/// The same stream in each legal spelling.
fn spellings() -> Vec<String> {
    let plain = text("日本") + &text("語\u{2028}") + &text("é😀") + &ending(3);
    vec![
        plain.replace('\n', "\r\n"),
        plain.replace('\n', "\r"),
        plain.replace("data: ", "data:"),
        plain.replace("data: ", "id: 1\nretry: 5\nevent: message\n: note\ndata: "),
        plain.replace("\"choices\":", "\ndata: \"choices\":"),
        format!("\u{feff}{plain}"),
        plain.replace("data: [DONE]\n\n", "").trim_end().into(),
        plain,
    ]
}

#[test]
fn every_legal_spelling_cut_at_every_byte_gives_the_same_text() {
    for stream in spellings() {
        for cut in 0..stream.len() {
            let (first, second) = stream.as_bytes().split_at(cut);
            let response = read([(1, first), (2, second)]);
            assert_eq!(
                (
                    response.failure,
                    response.output.as_str(),
                    response.usage.output_tokens
                ),
                (None, TEXT, Some(3)),
                "{stream:?} at {cut}"
            );
        }
    }
}

proptest! {
    #![proptest_config(crate::seed::property_config(256))]

    #[test]
    fn any_split_of_a_sound_or_damaged_stream_gives_the_same_result(
        spelling in 0..8usize,
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..3),
        cuts in prop::collection::vec(any::<prop::sample::Index>(), 0..20),
    ) {
        let mut bytes = spellings().swap_remove(spelling).into_bytes();
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
        }
        let mut cuts = Vec::from_iter(cuts.iter().map(|cut| cut.index(bytes.len())).chain([0, bytes.len()]));
        cuts.sort_unstable();
        prop_assert_eq!(read(cuts.windows(2).map(|cut| (1, &bytes[cut[0]..cut[1]]))), read([(1, &bytes)]));
    }
}
