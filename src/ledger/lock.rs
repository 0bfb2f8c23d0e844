//! Waiting for file locks, and telling the person which process they are waiting for.

use std::fs::{self, File, Metadata, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

use log::{Level, log_enabled};

/// How long a wait may last before it is reported.
pub(super) const QUIET_WAIT: Duration = Duration::from_millis(300);

/// The locks that a waiter is blocked by.
#[derive(Clone, Copy)]
pub(super) enum BlockedBy {
    AnyFlock,
    ExclusiveFlock,
    /// An `fcntl` write lock, as SQLite takes them.
    WriteLock,
}

/// Takes an exclusive `flock`, waiting for as long as that takes.
///
/// A long wait is logged once, with the process that has the lock. `what` names the thing that the
/// lock guards, as in "waiting for the ledger".
pub fn lock_file(file: &File, what: &str) -> io::Result<()> {
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => wait(file, what, BlockedBy::AnyFlock, File::lock),
        tried => Ok(tried?),
    }
}

/// Takes a shared `flock`, and reports a long wait as [`lock_file`] does.
pub fn lock_file_shared(file: &File, what: &str) -> io::Result<()> {
    match file.try_lock_shared() {
        Err(TryLockError::WouldBlock) => {
            wait(file, what, BlockedBy::ExclusiveFlock, File::lock_shared)
        }
        tried => Ok(tried?),
    }
}

/// Blocks in `lock`, while a second thread watches the time. Polling would lose the lock to every
/// waiter that blocks.
fn wait(
    file: &File,
    what: &str,
    blocked_by: BlockedBy,
    lock: fn(&File) -> io::Result<()>,
) -> io::Result<()> {
    let lock = || loop {
        match lock(file) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    };
    if !log_enabled!(Level::Info) {
        return lock();
    }
    thread::scope(|scope| {
        let (waiting, ended) = mpsc::channel::<()>();
        let watch = move || {
            if ended.recv_timeout(QUIET_WAIT) == Err(RecvTimeoutError::Timeout) {
                report_wait(what, file.metadata(), blocked_by);
            }
        };
        if let Err(error) =
            thread::Builder::new().name("lock-wait".into()).spawn_scoped(scope, watch)
        {
            log::debug!("cannot time the wait for {what}: {error}");
        }
        let locked = lock();
        drop(waiting);
        locked
    })
}

/// Logs that this process waits for a lock on `file`, and who has it.
pub(super) fn report_wait(what: &str, file: io::Result<Metadata>, blocked_by: BlockedBy) {
    let owners = file.and_then(|file| {
        let table = fs::read_to_string("/proc/locks")?;
        Ok(lock_owners(&table, file.dev(), file.ino(), blocked_by))
    });
    let owners = owners.unwrap_or_else(|error| {
        log::debug!("cannot find who has locked {what}: {error}");
        Vec::new()
    });
    // Of several that share a lock, a suspended one is the reason for the wait.
    let owner = owners.into_iter().filter_map(Owner::read).max_by_key(|owner| owner.is_suspended);
    match owner {
        Some(Owner { pid, program, is_suspended: true }) => log::info!(
            "waiting for {what}, which {program} (process {pid}) has locked\n\
             That process is suspended. Resume it with `fg` in its terminal, or `kill -CONT {pid}`."
        ),
        Some(Owner { pid, program, is_suspended: false }) => {
            log::info!("waiting for {what}, which {program} (process {pid}) has locked")
        }
        None => log::info!("waiting for {what}, which another process has locked"),
    }
}

/// A process that has a lock.
struct Owner {
    pid: u32,
    program: String,
    is_suspended: bool,
}

impl Owner {
    /// Reads the process's name and state. `None` if it has ended, or cannot be seen from here.
    fn read(pid: u32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let (program, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        Some(Self { pid, program: program.into(), is_suspended: rest.starts_with(['T', 't']) })
    }
}

/// The processes that `table`, the text of `/proc/locks`, lists as having a blocking lock on a file.
fn lock_owners(table: &str, device: u64, inode: u64, blocked_by: BlockedBy) -> Vec<u32> {
    let device = format!("{:02x}:{:02x}", rustix::fs::major(device), rustix::fs::minor(device));
    let mut on_device = Vec::new();
    let mut elsewhere = Vec::new();
    for line in table.lines() {
        // A waiter's line has one field more: `->`.
        let fields: Vec<_> = line.split_whitespace().collect();
        let [_, class, _, access, pid, file, _, _] = fields[..] else { continue };
        let blocks = match blocked_by {
            BlockedBy::AnyFlock => class == "FLOCK",
            BlockedBy::ExclusiveFlock => class == "FLOCK" && access == "WRITE",
            BlockedBy::WriteLock => class == "POSIX" && access == "WRITE",
        };
        if blocks
            && let Some((listed_device, listed_inode)) = file.rsplit_once(':')
            && listed_inode.parse() == Ok(inode)
            && let Ok(pid) = pid.parse()
        {
            if listed_device == device { &mut on_device } else { &mut elsewhere }.push(pid);
        }
    }
    // On btrfs and overlayfs, `stat` gives another device than the table does.
    if on_device.is_empty() { elsewhere } else { on_device }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_locks_that_block_the_waiter_count() {
        let table = "\
            1: FLOCK  ADVISORY  WRITE 10 fe:00:7 0 EOF\n\
            1: -> FLOCK  ADVISORY  WRITE 11 fe:00:7 0 EOF\n\
            2: FLOCK  ADVISORY  READ 12 fe:00:8 0 EOF\n\
            3: FLOCK  ADVISORY  WRITE 13 00:1f:7 0 EOF\n\
            4: POSIX  ADVISORY  WRITE 14 fe:00:8 120 120\n\
            5: POSIX  ADVISORY  READ 15 fe:00:8 128 128\n";
        let disk = rustix::fs::makedev(0xfe, 0);
        assert_eq!(lock_owners(table, disk, 7, BlockedBy::AnyFlock), [10]);
        assert_eq!(lock_owners(table, disk, 8, BlockedBy::AnyFlock), [12]);
        assert_eq!(lock_owners(table, disk, 8, BlockedBy::ExclusiveFlock), [0; 0]);
        assert_eq!(lock_owners(table, disk, 8, BlockedBy::WriteLock), [14]);
        let subvolume = rustix::fs::makedev(0, 0x33);
        assert_eq!(lock_owners(table, subvolume, 8, BlockedBy::AnyFlock), [12]);
    }
}
