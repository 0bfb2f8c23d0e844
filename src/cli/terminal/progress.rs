//! A line on the terminal for work that takes long.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::history::Progress;

/// Work that ends sooner than this shows no progress.
const DELAY: Duration = Duration::from_millis(500);
const INTERVAL: Duration = Duration::from_millis(100);

pub struct Meter {
    next: Instant,
    shown: bool,
}

impl Meter {
    /// Does `work`, and shows its progress as `doing: 42%` if standard error is a terminal.
    pub fn during<T>(doing: &str, work: impl FnOnce(Progress) -> T) -> T {
        let meter = Mutex::new(Self { next: Instant::now() + DELAY, shown: false });
        let is_watched = io::stderr().is_terminal();
        let result = work(&|done, total| {
            let mut meter = meter.lock();
            if is_watched && Instant::now() >= meter.next {
                *meter = Self { next: Instant::now() + INTERVAL, shown: true };
                let _ = write!(io::stderr(), "\r{doing}: {}%\x1b[K", done * 100 / total.max(1));
            }
        });
        if meter.lock().shown {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
        result
    }
}
