//! Sends a timed request: on a socket of our own where that will do, and otherwise through the HTTP
//! library.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Frame, SizeHint};

use super::client::Http;
use super::clock::Clock;
use super::{direct, failure};
use crate::model::Failure;

pub struct Outgoing<'a> {
    pub url: &'a reqwest::Url,
    /// Without one, the request is a GET.
    pub body: Option<Bytes>,
    /// Not on a connection that has been idle, if there is a choice.
    pub fresh: bool,
    /// The connection is not to be used again.
    pub close: bool,
}

pub struct Unanswered {
    pub failure: Failure,
    /// The connection may have been one that the server had already closed.
    pub may_be_stale: bool,
}

/// When a connection took the request. Waits inside this process, and any handshake, come before it
/// and count as queue time.
#[derive(Clone)]
pub struct Stamp {
    clock: Clock,
    sent_us: Arc<AtomicU64>,
}

impl Stamp {
    pub fn new(clock: Clock) -> Stamp {
        Stamp {
            clock,
            sent_us: Arc::new(AtomicU64::new(clock.now_us())),
        }
    }

    fn set(&self) {
        self.sent_us.store(self.clock.now_us(), Ordering::Relaxed);
    }

    pub fn sent_us(&self) -> u64 {
        self.sent_us.load(Ordering::Relaxed)
    }
}

pub enum Incoming<'a> {
    Direct(direct::DirectReply<'a>),
    Library(Box<reqwest::Response>),
}

impl Incoming<'_> {
    pub fn status(&self) -> u16 {
        match self {
            Incoming::Direct(reply) => reply.head.status,
            Incoming::Library(response) => response.status().as_u16(),
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        match self {
            Incoming::Direct(reply) => reply.head.header(name),
            Incoming::Library(response) => response.headers().get(name)?.to_str().ok(),
        }
    }

    /// Hands `take` the parts of the body that come next, together. False once there are no more.
    pub async fn read(&mut self, mut take: impl FnMut(&[u8])) -> Result<bool, Failure> {
        match self {
            Incoming::Direct(reply) => reply
                .read(take)
                .await
                .map_err(|error| failure::from_socket(&error, false)),
            Incoming::Library(response) => Ok(response
                .chunk()
                .await
                .map_err(failure::from_transport)?
                .inspect(|bytes| take(bytes))
                .is_some()),
        }
    }
}

impl Http {
    pub async fn send(
        &self,
        outgoing: Outgoing<'_>,
        stamp: &Stamp,
    ) -> Result<Incoming<'_>, Unanswered> {
        let Some(pool) = &self.direct else {
            return Box::pin(self.send_by_library(outgoing, stamp)).await;
        };
        let idle = if outgoing.fresh {
            None
        } else {
            pool.take_idle()
        };
        let was_idle = idle.is_some();
        let connection = match idle {
            Some(connection) => connection,
            None => Box::pin(pool.connect()).await.map_err(|error| Unanswered {
                failure: failure::from_socket(&error, true),
                may_be_stale: false,
            })?,
        };
        let request = pool.request(outgoing.url, outgoing.body, outgoing.close);
        stamp.set();
        let mut reply = pool
            .send(connection, request)
            .await
            .map_err(|(error, reply_began)| Unanswered {
                failure: failure::from_socket(&error, false),
                may_be_stale: was_idle && !reply_began,
            })?;
        reply.head.keeps_alive &= !outgoing.close;
        Ok(Incoming::Direct(reply))
    }

    async fn send_by_library(
        &self,
        outgoing: Outgoing<'_>,
        stamp: &Stamp,
    ) -> Result<Incoming<'_>, Unanswered> {
        let mut request = match outgoing.body {
            Some(bytes) => self
                .client
                .post(outgoing.url.clone())
                .body(reqwest::Body::wrap(StampedBody {
                    bytes: Some(bytes),
                    stamp: stamp.clone(),
                })),
            None => self.client.get(outgoing.url.clone()),
        };
        if outgoing.close {
            request = request.header(reqwest::header::CONNECTION, "close");
        }
        let response = request.send().await.map_err(|error| Unanswered {
            may_be_stale: !error.is_connect(),
            failure: failure::from_transport(error),
        })?;
        Ok(Incoming::Library(Box::new(response)))
    }
}

struct StampedBody {
    bytes: Option<Bytes>,
    stamp: Stamp,
}

impl http_body::Body for StampedBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let bytes = self.bytes.take().inspect(|_| self.stamp.set());
        Poll::Ready(bytes.map(|bytes| Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        self.bytes.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.bytes.as_ref().map_or(0, |bytes| bytes.len() as u64))
    }
}
