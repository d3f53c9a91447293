//! The event loop that all network I/O runs on, and the interrupt that ends a wait on it.

use std::sync::LazyLock;

use anyhow::Result;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder
        .worker_threads(cores())
        .enable_all()
        .build()
        .expect("the system allows threads and an event loop")
});
static INTERRUPT: LazyLock<watch::Sender<bool>> = LazyLock::new(|| watch::Sender::new(false));

pub const INTERRUPTED_EXIT: u8 = 130;

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub fn spawn<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
) -> tokio::task::JoinHandle<T> {
    RUNTIME.spawn(task)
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
