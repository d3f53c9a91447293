//! The event loops that all network I/O runs on, and the interrupt that ends a wait on them.

use std::cell::Cell;
use std::sync::LazyLock;
use std::task::Poll;

use anyhow::Result;
use tokio::runtime::{Handle, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| event_loop(|| {}));
/// For streams that are past their first token. A token that is still unread when the next comes
/// takes on its arrival time, so those that await their first must not queue behind these.
static STREAMING: LazyLock<Runtime> = LazyLock::new(|| event_loop(lower_thread_priority));
static INTERRUPT: LazyLock<watch::Sender<bool>> = LazyLock::new(|| watch::Sender::new(false));

pub const INTERRUPTED_EXIT: u8 = 130;

thread_local! {
    static GIVES_WAY: Cell<bool> = const { Cell::new(false) };
}

/// Lets requests and first tokens go before this thread's work. A larger step would starve it
/// beside a server on the same cores. Only Linux keeps a priority for each thread.
fn lower_thread_priority() {
    const NICE_STEP: i32 = 5;
    if cfg!(target_os = "linux") {
        // Where this is refused, the threads share alike.
        let _ = rustix::process::nice(NICE_STEP);
    }
}

fn event_loop(on_thread_start: fn()) -> Runtime {
    tokio::runtime::Builder::new_multi_thread()
        .on_thread_start(on_thread_start)
        .worker_threads(cores())
        .enable_all()
        .build()
        .expect("the system allows threads and an event loop")
}

pub fn event_loops() -> [&'static Handle; 2] {
    [RUNTIME.handle(), STREAMING.handle()]
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub fn spawn<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
) -> tokio::task::JoinHandle<T> {
    RUNTIME.spawn(task)
}

/// Runs `task` on the main event loop until it calls `give_way`, and from then on the other.
pub fn spawn_stream(task: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
    let mut task = Box::pin(task);
    let moving = spawn(async move {
        let has_ended = std::future::poll_fn(|context| {
            GIVES_WAY.set(false);
            match task.as_mut().poll(context) {
                Poll::Ready(()) => Poll::Ready(true),
                Poll::Pending if GIVES_WAY.get() => Poll::Ready(false),
                Poll::Pending => Poll::Pending,
            }
        });
        if !has_ended.await {
            // A set aborts its task when this one is aborted.
            let mut rest = JoinSet::new();
            rest.spawn_on(task, STREAMING.handle());
            rest.join_next().await;
        }
    });
    moving.abort_handle()
}

pub fn give_way() {
    GIVES_WAY.set(true);
}

/// Waits for `future`, unless the user interrupts first.
pub fn wait<T>(future: impl Future<Output = T>) -> Result<T> {
    let mut interrupt = INTERRUPT.subscribe();
    RUNTIME.block_on(async {
        tokio::select! {
            biased;
            _ = interrupt.wait_for(|interrupted| *interrupted) => anyhow::bail!("interrupted"),
            value = future => Ok(value),
        }
    })
}

/// For clean-up that must happen after an interrupt too.
pub fn finish<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

pub fn sleep(duration: std::time::Duration) -> Result<()> {
    wait(async { tokio::time::sleep(duration).await })
}

pub fn interrupted() -> bool {
    *INTERRUPT.borrow()
}

pub fn check_interrupt() -> Result<()> {
    anyhow::ensure!(!interrupted(), "interrupted");
    Ok(())
}

/// From now on, the first Ctrl-C or SIGTERM asks work to stop, and a second ends the process.
pub fn catch_signals() -> Result<()> {
    let _entered = RUNTIME.enter();
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let mut signals = signal(kind)?;
        spawn(async move {
            while signals.recv().await.is_some() {
                if INTERRUPT.send_replace(true) {
                    std::process::exit(INTERRUPTED_EXIT.into());
                }
            }
        });
    }
    // With a handler in place, passing a file size limit is a write error rather than sudden death.
    drop(signal(SignalKind::from_raw(nix::libc::SIGXFSZ))?);
    Ok(())
}

pub fn unix_micros() -> u64 {
    jiff::Timestamp::now().as_microsecond().max(0) as u64
}
