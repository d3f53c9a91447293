//! Small pieces of English that messages share.

/// A count with its noun, whose plural takes an s.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The same with a verb, given as its singular and its plural.
pub fn counted_with(count: u64, noun: &str, [one, many]: [&str; 2]) -> String {
    let verb = if count == 1 { one } else { many };
    format!("{} {verb}", counted(count, noun))
}

/// A few of many names, for a message.
pub fn some_of<Name: ToString>(names: &[Name]) -> String {
    const SHOWN: usize = 8;
    let shown: Vec<String> = names.iter().take(SHOWN).map(Name::to_string).collect();
    if names.len() > SHOWN {
        format!("{} and {} more", shown.join(", "), names.len() - SHOWN)
    } else {
        shown.join(", ")
    }
}

/// Names a few samples in such a way that an id cannot be read as a count.
pub fn sample_ids<Id: ToString>(ids: &[Id]) -> String {
    let noun = if ids.len() == 1 { "sample" } else { "samples" };
    format!("{noun} {}", some_of(ids))
}

/// A KL in two significant digits, which may be tiny.
pub fn nats(value: f64) -> String {
    match value {
        0.0 => "0".into(),
        ..0.000_995 => format!("{value:.1e}"),
        ..0.009_95 => format!("{value:.4}"),
        ..0.099_5 => format!("{value:.3}"),
        _ => format!("{value:.2}"),
    }
}
