//! A line on the terminal for work that takes long.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::history::Progress;

const QUIET: Duration = Duration::from_millis(500);
const BEAT: Duration = Duration::from_millis(100);

pub struct Meter {
    next: Instant,
    shown: bool,
}

impl Meter {
    pub fn during<T>(doing: &str, work: impl FnOnce(Progress) -> T) -> T {
        let meter = Mutex::new(Self { next: Instant::now() + QUIET, shown: false });
        let is_watched = io::stderr().is_terminal();
        let result = work(&|done, total| {
            let mut meter = meter.lock();
            if is_watched && Instant::now() >= meter.next {
                *meter = Self { next: Instant::now() + BEAT, shown: true };
                let _ = write!(io::stderr(), "\r{doing}: {}%\x1b[K", done * 100 / total.max(1));
            }
        });
        if meter.lock().shown {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
        result
    }
}
