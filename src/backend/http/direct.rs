//! HTTP/1.1 on a plain socket, for timed requests that need neither TLS nor a proxy. The HTTP
//! library hands each chunk from one task to another, which doubles the cost of a token; here the
//! task that stamps it reads the socket itself.

use std::future::poll_fn;
use std::io::{Error, ErrorKind, Result};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use httparse::Status;
use reqwest::Url;
use reqwest::header::HeaderMap;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;

use super::address::Address;
use super::framing::{Body, Head};

/// Below the 5 s after which most engines close an idle connection.
pub const IDLE_CONNECTION_LIFE: Duration = Duration::from_secs(4);
const MAX_HEAD_BYTES: usize = 1 << 18;
const HEAD_READ_BYTES: usize = 1 << 10;
const BODY_READ_BYTES: usize = 16 << 10;

pub struct Pool {
    address: Address,
    resolved: OnceCell<Vec<SocketAddr>>,
    /// The header lines of every request.
    headers: Vec<u8>,
    connect_timeout: Duration,
    idle: Mutex<Vec<(Connection, Instant)>>,
}

pub struct Connection {
    socket: TcpStream,
    /// What has been read, but not yet used.
    input: BytesMut,
}

impl Pool {
    pub fn new(address: Address, headers: &HeaderMap, connect_timeout: Duration) -> Pool {
        let host = format!(
            "host: {}\r\n",
            address
                .route("")
                .authority()
                .rsplit('@')
                .next()
                .unwrap_or_default()
        );
        let mut lines = Vec::new();
        if !headers.contains_key("host") {
            lines.extend(host.bytes());
        }
        for (name, value) in headers {
            lines.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
        }
        Pool {
            address,
            resolved: OnceCell::new(),
            headers: lines,
            connect_timeout,
            idle: Mutex::default(),
        }
    }

    pub fn take_idle(&self) -> Option<Connection> {
        let is_sound = |(connection, since): &(Connection, Instant)| {
            let is_quiet = connection
                .socket
                .try_read(&mut [0])
                .is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
            is_quiet && since.elapsed() < IDLE_CONNECTION_LIFE
        };
        let next = || {
            self.idle
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .pop()
        };
        std::iter::from_fn(next)
            .find(is_sound)
            .map(|(connection, _)| connection)
    }

    pub async fn connect(&self) -> Result<Connection> {
        let connecting = async {
            let resolve = || async {
                Ok::<_, Error>(
                    tokio::net::lookup_host((self.address.host(), self.address.port()))
                        .await?
                        .collect(),
                )
            };
            TcpStream::connect(&self.resolved.get_or_try_init(resolve).await?[..]).await
        };
        let socket = tokio::time::timeout(self.connect_timeout, connecting)
            .await
            .map_err(|_| Error::other("no connection came in time (--connect-timeout)"))??;
        socket.set_nodelay(true)?;
        Ok(Connection {
            socket,
            input: BytesMut::new(),
        })
    }

    /// A POST of `body`, or without one a GET.
    pub fn request(&self, url: &Url, body: Option<Bytes>, close: bool) -> impl Buf + use<> {
        let query = url
            .query()
            .map_or_else(String::new, |query| format!("?{query}"));
        let length = body.as_ref().map_or_else(String::new, |body| {
            format!("content-length: {}\r\n", body.len())
        });
        let (method, close) = (
            if body.is_some() { "POST" } else { "GET" },
            if close { "connection: close\r\n" } else { "" },
        );
        let start = format!("{method} {}{query} HTTP/1.1\r\n{length}{close}", url.path());
        Bytes::from([start.as_bytes(), &self.headers, b"\r\n"].concat())
            .chain(body.unwrap_or_default())
    }

    /// An error says too whether any of a reply had come.
    pub async fn send(
        &self,
        mut connection: Connection,
        mut request: impl Buf,
    ) -> std::result::Result<DirectReply<'_>, (Error, bool)> {
        // A server may refuse a request, and close, before it has read all of it.
        let written = connection.socket.write_all_buf(&mut request).await;
        match connection.read_head().await {
            Ok(head) => Ok(DirectReply {
                pool: self,
                connection: Some(connection),
                body: Body::of(&head),
                head,
            }),
            Err(error) => Err((written.err().unwrap_or(error), !connection.input.is_empty())),
        }
    }
}

impl Connection {
    /// False at the end of the input.
    async fn read_more(&mut self) -> Result<bool> {
        self.input.reserve(HEAD_READ_BYTES);
        Ok(self.socket.read_buf(&mut self.input).await? > 0)
    }

    /// Reads once, and hands what came to `take`. False at the end of the input.
    ///
    /// The buffer is on the stack, so that all streams share it: with a thousand of them, one each
    /// would never be in the processor's cache.
    fn poll_body(
        &mut self,
        context: &mut Context,
        body: &mut Body,
        take: &mut impl FnMut(&[u8]),
    ) -> Poll<Result<bool>> {
        let mut space = [MaybeUninit::uninit(); BODY_READ_BYTES];
        let mut read = ReadBuf::uninit(&mut space);
        ready!(Pin::new(&mut self.socket).poll_read(context, &mut read))?;
        let fresh = read.filled();
        if self.input.is_empty() {
            self.input
                .extend_from_slice(&fresh[body.decode(fresh, take)?..]);
        } else {
            self.input.extend_from_slice(fresh);
            self.input.advance(body.decode(&self.input, take)?);
        }
        Poll::Ready(Ok(!fresh.is_empty()))
    }

    async fn read_head(&mut self) -> Result<Head> {
        loop {
            match self.parse_head()? {
                Some(head) if head.status >= 200 => return Ok(head),
                Some(_interim) => {}
                None if self.input.len() > MAX_HEAD_BYTES => {
                    return Err(Error::new(
                        ErrorKind::InvalidData,
                        "the reply's headers do not end",
                    ));
                }
                None if !self.read_more().await? => {
                    return Err(Error::other("the connection closed before a reply"));
                }
                None => {}
            }
        }
    }

    fn parse_head(&mut self) -> Result<Option<Head>> {
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut parsed = httparse::Response::new(&mut headers);
        let Status::Complete(length) = parsed.parse(&self.input).map_err(|error| {
            Error::new(
                ErrorKind::InvalidData,
                format!("the reply is not HTTP ({error})"),
            )
        })?
        else {
            return Ok(None);
        };
        let headers = parsed
            .headers
            .iter()
            .map(|header| {
                (
                    header.name.into(),
                    String::from_utf8_lossy(header.value).into(),
                )
            })
            .collect();
        let mut head = Head {
            status: parsed.code.unwrap_or(0),
            keeps_alive: parsed.version == Some(1),
            headers,
        };
        head.keeps_alive &= head
            .header("connection")
            .is_none_or(|value| !value.eq_ignore_ascii_case("close"));
        self.input.advance(length);
        Ok(Some(head))
    }
}

/// Dropped before its end, it closes the connection, which tells the server to stop.
pub struct DirectReply<'a> {
    pool: &'a Pool,
    connection: Option<Connection>,
    pub head: Head,
    body: Body,
}

impl DirectReply<'_> {
    /// Hands `take` the parts of the body that come next, all from one read. False once there are
    /// no more.
    pub async fn read(&mut self, mut take: impl FnMut(&[u8])) -> Result<bool> {
        let Some(connection) = &mut self.connection else {
            return Ok(false);
        };
        // Some of the body may have come with the head.
        let used = self.body.decode(&connection.input, &mut take)?;
        connection.input.advance(used);
        let must_wait = used == 0 && self.body != Body::Ended;
        if must_wait
            && !poll_fn(|context| connection.poll_body(context, &mut self.body, &mut take)).await?
        {
            self.connection = None;
            let is_whole = self.body == Body::UntilClose;
            return if is_whole {
                Ok(false)
            } else {
                Err(Error::other(
                    "the connection closed before the end of the reply",
                ))
            };
        }
        if self.body == Body::Ended {
            let reusable = self
                .connection
                .take()
                .filter(|connection| self.head.keeps_alive && connection.input.is_empty());
            let mut idle = self
                .pool
                .idle
                .lock()
                .unwrap_or_else(PoisonError::into_inner);
            idle.extend(reusable.map(|connection| (connection, Instant::now())));
        }
        Ok(self.connection.is_some())
    }
}
