//! How long work tells its caller where it is, without printing.

use std::sync::Arc;

pub enum Event {
    Begin {
        label: String,
        total: Option<u64>,
        bytes: bool,
    },
    At(u64),
    End,
    Note(String),
    /// From now on, about this many tokens are to be sent and received.
    TokensAhead(u64),
    TokensSpent(u64),
}

#[derive(Clone)]
pub struct Progress(Arc<dyn Fn(Event) + Send + Sync>);

impl Progress {
    pub fn new(observer: impl Fn(Event) + Send + Sync + 'static) -> Progress {
        Progress(Arc::new(observer))
    }

    pub fn silent() -> Progress {
        Progress::new(|_| {})
    }

    pub fn send(&self, event: Event) {
        self.0(event);
    }

    pub fn note(&self, text: impl Into<String>) {
        self.send(Event::Note(text.into()));
    }

    pub fn stage(&self, label: impl Into<String>, total: Option<u64>) -> Stage {
        self.send(Event::Begin {
            label: label.into(),
            total,
            bytes: false,
        });
        Stage {
            progress: self.clone(),
            done: 0,
        }
    }
}

/// Ends when dropped.
pub struct Stage {
    progress: Progress,
    done: u64,
}

impl Stage {
    /// Advances by a request of this many tokens.
    pub fn spend(&mut self, tokens: u64) {
        self.progress.send(Event::TokensSpent(tokens));
        self.advance();
    }

    pub fn advance(&mut self) {
        self.done += 1;
        self.progress.send(Event::At(self.done));
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        self.progress.send(Event::End);
    }
}
