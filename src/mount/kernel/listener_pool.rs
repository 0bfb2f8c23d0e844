//! Which thread listens for the kernel's next request.
//!
//! Waking a sleeping thread costs more than most requests do, and the kernel wakes its listeners in
//! turn, each with cold caches. So one thread listens, and polls for a moment before it sleeps. The
//! others rest here until requests overlap, or the listener is held up.

use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, Timespec};

/// Covers the time that a program takes between two calls.
const POLL: Duration = Duration::from_micros(100);
/// How long a request may find no listener.
const PATIENCE: Duration = Duration::from_millis(1);
const LOOK_AGAIN: Duration = Duration::from_millis(5);

static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

/// Whether other threads wait for a processor. One that polls then waits out their turns, where one
/// that sleeps is woken at once.
fn is_crowded() -> bool {
    let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let runnable = load.split([' ', '/']).nth(3).and_then(|count| count.parse::<usize>().ok());
    runnable.is_some_and(|runnable| runnable > *CORES + 1)
}

#[derive(Default)]
pub struct Shifts {
    pub device: OnceLock<OwnedFd>,
    roster: Mutex<Roster>,
    call: Condvar,
}

#[derive(Default)]
struct Roster {
    listening: usize,
    /// Resting threads that have been asked to listen, and are counted as if they did.
    called: usize,
    resting: usize,
    /// Whether one of them is waking now and then, to see that someone listens.
    watching: bool,
    /// Counts requests.
    begun: u64,
    /// What `is_crowded` last said, and when.
    crowded: bool,
    looked: Option<Instant>,
    over: bool,
}

/// A thread of fuser's ends only when the mount has, and the resting ones must then end too.
struct Member(Arc<Shifts>);

impl Drop for Member {
    fn drop(&mut self) {
        self.0.roster.lock().over = true;
        self.0.call.notify_all();
    }
}

thread_local! {
    static MEMBER: RefCell<Option<Member>> = const { RefCell::new(None) };
}

/// Lasts from a request's arrival until after its reply.
pub struct Shift<'a>(&'a Shifts);

impl Shifts {
    fn has_request(&self) -> bool {
        let ready = |device| {
            rustix::event::poll(
                &mut [PollFd::new(device, PollFlags::IN)],
                Some(&Timespec::default()),
            )
        };
        self.device.get().is_none_or(|device| ready(device) != Ok(0))
    }

    pub fn begin(self: &Arc<Self>) -> Shift<'_> {
        let is_new = MEMBER.with_borrow_mut(|member| {
            member.is_none() && member.replace(Member(self.clone())).is_none()
        });
        let mut roster = self.roster.lock();
        roster.listening -= usize::from(!is_new);
        roster.begun += 1;
        let (unattended, unwatched) = (roster.listening == 0, !roster.watching);
        drop(roster);
        // With two cores, a second listener only takes one from the programs that it serves.
        if unattended && *CORES > 2 && self.has_request() {
            self.relieve();
        } else if unwatched {
            self.call.notify_one();
        }
        Shift(self)
    }

    /// Has another thread listen, if none does. For a request that takes long.
    pub fn relieve(&self) {
        let mut roster = self.roster.lock();
        if roster.listening == 0 && roster.resting > roster.called {
            (roster.listening, roster.called) = (1, roster.called + 1);
            self.call.notify_one();
        }
    }
}

impl Drop for Shift<'_> {
    fn drop(&mut self) {
        let Shifts { roster, call, .. } = self.0;
        let mut roster = roster.lock();
        if roster.listening > 0 {
            roster.resting += 1;
            let mut seen = 0;
            while !roster.over && roster.called == 0 {
                if roster.watching || seen == roster.begun && roster.listening > 0 {
                    call.wait(&mut roster);
                    continue;
                }
                (roster.watching, seen) = (true, roster.begun);
                call.wait_for(&mut roster, PATIENCE);
                roster.watching = false;
                if roster.listening == 0 && seen == roster.begun {
                    (roster.listening, roster.called) = (1, 1);
                }
            }
            (roster.resting, roster.called) = (roster.resting - 1, roster.called.saturating_sub(1));
        } else {
            roster.listening = 1;
        }
        let start = Instant::now();
        if roster.looked.is_none_or(|looked| start > looked + LOOK_AGAIN) {
            (roster.looked, roster.crowded) = (Some(start), is_crowded());
        }
        let polls = !roster.crowded;
        drop(roster);
        while polls && !self.0.has_request() && start.elapsed() < POLL {
            // The program that would send the next request may be waiting for this processor.
            std::thread::yield_now();
        }
    }
}
