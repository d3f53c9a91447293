//! A TCP socket that notes when a request left, and when each part of the reply reached the kernel.

use std::cell::RefCell;
use std::io::{ErrorKind, IoSlice, Result, Write};
use std::net::TcpStream;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Context, Poll, ready};

use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::runtime::{Handle, Id};

use super::arrival::Now;
use super::clock::steady_us;

const MOST_READ_BYTES: usize = 32 << 10;

thread_local! {
    /// The kernel's call needs memory that has been written to, and clearing each stream's own
    /// buffer for each token would cost more than copying the token.
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; MOST_READ_BYTES]);
}

/// What a socket has noted since `reset`, in steady time. TLS and HTTP lie between it and us.
#[derive(Default)]
pub struct Instants {
    sent_us: AtomicU64,
    arrived_us: AtomicU64,
    lacks_kernel_time: AtomicBool,
}

impl Instants {
    pub fn reset(&self) {
        self.sent_us.store(0, Relaxed);
        self.lacks_kernel_time.store(false, Relaxed);
    }

    /// Just before the first write.
    pub fn sent_us(&self) -> Option<u64> {
        Some(self.sent_us.load(Relaxed)).filter(|at| *at > 0)
    }

    /// When the bytes that were read last had come.
    pub fn arrived_us(&self) -> u64 {
        self.arrived_us.load(Relaxed)
    }

    pub fn are_by_kernel(&self) -> bool {
        !self.lacks_kernel_time.load(Relaxed)
    }
}

pub struct Socket {
    watched: AsyncFd<Arc<TcpStream>>,
    /// The event loop that watches it.
    watcher: Id,
    emptied: Now,
    instants: Arc<Instants>,
}

impl Socket {
    pub fn new(stream: tokio::net::TcpStream, instants: Arc<Instants>) -> Result<Socket> {
        let stream = stream.into_std()?;
        stream.set_nodelay(true)?;
        kernel::ask_for_stamps(&stream);
        Ok(Socket {
            watched: watch(Arc::new(stream))?,
            watcher: Handle::current().id(),
            emptied: Now::read(),
            instants,
        })
    }

    /// A stream changes event loops after its first token. Returns whether it just has.
    fn follow_task(&mut self) -> Result<bool> {
        let current = Handle::current().id();
        if current == self.watcher {
            return Ok(false);
        }
        self.watched = watch(Arc::clone(self.watched.get_ref()))?;
        self.watcher = current;
        Ok(true)
    }
}

#[allow(
    deprecated,
    reason = "it is unsound only for a type that may close or change its descriptor"
)]
fn watch(stream: Arc<TcpStream>) -> Result<AsyncFd<Arc<TcpStream>>> {
    AsyncFd::new(stream)
}

/// Returns whether that emptied the socket.
fn receive(
    stream: &TcpStream,
    buffer: &mut ReadBuf,
    instants: &Instants,
    emptied: &mut Now,
) -> Result<bool> {
    SCRATCH.with_borrow_mut(|scratch| {
        let room = buffer.remaining().min(scratch.len());
        let (length, wall_us) = kernel::receive(stream, &mut scratch[..room])?;
        if length == 0 {
            return Ok(false);
        }
        buffer.put_slice(&scratch[..length]);
        let now = Now::read();
        let arrived_us = match wall_us {
            Some(wall_us) => now.arrival_us(wall_us, *emptied),
            None => {
                instants.lacks_kernel_time.store(true, Relaxed);
                now.steady_us
            }
        };
        // Packets may overtake each other, but their bytes are of no use before the earlier ones.
        instants.arrived_us.fetch_max(arrived_us, Relaxed);
        if length < room {
            *emptied = now;
        }
        Ok(length < room)
    })
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<Result<()>> {
        let socket = self.get_mut();
        let has_moved = socket.follow_task()?;
        let (watched, instants) = (&socket.watched, &socket.instants);
        let emptied = &mut socket.emptied;
        // The new event loop has not looked at it yet.
        if has_moved {
            match receive(watched.get_ref(), buffer, instants, emptied) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                received => return Poll::Ready(received.map(drop)),
            }
        }
        loop {
            let mut ready = ready!(watched.poll_read_ready(context))?;
            match receive(watched.get_ref(), buffer, instants, emptied) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => ready.clear_ready(),
                Ok(true) => {
                    // This spares each token a second call that finds nothing.
                    ready.clear_ready();
                    return Poll::Ready(Ok(()));
                }
                received => return Poll::Ready(received.map(drop)),
            }
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    /// It writes before it asks the event loop, which would hold up a request for a whole turn.
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<Result<usize>> {
        if self.instants.sent_us().is_none() {
            let now_us = steady_us();
            self.instants.sent_us.store(now_us, Relaxed);
            self.instants.arrived_us.store(now_us, Relaxed);
        }
        loop {
            let error = match self.watched.get_ref().as_ref().write_vectored(parts) {
                Ok(length) => return Poll::Ready(Ok(length)),
                Err(error) => error,
            };
            match error.kind() {
                ErrorKind::WouldBlock => {
                    ready!(self.watched.poll_write_ready(context))?.clear_ready()
                }
                // A server may refuse a request, and close, before it has read all of it. Reading
                // then gives its reply, or tells that there is none.
                ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => {
                    return Poll::Ready(Ok(parts.iter().map(|part| part.len()).sum()));
                }
                _ => return Poll::Ready(Err(error)),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Dropping it closes it.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[cfg(target_os = "linux")]
mod kernel {
    use std::io::{IoSliceMut, Result};
    use std::net::TcpStream;
    use std::os::fd::AsRawFd;

    use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
    use nix::sys::time::TimeValLike;

    #[repr(align(8))]
    struct ControlSpace([u8; 64]);

    /// Some sandboxes refuse. Reads then bring no time, and that is recorded.
    pub fn ask_for_stamps(stream: &TcpStream) {
        let _ = setsockopt(stream, sockopt::ReceiveTimestampns, &true);
    }

    /// Returns how many bytes came, and the Unix microsecond at which the last of them did.
    pub fn receive(stream: &TcpStream, buffer: &mut [u8]) -> Result<(usize, Option<i64>)> {
        let (mut parts, mut space) = ([IoSliceMut::new(buffer)], ControlSpace([0; 64]));
        let message = recvmsg::<()>(
            stream.as_raw_fd(),
            &mut parts,
            Some(&mut space.0),
            MsgFlags::empty(),
        )?;
        let wall_us = match message.cmsgs()?.next() {
            Some(ControlMessageOwned::ScmTimestampns(time)) => Some(time.num_microseconds()),
            _ => None,
        };
        Ok((message.bytes, wall_us))
    }
}

#[cfg(not(target_os = "linux"))]
mod kernel {
    use std::io::{Read, Result};
    use std::net::TcpStream;

    pub fn ask_for_stamps(_: &TcpStream) {}

    pub fn receive(mut stream: &TcpStream, buffer: &mut [u8]) -> Result<(usize, Option<i64>)> {
        Ok((stream.read(buffer)?, None))
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    /// Only the order of instants is asserted, so a busy machine cannot fail it.
    #[tokio::test]
    async fn bytes_that_are_read_late_keep_the_time_at_which_they_came() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = tokio::net::TcpStream::connect(listener.local_addr().unwrap()).await;
        let instants = Arc::new(Instants::default());
        let mut socket = Socket::new(stream.unwrap(), Arc::clone(&instants)).unwrap();
        let (mut server, _) = listener.accept().unwrap();
        // The kernel turns its stamps on a moment after it is first asked.
        for _ in 0..100 {
            instants.reset();
            let before_us = steady_us();
            server.write_all(b"x").unwrap();
            std::thread::sleep(std::time::Duration::from_millis(50));
            let read_us = steady_us();
            socket.read_u8().await.unwrap();
            if instants.are_by_kernel() {
                assert!((before_us - 100..read_us - 100).contains(&instants.arrived_us()));
                return;
            }
        }
        panic!("the kernel stamped nothing");
    }
}
