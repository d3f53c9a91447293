//! Finds what a reply gives as its result, where it holds several candidates.

use regex::Captures;

use super::matching;
use crate::lazy_regex::LazyRegex;

static CUE: LazyRegex = LazyRegex::new(
    r#"(?im)\\(?:boxed|fbox)\s*\{|####|<answer>|^[#* ]*(?:final )?answer\**$|\b(?:answer|result|correct (?:option|choice))\b["*]*(?: is\b|\s*[:=]| (?:should|would|must) be\b)"#,
);

/// The parts of a reply that it marks as a result, the last first.
fn marked(text: &str) -> Vec<&str> {
    static SENTENCE_END: LazyRegex = LazyRegex::new(r"\n|[.!?;](?:\s|$)");
    let mut parts = Vec::new();
    for cue in CUE.find_iter(text) {
        let rest =
            text[cue.end()..].trim_start_matches(|c: char| c.is_whitespace() || ":*".contains(c));
        let is_heading = cue.as_str() == "####" && rest.starts_with(char::is_alphabetic);
        // A step's result is not the reply's.
        let is_passing = cue.as_str().to_lowercase().starts_with("result")
            && !text[..cue.start()]
                .trim_end()
                .to_lowercase()
                .ends_with("final");
        let sentence = SENTENCE_END
            .split(&text[..cue.start()])
            .last()
            .unwrap_or_default();
        let is_supposed = cue.as_str().contains("would")
            && sentence.trim_start().to_lowercase().starts_with("if ");
        let is_remark = ["verified", "correct", "right", "confirmed", "consistent"]
            .iter()
            .any(|word| rest.starts_with(word));
        if cue.as_str().ends_with('{') {
            parts.push(&rest[..closing_brace(rest)]);
        } else if cue.as_str().ends_with('>') {
            parts.extend(rest.split("</").next());
        } else if !is_heading && !is_passing && !is_supposed && !is_remark {
            parts.push(
                &rest[..SENTENCE_END
                    .find(rest)
                    .map_or(rest.len(), |end| end.start())],
            );
        }
    }
    parts.reverse();
    parts
}

fn closing_brace(text: &str) -> usize {
    let mut depth = 0;
    for (place, c) in text.char_indices() {
        match c {
            '{' => depth += 1,
            '}' if depth == 0 => return place,
            '}' => depth -= 1,
            _ => {}
        }
    }
    text.len()
}

/// Without the LaTeX that only dresses a number, and with each fraction as `a/b`.
fn plain(text: &str) -> String {
    static DRESSING: LazyRegex =
        LazyRegex::new(r"\\(?:text|textbf|mathbf|mathrm)\s*\{([^{}]*)\}|\\([$%])|\\[,!;]|\{(,)\}");
    static FRACTION: LazyRegex = LazyRegex::new(r"\\[dt]?frac\s*\{(-?[0-9.,]+)\}\s*\{([0-9.,]+)\}");
    static SHORT_FRACTION: LazyRegex = LazyRegex::new(r"(\\[dt]?frac)([0-9])([0-9])");
    static MIXED_NUMBER: LazyRegex =
        LazyRegex::new(r"\b([0-9]{1,9}) ?\\[dt]?frac\{([0-9]{1,9})\}\{([0-9]{1,9})\}");
    let text = DRESSING.replace_all(text, "$1$2$3");
    let text = SHORT_FRACTION.replace_all(&text, "$1{$2}{$3}");
    let text = MIXED_NUMBER.replace_all(&text, |found: &Captures| {
        let [whole, above, below] = [1, 2, 3].map(|place| found[place].parse::<u64>().unwrap_or(0));
        format!("{}/{below}", whole * below + above)
    });
    FRACTION.replace_all(&text, "$1/$2").into_owned()
}

/// Each number in `text`, with a fraction as one.
fn numbers(text: &str) -> Vec<f64> {
    let mut values: Vec<f64> = Vec::new();
    let mut last_end = None;
    for (span, value) in matching::numbers(text) {
        match (last_end, values.last_mut()) {
            (Some(end), Some(above)) if text.get(end..span.start) == Some("/") => *above /= value,
            _ => values.push(value),
        }
        last_end = Some(span.end);
    }
    values
}

/// The number that is marked as the result, or else the last.
pub fn number(text: &str) -> Option<f64> {
    static ASIDE: LazyRegex = LazyRegex::new(r"^([^(=]*[0-9][^(=]*)\([a-z].*");
    static POWER_OR_ROOT: LazyRegex =
        LazyRegex::new(r"^[\s$]*-?[0-9.]*\s*(?:\\sqrt|\\pi\b|\^\s*\{?-?[0-9])");
    static OPENS_WITH_PROSE: LazyRegex =
        LazyRegex::new(r"(?i)^\s*(?:not|after|in|on|over|with|since)\b");
    let text = plain(text);
    for part in marked(&text) {
        let part = ASIDE.replace(part, "$1");
        let result = part.rsplit('=').next().unwrap_or_default();
        let values = numbers(result);
        if POWER_OR_ROOT.is_match(result) {
            return None;
        }
        // A result that is a whole sentence comes to its point last.
        let value = if OPENS_WITH_PROSE.is_match(result) {
            values.last()
        } else {
            values.first()
        };
        if let Some(value) = value {
            return Some(*value);
        }
    }
    numbers(&text).pop()
}

/// Whether a label's result is a plain number, and not a part of an expression such as
/// `\frac{1}{2}` or `2^{10}`.
pub fn is_plain_number(label: &str) -> bool {
    static EXPRESSION: LazyRegex = LazyRegex::new(
        r"[0-9})]\s*[/^]\s*[-0-9{(]|[0-9]:[0-9]|\\(?:[dt]?frac|sqrt|pi|times|cdot|pm)|[√π±½⅓¼¾²³]",
    );
    let label = plain(label);
    let result = match marked(&label).first() {
        Some(part) => part,
        None => label.trim_end().rsplit('\n').next().unwrap_or_default(),
    };
    !EXPRESSION.is_match(result.rsplit('=').next().unwrap_or(result))
}

/// The last part that is marked as a result and names an option, as a reply of its own.
pub fn choice(text: &str, labels: &[String]) -> Option<String> {
    static OPTION: LazyRegex = LazyRegex::new(
        r"^[\s*($]*(?:(?i:option|choice)\s*\(?)?(?:([B-HJ])\b|([AI])(?:[.):,*$]|$| -| (?:because|since|is)\b))",
    );
    let text = plain(text);
    static REJECTED: LazyRegex = LazyRegex::new(r"^not \(?[A-J]\)?,? (?:but|it is) ");
    static HEDGE: LazyRegex = LazyRegex::new(r"^\(?[A-J]\)? or \(?[A-J]\b");
    for part in marked(&text) {
        let part = &*REJECTED.replace(part, "");
        if HEDGE.is_match(part) {
            return Some(String::new());
        }
        if let [letter @ b'a'..=b'j'] = part.trim().as_bytes() {
            return Some(char::from(letter.to_ascii_uppercase()).into());
        }
        if let Some(letter) = OPTION
            .captures(part)
            .and_then(|found| found.get(1).or(found.get(2)))
        {
            return Some(letter.as_str().into());
        }
        if labels.len() > 1
            && part
                .trim_matches(['*', ' '])
                .eq_ignore_ascii_case(labels[0].trim())
        {
            return Some(labels[0].clone());
        }
    }
    None
}

/// Whether the prose before a block of code says that it replaces the blocks before it.
pub fn announces_a_correction(prose: &str) -> bool {
    static CORRECTION: LazyRegex = LazyRegex::new(
        r"(?i)\b(?:corrected|correction|correct (?:version|code|one)|final|revised|fixed (?:version|code)|wait|oops|actually|mistake)\b",
    );
    static ASIDE: LazyRegex =
        LazyRegex::new(r"(?i)\b(?:example|usage|output|test|tests|run|use|call)\b");
    CORRECTION.is_match(prose)
        && !ASIDE.is_match(prose.trim_end().rsplit('\n').next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_number_is_the_one_that_the_reply_gives_as_its_result() {
        for (reply, value) in [
            (r"So it is \boxed{\$12{,}400}.", 12_400.0),
            (r"\boxed{18} over 3 days", 18.0),
            (r"\boxed{\dfrac{1}{2}}", 0.5),
            (
                "The answer is 16. No: the answer is 9 * 2 = 18 dollars for 3 days.\nCheck: 18 / \
                 2 = 9",
                18.0,
            ),
            ("**Answer:**\n-4, after 2 steps", -4.0),
            ("#### 18\nThat took 2 steps.", 18.0),
            ("#### Step 1\nThe result is 9. Twice that is 18", 18.0),
            ("Half is 1/2", 0.5),
        ] {
            assert_eq!(number(reply), Some(value), "{reply}");
        }
    }

    #[test]
    fn a_label_that_is_an_expression_is_no_number() {
        for label in [
            r"\frac{1}{2}",
            r"2\pi",
            "2^{10}",
            r"so \boxed{\sqrt{2}}",
            "1/2 cup",
            "at 3:15",
        ] {
            assert!(!is_plain_number(label), "{label}");
        }
        for label in [
            "12,400",
            "36/2 = 18",
            "She has 36/2 left.\n#### 18",
            r"\frac{4}{2} gives \boxed{2}",
        ] {
            assert!(is_plain_number(label), "{label}");
        }
    }

    #[test]
    fn the_option_is_the_last_that_is_given_as_the_answer() {
        let chosen = |reply| choice(reply, &["C".into()]);
        assert_eq!(
            chosen("The answer is B. Wait, no.\nAnswer: C").unwrap(),
            "C"
        );
        assert_eq!(chosen(r"Option A is out. \boxed{\text{C}}").unwrap(), "C");
        assert_eq!(chosen("The answer is A bit unclear"), None);
    }

    #[test]
    fn the_result_is_told_from_what_stands_around_it() {
        for (reply, wanted) in [
            (r"\boxed{2\sqrt{3}}", None),
            (r"\boxed{2^{10}}", None),
            (r"\boxed{\frac12}", Some(0.5)),
            (r"\boxed{1\frac{1}{2}}", Some(1.5)),
            ("Answer: 18 (since 9 * 2 = 18, and 18 / 3 = 6)", Some(18.0)),
            ("Answer: After 3 days she has 18 eggs", Some(18.0)),
            ("The answer is not 16, it is 18.", Some(18.0)),
            (
                "\\boxed{18}\n\nThe answer is verified in 2 ways.",
                Some(18.0),
            ),
            (
                "The answer is 18. If she had 5 more, the answer would be 23.",
                Some(18.0),
            ),
            ("### Final Answer\n18\n\nTook 3 steps", Some(18.0)),
            ("<answer>18</answer> I checked it 2 times", Some(18.0)),
            (r#"{"answer": 18, "confidence": 0.9}"#, Some(18.0)),
        ] {
            assert_eq!(number(reply), wanted, "{reply}");
        }
        for (reply, wanted) in [
            ("The answer is B or C", ""),
            (
                "The answer is B. Wait, that is wrong. The correct option is C.",
                "C",
            ),
            ("The answer is B. No wait. Answer: A - Paris", "A"),
            ("The answer is not B but C.", "C"),
            ("Answer: c", "C"),
            (
                "Answer: C\n\nIf it asked for Spain, the answer would be B.",
                "C",
            ),
        ] {
            assert_eq!(choice(reply, &[]).as_deref(), Some(wanted), "{reply}");
        }
    }
}
