//! InfiniteBench's scoring rules (Zhang et al., 2024), quirks included, since published scores
//! depend on them.

use serde::{Deserialize, Serialize};

use super::overlap::{self, Bag, Matches, RougeVariant, is_python_space, words};
use crate::lazy_regex::LazyRegex;

const KV_PUNCTUATION: &str = "\n:\"'.,?!{}";
const CHINESE_PUNCTUATION: &str = "！？｡。＂＃＄％＆＇（）＊＋，－／：；＜＝＞＠［＼\
                                   ］＾＿｀｛｜｝～｟｠｢｣､、〃\
                                   》「」『』【】〔〕〖〗〘〙〚〛〜〝〞〟〰〾〿–—‘’‛“”„‟…‧﹏.";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Revision {
    /// The rules behind the published table
    #[serde(rename = "2024-06")]
    #[value(name = "2024-06")]
    June2024,
    /// The authors' later rules
    #[default]
    #[serde(rename = "2024-09")]
    #[value(name = "2024-09")]
    September2024,
}

impl std::fmt::Display for Revision {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Grading {
    FirstDigits,
    Word,
    Summary,
    Qa,
    ChineseQa,
    Choice,
    Dialogue,
    CodeDebug,
    CodeRun,
    MathCalc,
    MathFind,
}

impl Grading {
    pub fn metric(self) -> &'static str {
        match self {
            Grading::Summary => "rouge_lsum",
            Grading::Qa | Grading::ChineseQa => "f1",
            Grading::MathCalc => "correct_prefix",
            _ => "accuracy",
        }
    }

    /// Rules that read a number from the answer can match no other label.
    pub fn can_match(self, label: &str) -> bool {
        match self {
            Grading::FirstDigits => as_digits(label).bytes().all(|byte| byte.is_ascii_digit()),
            Grading::CodeRun => label.trim().parse::<i64>().is_ok(),
            Grading::MathFind => label.trim().parse().is_ok_and(f64::is_finite),
            _ => true,
        }
    }

    pub fn score(self, text: &str, labels: &[String], revision: Revision, backend: &str) -> f64 {
        let [label, letter] = [0, 1].map(|place| labels.get(place).map_or("", String::as_str));
        let best = |score: &dyn Fn(&str) -> f64| overlap::best(labels, score);
        let september = revision == Revision::September2024;
        let trimmed = text.trim_matches(is_python_space);
        let right = match self {
            Grading::Summary => {
                return best(&|label| overlap::rouge(RougeVariant::Lsum, false, text, label));
            }
            Grading::Qa => return best(&|label| overlap::word_f1(text, label)),
            Grading::ChineseQa => return best(&|label| character_f1(text, label)),
            // The authors drop the first number for this one model, whose prompt made it repeat the
            // first operand.
            Grading::MathCalc => {
                return correct_prefix(text, labels, usize::from(backend == "gpt4"));
            }
            Grading::FirstDigits => digit_runs(text).next() == Some(as_digits(label)),
            Grading::Word => words(&blank(text, KV_PUNCTUATION)).any(|word| word == label),
            Grading::Dialogue if september => labels
                .iter()
                .any(|label| text.to_uppercase().contains(&label.to_uppercase())),
            Grading::Dialogue => {
                words(&blank(text, KV_PUNCTUATION)).any(|word| word.to_uppercase() == label)
            }
            Grading::Choice => {
                (september && last_letter_is(trimmed, 'D', letter))
                    || chooses(trimmed, label, letter)
            }
            Grading::CodeDebug => names_the_bug(trimmed, label, letter, september),
            Grading::CodeRun => {
                let last = words(&blank(text, "\n`.'\":"))
                    .next_back()
                    .and_then(|word| word.parse::<i64>().ok());
                last.is_some() && last == label.trim().parse().ok()
            }
            Grading::MathFind => finds(text, label),
        };
        f64::from(right)
    }
}

fn blank(text: &str, characters: &str) -> String {
    text.replace(|c| characters.contains(c), " ")
}

fn squeeze_spaces(text: &str) -> String {
    let mut chars: Vec<char> = text.chars().collect();
    chars.dedup_by(|a, b| *a == ' ' && *b == ' ');
    chars.into_iter().collect()
}

/// A data frame may have saved the label as a float.
fn as_digits(label: &str) -> &str {
    label.trim().trim_end_matches(".0")
}

fn digit_runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_digit())
        .filter(|run| !run.is_empty())
}

fn correct_prefix(text: &str, labels: &[String], skipped: usize) -> f64 {
    let same = |(run, label): &(&str, &String)| {
        run.trim_start_matches('0') == label.trim_start_matches('0')
    };
    digit_runs(text)
        .skip(skipped)
        .zip(labels)
        .take_while(same)
        .count() as f64
        / labels.len().max(1) as f64
}

fn finds(text: &str, label: &str) -> bool {
    static NUMBER: LazyRegex = LazyRegex::new(r"\d+\.\d+|\d+");
    let found = NUMBER
        .find(text)
        .map(|found| found.as_str())
        .filter(|found| label.contains('.') || !found.contains('.'));
    let digits = String::from_iter(found.unwrap_or_default().chars().map(ascii_digit));
    let number = digits.parse::<f64>().ok();
    number.is_some() && number == label.trim().parse().ok()
}

/// Every script's digits come in runs of ten, from zero.
fn ascii_digit(c: char) -> char {
    static DIGIT: LazyRegex = LazyRegex::new(r"\d");
    if c.is_ascii() {
        return c;
    }
    let digits_before = ('\0'..c)
        .rev()
        .take_while(|before| DIGIT.is_match(before.encode_utf8(&mut [0; 4])))
        .count();
    char::from(b'0' + (digits_before % 10) as u8)
}

fn character_f1(text: &str, label: &str) -> f64 {
    let counts = |c: &char| {
        !c.is_ascii_punctuation() && !CHINESE_PUNCTUATION.contains(*c) && !is_python_space(*c)
    };
    let [given, wanted] =
        [text, label].map(|text| Bag::of(text.to_lowercase().chars().filter(counts)));
    Matches::between(&wanted, &given).f1()
}

/// Whether `letter` is the last capital up to `highest` that stands alone, on the first line that
/// has one.
fn last_letter_is(text: &str, highest: char, letter: &str) -> bool {
    let is_option =
        |word: &&str| word.len() == 1 && word.starts_with(|c| ('A'..=highest).contains(&c));
    text.split('\n').find_map(|line| {
        line.rsplit(|c: char| !c.is_alphanumeric() && c != '_')
            .find(is_option)
    }) == Some(letter)
}

/// What follows the first of `cues` that is present, less one character.
fn after_cue<'a>(text: &'a str, cues: &[&str]) -> Option<&'a str> {
    let mut rest = cues.iter().find_map(|cue| text.split_once(cue))?.1.chars();
    rest.next();
    Some(rest.as_str())
}

fn chooses(text: &str, answer: &str, letter: &str) -> bool {
    if text.starts_with(['A', 'B', 'C', 'D']) {
        return text.get(..1) == Some(letter);
    }
    if text == answer || text == letter {
        return !text.is_empty();
    }
    let text = squeeze_spaces(&blank(text, "\n\"'.,?!{}"));
    match after_cue(&text, &["answer is:", "answer:", "answer is", "option is"]) {
        Some(rest) => rest.starts_with(answer) || rest.starts_with(letter),
        None => words(&text)
            .find(|word| "ABCD".contains(word))
            .is_some_and(|word| word == letter || word == answer),
    }
}

fn names_the_bug(text: &str, function: &str, letter: &str, september: bool) -> bool {
    let opens_rightly = match september {
        true => last_letter_is(text, 'J', letter),
        false => text
            .strip_prefix(letter)
            .is_some_and(|rest| rest.starts_with(['.', ':'])),
    };
    let text = squeeze_spaces(
        &blank(text, "\n`'\"-*")
            .replace("Option", " ")
            .replace("option", " "),
    );
    let names_it = |text: &str| text.starts_with(letter) || text.starts_with(function);
    opens_rightly
        || (september && names_it(&text))
        || after_cue(&text, &["answer is:", "is:", "answer:"]).is_some_and(names_it)
}
