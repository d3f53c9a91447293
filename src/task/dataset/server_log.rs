//! SGLang's JSON request log. Each line has a date and then an event, and one request has several.

use std::io::BufRead;

use anyhow::Result;

use super::json;
use super::row::Visit;
use crate::lazy_regex::LazyRegex;

static DATE: LazyRegex = LazyRegex::new(r"^\s*\[\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d[^\]]*\]\s*");
static EVENT: LazyRegex = LazyRegex::new(r#"^\{[^{]*"event": ?"request\.(?:received|finished)"#);

/// `head` is how the file begins.
pub fn is_it(head: &[u8]) -> bool {
    let head = String::from_utf8_lossy(head);
    DATE.is_match(&head) || EVENT.is_match(&head)
}

/// Visits one event of each request, and passes over the server's other messages.
pub fn read(text: &mut dyn BufRead, visit: Visit) -> Result<()> {
    // A request on an OpenAI route is logged as it came, and again once it has been turned into tokens.
    let mut to_come_again = 0_u64;
    let only_events = |line: &str| {
        let event = DATE.replace(line, "");
        if event.starts_with('{') {
            event.into_owned()
        } else {
            String::new()
        }
    };
    let (mut has_received, mut has_finished) = (false, false);
    json::read_lines(text, &only_events, &mut |(line, fields)| {
        let event = fields
            .as_ref()
            .ok()
            .and_then(|row| row.get("event")?.as_str());
        match event {
            Some("request.received.openai") => to_come_again += 1,
            Some("request.received") if to_come_again > 0 => {
                to_come_again -= 1;
                return Ok(());
            }
            Some("request.received") | None => {}
            Some(other) => {
                has_finished |= other == "request.finished";
                return Ok(());
            }
        }
        has_received = true;
        visit((line, fields))
    })?;
    anyhow::ensure!(
        has_received || !has_finished,
        "this log of SGLang has only `request.finished` lines; keep the `request.received` ones, \
         which are those that are sent"
    );
    Ok(())
}
