//! Each event of an OpenAI stream opens with the same id, kind, time and model. They are about half
//! of its bytes and say nothing of its token, so they are parsed only when they change.

use serde::Deserialize;
use serde::de::IgnoredAny;

const CHOICES: &str = "\"choices\":";

/// An opening with any other member is not skipped, since that member may matter.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "the fields only name what may be skipped")]
struct Opening {
    id: Option<IgnoredAny>,
    object: Option<String>,
    created: Option<IgnoredAny>,
    model: Option<IgnoredAny>,
    service_tier: Option<IgnoredAny>,
    system_fingerprint: Option<IgnoredAny>,
}

#[derive(Default)]
pub struct Envelope {
    /// An event up to the colon after its `choices` key.
    opening: Option<String>,
    /// The opening has not come a second time yet. No other is learned meanwhile, since some
    /// servers never repeat one.
    is_unproven: bool,
    contents: String,
}

impl Envelope {
    /// The event without its opening, if that is the one of the events before it.
    pub fn contents_of(&mut self, event: &str) -> Option<&str> {
        if let Some(opening) = &self.opening
            && let Some(rest) = event.strip_prefix(opening)
        {
            self.is_unproven = false;
            self.contents.clear();
            self.contents.push('{');
            self.contents.push_str(CHOICES);
            self.contents.push_str(rest);
            return Some(&self.contents);
        }
        if !self.is_unproven {
            self.opening = opening_of(event).map(String::from);
            self.is_unproven = true;
        }
        None
    }
}

fn opening_of(event: &str) -> Option<&str> {
    let end = event.find(CHOICES)?;
    let members = event[..end].trim_end().strip_suffix(',')?;
    // This fails if the key was inside another member, since that member is then left open.
    let opening: Opening = serde_json::from_str(&format!("{members}}}")).ok()?;
    if opening.object? == "error" {
        return None;
    }
    Some(&event[..end + CHOICES.len()])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(members: &str) -> String {
        format!(r#"{{{members},"choices":[{{"text":"a"}}],"usage":null}}"#)
    }

    #[test]
    fn a_repeated_opening_is_left_out_and_a_changed_one_is_learned() {
        let mut envelope = Envelope::default();
        for created in [1, 2] {
            let event = event(&format!(r#""object":"chunk","created":{created}"#));
            assert_eq!(envelope.contents_of(&event), None);
            assert_eq!(
                envelope.contents_of(&event),
                Some(r#"{"choices":[{"text":"a"}],"usage":null}"#)
            );
        }
    }

    #[test]
    fn an_opening_that_may_matter_is_always_read() {
        for members in [
            r#""object":"error""#,
            r#""object":"chunk","error":{"message":"no"}"#,
            r#""object":"chunk","usage":{"completion_tokens":1}"#,
            r#""object":"chunk","model":{"name":"m","choices":[]}"#,
        ] {
            let mut envelope = Envelope::default();
            for _ in 0..3 {
                assert_eq!(envelope.contents_of(&event(members)), None, "{members}");
            }
        }
    }
}
