//! Which thread listens for the kernel's next request.
//!
//! Waking a sleeping thread costs more than most requests do, and the kernel wakes its listeners in
//! turn, each with cold caches. So one thread listens, and polls for a moment before it sleeps. The
//! others rest here until requests overlap, or the listener is held up. `docs/performance.md` has what
//! that gains.

use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, Timespec};

/// How long the listener polls before it sleeps. It covers a program's time between two calls.
const POLL_TIME: Duration = Duration::from_micros(100);
/// How long a request may find no listener.
const MAX_UNATTENDED: Duration = Duration::from_millis(1);
/// How long an answer of `is_crowded` is used.
const LOAD_INTERVAL: Duration = Duration::from_millis(5);

static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

/// Whether other threads wait for a processor. One that polls then waits out their turns, where one
/// that sleeps is woken at once.
fn is_crowded() -> bool {
    let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_else(|error| {
        log::debug!("cannot read the system's load: {error}");
        String::new()
    });
    let runnable = load.split([' ', '/']).nth(3).and_then(|count| count.parse::<usize>().ok());
    runnable.is_some_and(|runnable| runnable > *CORES + 1)
}

/// The threads that fuser has started. Each is listening, answering a request, or resting.
#[derive(Default)]
pub struct ListenerPool {
    device: OnceLock<OwnedFd>,
    state: Mutex<PoolState>,
    wake: Condvar,
}

#[derive(Default)]
struct PoolState {
    listening: usize,
    /// Resting threads that have been asked to listen, and are counted as if they did.
    called: usize,
    resting: usize,
    /// Whether a resting thread is waking now and then, to see that someone listens.
    has_monitor: bool,
    /// How many requests have arrived.
    requests: u64,
    /// What `is_crowded` last said, and when.
    crowded: bool,
    load_read_at: Option<Instant>,
    /// The mount is gone, so no thread rests any more.
    ended: bool,
}

/// Wakes all resting threads for good when its own thread ends, which it does only with the mount.
struct ExitGuard(Arc<ListenerPool>);

impl Drop for ExitGuard {
    fn drop(&mut self) {
        self.0.state.lock().ended = true;
        self.0.wake.notify_all();
    }
}

thread_local! {
    static EXIT_GUARD: RefCell<Option<ExitGuard>> = const { RefCell::new(None) };
}

/// Lasts from a request's arrival until after its reply.
///
/// Dropping it blocks until the thread is needed as a listener, which may be never. Whatever the
/// thread still holds then, such as an open file, stays held.
pub struct RequestGuard<'a>(&'a ListenerPool);

impl Drop for RequestGuard<'_> {
    fn drop(&mut self) {
        self.0.end_request();
    }
}

impl ListenerPool {
    /// Gives the pool the FUSE device, which it polls for requests.
    pub fn connect(&self, device: OwnedFd) {
        self.device.get_or_init(|| device);
    }

    /// Notes that this thread has stopped listening, to answer a request.
    pub fn begin_request(self: &Arc<Self>) -> RequestGuard<'_> {
        let is_new_thread = EXIT_GUARD.with_borrow_mut(|guard| {
            let is_new = guard.is_none();
            guard.get_or_insert_with(|| ExitGuard(self.clone()));
            is_new
        });
        let mut state = self.state.lock();
        // A thread is counted only from the end of its first request, and not once the pool has ended.
        state.listening = state.listening.saturating_sub(usize::from(!is_new_thread));
        state.requests += 1;
        let has_listener = state.listening > 0;
        let has_monitor = state.has_monitor;
        drop(state);
        // With two cores, a second listener only takes one from the programs that it serves.
        if !has_listener && *CORES > 2 && self.has_request() {
            self.ensure_listener();
        } else if !has_monitor {
            self.wake.notify_one();
        }
        RequestGuard(self)
    }

    /// Has a resting thread listen, if none does. A request calls this before slow work.
    pub fn ensure_listener(&self) {
        let mut state = self.state.lock();
        if state.listening == 0 && state.resting > state.called {
            state.listening = 1;
            state.called += 1;
            self.wake.notify_one();
        }
    }

    /// Returns when this thread is to read the device again.
    fn end_request(&self) {
        let mut state = self.state.lock();
        if state.listening > 0 {
            self.rest(&mut state);
        } else {
            state.listening = 1;
        }
        let start = Instant::now();
        if state.load_read_at.is_none_or(|read_at| start > read_at + LOAD_INTERVAL) {
            state.load_read_at = Some(start);
            state.crowded = is_crowded();
        }
        let polls = !state.crowded;
        drop(state);
        while polls && !self.has_request() && start.elapsed() < POLL_TIME {
            // The program that would send the next request may be waiting for this processor.
            std::thread::yield_now();
        }
    }

    /// Sleeps until this thread is called to listen. While requests arrive, one resting thread is
    /// the monitor: it calls itself if nobody has listened for `MAX_UNATTENDED`.
    fn rest(&self, state: &mut MutexGuard<PoolState>) {
        state.resting += 1;
        let mut requests_seen = 0;
        while !state.ended && state.called == 0 {
            let is_idle = requests_seen == state.requests && state.listening > 0;
            if state.has_monitor || is_idle {
                self.wake.wait(state);
                continue;
            }
            state.has_monitor = true;
            requests_seen = state.requests;
            self.wake.wait_for(state, MAX_UNATTENDED);
            state.has_monitor = false;
            if state.listening == 0 && requests_seen == state.requests {
                state.listening = 1;
                state.called = 1;
            }
        }
        state.resting -= 1;
        state.called = state.called.saturating_sub(1);
    }

    /// Whether a request waits in the device. If that cannot be told, it counts as waiting.
    fn has_request(&self) -> bool {
        let Some(device) = self.device.get() else { return true };
        let mut sources = [PollFd::new(device, PollFlags::IN)];
        rustix::event::poll(&mut sources, Some(&Timespec::default())) != Ok(0)
    }
}
