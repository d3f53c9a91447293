//! What a server has let on about the logprobs that it gives, on each route.

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::Value;

use super::exchange::ReadyRequest;
use super::http::failure::is_about_nan;
use super::request::Fields;
use crate::lazy_regex::LazyRegex;
use crate::model::{Api, Failure, FailureKind};

/// The fields in which the routes take the number of candidates.
const COUNT_FIELDS: [&str; 4] = ["logprobs", "top_logprobs", "n_probs", "top_logprobs_num"];
static ABOUT_LOGPROBS: LazyRegex = LazyRegex::new(r"(?i)log_?probs?");
static MOST_ALLOWED: LazyRegex = LazyRegex::new(
    r"(?i)(?:between \d+ and|max(?:imum)?(?: allowed| of| is)?:?|or equal to|at most|up to|<=|exceed|greater than) (\d+)",
);
static LACKING: LazyRegex = LazyRegex::new(r"(?i)not (?:yet |currently )?support|unsupported");

#[derive(Clone, Default)]
struct Known {
    most: Option<u32>,
    has_given: bool,
    refusal: Option<Failure>,
}

#[derive(Default)]
pub struct LogprobLimits([Mutex<Known>; 2]);

impl LogprobLimits {
    fn on(&self, api: Api) -> MutexGuard<'_, Known> {
        let route = &self.0[usize::from(api == Api::Chat)];
        route.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn clamp(&self, api: Api, count: u32) -> u32 {
        count.min(self.on(api).most.unwrap_or(count))
    }

    /// What this request would fail with, if that is known without sending it.
    pub fn refusal_of(&self, request: &ReadyRequest) -> Option<Failure> {
        let (api, _) = request.logprobs?;
        self.on(api).refusal.clone()
    }

    pub fn refuse(&self, api: Api, message: &str) {
        self.on(api).refusal = Some(Failure {
            status: Some(400),
            ..Failure::new(FailureKind::Http, message)
        });
    }

    /// Learns from how a request ended. Returns it with fewer candidates, if those would do.
    pub fn learn(&self, request: &ReadyRequest, failure: Option<&Failure>) -> Option<ReadyRequest> {
        let (api, count) = request.logprobs?;
        let Some(failure) = failure else {
            self.on(api).has_given = true;
            return None;
        };
        if !ABOUT_LOGPROBS.is_match(&failure.message) || is_about_nan(failure) {
            return None;
        }
        let allowed = MOST_ALLOWED.captures(&failure.message);
        match allowed.and_then(|found| found[1].parse::<u32>().ok()) {
            Some(most @ 1..) if most < count => {
                self.on(api).most = Some(most);
                with_count(request, api, most)
            }
            _ if LACKING.is_match(&failure.message) && !self.on(api).has_given => {
                self.refuse(api, &failure.message);
                None
            }
            _ => None,
        }
    }
}

fn with_count(request: &ReadyRequest, api: Api, count: u32) -> Option<ReadyRequest> {
    let mut fields: Fields = serde_json::from_slice(&request.body).ok()?;
    for name in COUNT_FIELDS {
        if let Some(value @ Value::Number(_)) = fields.get_mut(name) {
            *value = count.into();
        }
    }
    Some(ReadyRequest {
        body: serde_json::to_vec(&fields).ok()?.into(),
        logprobs: Some((api, count)),
        ..request.clone()
    })
}
