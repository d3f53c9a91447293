//! Makes users' and models' text safe, and short enough, to show.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

/// A command of ours in a sentence, if nothing in it could be markup.
pub static COMMAND: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"`paribench [\w .,:=+@'"/-]+`"#).expect("the pattern is valid"));

/// Spells out control characters, but for line ends and tabs, so that text cannot drive a terminal.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}');
        if reorders || (c.is_control() && c != '\n' && c != '\t') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// GitHub Actions obeys a line of a log that begins with one of these, also after spaces.
pub fn without_commands(text: &str) -> String {
    static DIRECTIVE: LazyLock<Regex> = LazyLock::new(|| {
        let names = "error|warning|notice|debug|group|endgroup|echo|stop-commands|save-state|(?:\
                     add|set|remove)-[a-z]+";
        Regex::new(&format!(r"(?mi)^([ \t]*::(?:{names})[ :])")).expect("the pattern is valid")
    });
    DIRECTIVE.replace_all(text, "  | $1").into_owned()
}

/// Spells out the white space that a text begins with, for where that is a difference.
pub fn with_space_shown(text: &str) -> String {
    let is_unseen = |c: char| {
        c.is_whitespace()
            || matches!(
                c,
                '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' | '\u{ad}'
            )
    };
    let rest = text.trim_start_matches(is_unseen);
    let mut shown = String::new();
    for c in text[..text.len() - rest.len()].chars() {
        match c {
            ' ' => shown.push('·'),
            '\t' => shown.push('→'),
            '\n' => shown.push('↵'),
            _ => shown.extend(c.escape_default()),
        }
    }
    shown + rest
}

/// A word as a shell would need it.
pub fn quoted(word: &str) -> String {
    // Only a NUL cannot be quoted, and no argument or path holds one.
    shlex::try_quote(word).unwrap_or_default().into_owned()
}

pub fn one_line(text: &str) -> String {
    visible(text).replace('\n', "\\n").replace('\t', "\\t")
}

pub fn escape_html(text: &str) -> String {
    visible(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace('\'', "&#39;")
}

/// Keeps about `most` bytes of a text, and leaves out its middle if need be.
pub fn without_middle(text: &str, most: usize) -> String {
    if text.len() <= most {
        return text.into();
    }
    let head = text.floor_char_boundary(most / 2);
    let tail = text.floor_char_boundary(text.len() - most / 2);
    format!(
        "{}\n[… {} characters left out …]\n{}",
        &text[..head],
        text[head..tail].chars().count(),
        &text[tail..]
    )
}

pub fn section(title: &str, text: &str) -> String {
    format!("── {} ──\n{}\n", one_line(title), visible(text))
}

/// A path that no command takes for a flag.
pub fn quoted_path(path: &Path) -> String {
    let path = path.to_string_lossy();
    if path.starts_with('-') {
        quoted(&format!("./{path}"))
    } else {
        quoted(&path)
    }
}
