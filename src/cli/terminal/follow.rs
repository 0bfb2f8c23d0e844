//! Waiting, for the commands that stay and report what is new.

use std::io;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;

use crate::types::Result;
use crate::workspace::Workspace;

const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// Returns once the ledger has grown past `end`, or after `limit`. It fails as a write would if
/// the reader of standard output has gone, so that `| head` need not wait for the next entry.
pub fn until_news(workspace: &Workspace, end: u64, limit: Duration) -> Result<()> {
    let start = Instant::now();
    let stdout = io::stdout();
    loop {
        match rustix::event::poll(
            &mut [PollFd::new(&stdout, PollFlags::empty())],
            Some(&POLL_INTERVAL),
        ) {
            Ok(0) | Err(Errno::INTR) => {}
            Ok(_) => return Err(Errno::PIPE.into()),
            Err(errno) => return Err(errno.into()),
        }
        if workspace.ledger.end()? != end || start.elapsed() >= limit {
            return Ok(());
        }
    }
}
