//! Sends every request to a backend, with hyper's HTTP/1.1 on sockets of our own. The task that
//! reads a reply also drives its connection: a pooled client would hand each chunk from one task to
//! another, and so lose the time at which it came.
//!
//! HTTP/2 would share one connection and cap its streams. Redirects are not followed, since they
//! would carry keys elsewhere.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::{Body, Frame};
use hyper::client::conn::http1;
use hyper::header::{AUTHORIZATION, CONNECTION, HOST, HeaderMap, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use url::Url;

use super::clock::Clock;
use super::connect::{ByteStream, Connector};
use super::failure;
use super::socket::Instants;
use crate::model::{ArrivalClock, Failure, FailureKind};

/// Below the 5 s after which most engines close an idle connection.
const IDLE_CONNECTION_LIFE: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct Outgoing<'a> {
    pub url: &'a Url,
    /// Without one, the request is a GET.
    pub body: Option<Bytes>,
    /// Open a new connection, and do not reuse an idle one.
    pub fresh: bool,
    /// The connection is not to be used again.
    pub close: bool,
    /// Replaces the backend's usual key.
    pub authorization: Option<&'a HeaderValue>,
    /// A header of this request alone. Its name is in lower case.
    pub header: Option<(&'static str, u64)>,
}

impl Outgoing<'_> {
    pub fn get(url: &Url) -> Outgoing<'_> {
        Outgoing {
            url,
            body: None,
            fresh: false,
            close: false,
            authorization: None,
            header: None,
        }
    }

    pub fn post(url: &Url, body: Bytes) -> Outgoing<'_> {
        Outgoing {
            body: Some(body),
            ..Outgoing::get(url)
        }
    }
}

#[derive(Debug)]
pub struct Unanswered {
    pub failure: Failure,
    /// The connection may have been one that the server had already closed.
    pub may_be_stale: bool,
    pub untrusted_certificate: bool,
}

impl fmt::Display for Unanswered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.failure.message)
    }
}

impl std::error::Error for Unanswered {}

impl From<Failure> for Unanswered {
    fn from(failure: Failure) -> Unanswered {
        Unanswered {
            failure,
            may_be_stale: false,
            untrusted_certificate: false,
        }
    }
}

/// When a request was written. Waits inside this process, and any handshake, come before it and
/// count as queue time.
pub struct Stamp {
    clock: Clock,
    sent_us: AtomicU64,
}

impl Stamp {
    pub fn new(clock: Clock) -> Stamp {
        Stamp {
            clock,
            sent_us: AtomicU64::new(clock.now_us()),
        }
    }

    pub fn sent_us(&self) -> u64 {
        self.sent_us.load(Ordering::Relaxed)
    }
}

struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// `None` once it has closed.
    driver: Option<Box<Driver>>,
    /// It closed in the middle of a reply's head.
    left_unread: bool,
    instants: Arc<Instants>,
}

type Driver = http1::Connection<TokioIo<Box<dyn ByteStream>>, Full<Bytes>>;

impl Connection {
    /// Reads and writes what it can. Any error reaches the request or its reply.
    fn drive(&mut self, context: &mut Context) {
        let has_closed = |driver: &mut Box<Driver>| Pin::new(driver).poll(context).is_ready();
        if let Some(driver) = self.driver.take_if(has_closed) {
            self.left_unread = !driver.into_parts().read_buf.is_empty();
        }
    }

    fn can_take_a_request(&mut self) -> bool {
        self.drive(&mut Context::from_waker(Waker::noop()));
        self.driver.is_some() && self.sender.is_ready()
    }
}

pub struct Transport {
    connector: Arc<Connector>,
    /// The headers that every request carries.
    headers: HeaderMap,
    idle: Mutex<Vec<(Connection, Instant)>>,
}

impl Transport {
    pub fn new(connector: Connector, mut headers: HeaderMap) -> anyhow::Result<Transport> {
        if let Some(host) = connector.server.authority() {
            headers.entry(HOST).or_insert(host.as_str().parse()?);
        }
        let proxy = connector.forwarding_proxy();
        if let Some(credentials) = proxy.and_then(|proxy| proxy.basic_auth()) {
            headers.insert(PROXY_AUTHORIZATION, credentials.clone());
        }
        Ok(Transport {
            connector: Arc::new(connector),
            headers,
            idle: Mutex::default(),
        })
    }

    /// The same TLS, proxy and headers, with another pool of idle connections.
    pub fn with_own_pool(&self) -> Transport {
        Transport {
            connector: Arc::clone(&self.connector),
            headers: self.headers.clone(),
            idle: Mutex::default(),
        }
    }

    pub async fn send(
        &self,
        outgoing: Outgoing<'_>,
        stamp: &Stamp,
    ) -> Result<Incoming<'_>, Unanswered> {
        let idle = (!outgoing.fresh).then(|| self.take_idle()).flatten();
        let was_idle = idle.is_some();
        let mut connection = match idle {
            Some(connection) => connection,
            None => Box::pin(self.connect()).await?,
        };
        connection.instants.reset();
        let mut asked = pin!(connection.sender.send_request(self.request(outgoing)?));
        let answered = poll_fn(|context| {
            connection.drive(context);
            if let Some(sent_us) = connection.instants.sent_us() {
                stamp
                    .sent_us
                    .store(stamp.clock.at(sent_us), Ordering::Relaxed);
            }
            asked.as_mut().poll(context)
        });
        match answered.await {
            Ok(response) => Ok(Incoming {
                transport: self,
                instants: Arc::clone(&connection.instants),
                connection: Some(connection),
                response,
            }),
            Err(error) => Err(Unanswered {
                may_be_stale: was_idle && !connection.left_unread && !error.is_parse(),
                ..failure::from_http(&error).into()
            }),
        }
    }

    pub fn close_idle(&self) {
        self.idle().clear();
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(Connection, Instant)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take_idle(&self) -> Option<Connection> {
        loop {
            let (mut connection, since) = self.idle().pop()?;
            if since.elapsed() < IDLE_CONNECTION_LIFE && connection.can_take_a_request() {
                return Some(connection);
            }
        }
    }

    async fn connect(&self) -> Result<Connection, Unanswered> {
        let instants = Arc::new(Instants::default());
        let stream = self.connector.connect(Arc::clone(&instants)).await;
        let stream = stream.map_err(|error| Unanswered {
            untrusted_certificate: failure::is_untrusted(&error),
            ..failure::from_connecting(&error).into()
        })?;
        let handshake = http1::handshake(TokioIo::new(stream)).await;
        let (sender, driver) = handshake.map_err(|error| failure::from_http(&error))?;
        Ok(Connection {
            sender,
            driver: Some(Box::new(driver)),
            left_unread: false,
            instants,
        })
    }

    fn request(&self, outgoing: Outgoing) -> Result<Request<Full<Bytes>>, Failure> {
        let mut target = match self.connector.forwarding_proxy() {
            Some(_) => outgoing.url.origin().ascii_serialization(),
            None => String::new(),
        };
        target += outgoing.url.path();
        if let Some(query) = outgoing.url.query() {
            target = format!("{target}?{query}");
        }
        let builder = match outgoing.body {
            Some(_) => Request::post(target),
            None => Request::get(target),
        };
        let mut request = builder
            .body(Full::new(outgoing.body.unwrap_or_default()))
            .map_err(|error| Failure::new(FailureKind::Client, error.to_string()))?;
        let headers = request.headers_mut();
        headers.clone_from(&self.headers);
        if let Some(key) = outgoing.authorization {
            headers.insert(AUTHORIZATION, key.clone());
        }
        if let Some((name, value)) = outgoing.header {
            headers.entry(name).or_insert(value.into());
        }
        if outgoing.close {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(request)
    }
}

/// Dropped before its end, it closes the connection, which tells the server to stop.
pub struct Incoming<'a> {
    transport: &'a Transport,
    /// `None` once the reply has ended.
    connection: Option<Connection>,
    instants: Arc<Instants>,
    response: Response<hyper::body::Incoming>,
}

impl Incoming<'_> {
    pub fn status(&self) -> u16 {
        self.response.status().as_u16()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.response.headers().get(name)?.to_str().ok()
    }

    /// The steady time at which the last part came. hyper reads no further than that part needs.
    pub fn arrived_us(&self) -> u64 {
        self.instants.arrived_us()
    }

    pub fn arrival_clock(&self) -> ArrivalClock {
        if self.instants.are_by_kernel() {
            ArrivalClock::Kernel
        } else {
            ArrivalClock::Read
        }
    }

    /// The next part of the body, or `None` at its end.
    pub async fn next_part(&mut self) -> Result<Option<Bytes>, Failure> {
        while let Some(frame) = poll_fn(|context| self.poll_frame(context)).await {
            let frame = frame.map_err(|error| failure::from_http(&error))?;
            if let Ok(bytes) = frame.into_data() {
                return Ok(Some(bytes));
            }
        }
        if let Some(mut connection) = self.connection.take()
            && connection.can_take_a_request()
        {
            self.transport.idle().push((connection, Instant::now()));
        }
        Ok(None)
    }

    fn poll_frame(&mut self, context: &mut Context) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some(connection) = &mut self.connection else {
            return Poll::Ready(None);
        };
        let mut body = Pin::new(self.response.body_mut());
        // The body and the connection wake each other. Within one task that is wasted work, so only
        // a look that finds nothing is made again with the task's waker.
        let mut unheard = Context::from_waker(Waker::noop());
        connection.drive(&mut unheard);
        if let Poll::Ready(frame) = body.as_mut().poll_frame(&mut unheard) {
            return Poll::Ready(frame);
        }
        connection.drive(context);
        body.poll_frame(&mut unheard)
    }
}
