//! Where the `log` macros write: to standard error, or to a bounded file while no terminal is ours.
//!
//! `KAIZA_LOG` chooses the records, in `env_logger`'s syntax. Without it, kaizafs's own records are
//! written: from Info up to standard error, and from Warn up to the file.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::panic::{self, PanicHookInfo};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use log::{Level, LevelFilter};
use parking_lot::RwLock;

use crate::types::printable;

const FILTER_VARIABLE: &str = "KAIZA_LOG";
/// The size at which a log file's content moves to the one older file.
const MAX_FILE_BYTES: u64 = 1 << 20;
/// A longer message is cut.
const MAX_MESSAGE_BYTES: usize = 16 << 10;

/// The file that records go to. With none, they go to standard error.
static LOG_FILE: RwLock<Option<Arc<LogFile>>> = RwLock::new(None);

/// Installs the logger, and a panic hook that follows it into a log file.
pub fn init() {
    let mut logger = env_logger::Builder::new();
    logger.parse_filters(&chosen_filter().unwrap_or_else(|| "kaizafs=info".into()));
    // The record is written here, in one piece, and `env_logger` is left nothing to print.
    logger.format(|_, record| write_record(record.level(), &record.args().to_string()));
    if logger.try_init().is_err() {
        return;
    }
    let standard_hook = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        let is_logged =
            log_file().is_some() && write_record(Level::Error, &describe(panic)).is_ok();
        if !is_logged {
            standard_hook(panic);
        }
    }));
}

/// Sends records and panics to the file at `path`, until the result is dropped.
///
/// If the file cannot be opened, that is reported, and records go where they went before.
pub fn log_to_file(path: &Path) -> Redirection {
    let redirection = Redirection { file: log_file(), level: log::max_level() };
    match LogFile::open(path) {
        Ok(file) => {
            *LOG_FILE.write() = Some(Arc::new(file));
            if chosen_filter().is_none() {
                log::set_max_level(LevelFilter::Warn);
            }
        }
        Err(error) => log::warn!("cannot open {}: {error}", path.display()),
    }
    redirection
}

/// Sends records, panics, standard output and standard error to the file at `path` for good.
pub fn detach_to_file(path: &Path) -> io::Result<()> {
    std::mem::forget(log_to_file(path));
    let output = match log_file() {
        Some(log) => log.file.try_clone()?,
        None => File::options().write(true).open("/dev/null")?,
    };
    rustix::stdio::dup2_stderr(&output)?;
    Ok(rustix::stdio::dup2_stdout(&output)?)
}

/// Restores the earlier destination of records when it is dropped.
#[must_use]
pub struct Redirection {
    file: Option<Arc<LogFile>>,
    level: LevelFilter,
}

impl Drop for Redirection {
    fn drop(&mut self) {
        *LOG_FILE.write() = self.file.take();
        log::set_max_level(self.level);
    }
}

fn chosen_filter() -> Option<String> {
    std::env::var(FILTER_VARIABLE).ok().filter(|filter| !filter.trim().is_empty())
}

fn log_file() -> Option<Arc<LogFile>> {
    LOG_FILE.read().clone()
}

fn write_record(level: Level, message: &str) -> io::Result<()> {
    let text = safe_text(message);
    let name = level.as_str().to_lowercase();
    let Some(file) = log_file() else {
        let line = match level {
            Level::Info => format!("kaizafs: {text}\n"),
            Level::Warn => format!("kaizafs: warning: {text}\n"),
            _ => format!("kaizafs: {name}: {text}\n"),
        };
        return io::stderr().write_all(line.as_bytes());
    };
    file.append(&format!("{:.3} [{}] {name}: {text}\n", jiff::Timestamp::now(), std::process::id()))
}

/// Makes a message safe to show. Further lines are indented, so that none can pose as a record.
fn safe_text(message: &str) -> String {
    let (start, _) = message.split_at(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    start.lines().map(|line| printable(line.trim_start())).collect::<Vec<_>>().join("\n  ")
}

fn describe(panic: &PanicHookInfo) -> String {
    let thread = std::thread::current();
    let text = format!("thread {} {panic}", thread.name().unwrap_or("without a name"));
    let backtrace = Backtrace::capture();
    match backtrace.status() {
        BacktraceStatus::Captured => format!("{text}\n{backtrace}"),
        _ => text,
    }
}

/// A file that several processes append to, and that none lets grow without bound.
struct LogFile {
    file: File,
    older: PathBuf,
    /// Keeps this process's threads apart, which share one `flock`.
    writing: parking_lot::Mutex<()>,
}

impl LogFile {
    fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
        Ok(Self { file, older: path.with_added_extension("1"), writing: Default::default() })
    }

    /// Appends a record. It never waits for another process, which may be suspended.
    fn append(&self, record: &str) -> io::Result<()> {
        let _writing = self.writing.lock();
        if self.size()? >= MAX_FILE_BYTES && self.file.try_lock().is_ok() {
            let rotated = self.rotate();
            self.file.unlock()?;
            rotated?;
        }
        if self.size()? >= 2 * MAX_FILE_BYTES {
            return Err(io::Error::other("the log is full, and another process has it locked"));
        }
        (&self.file).write_all(record.as_bytes())
    }

    /// Moves a full file's content to the older file. The file is emptied and not renamed, because
    /// other processes have it open, some as their standard error.
    fn rotate(&self) -> io::Result<()> {
        let size = self.size()?;
        if size < MAX_FILE_BYTES {
            return Ok(());
        }
        let length = size.min(2 * MAX_FILE_BYTES);
        let mut content = vec![0; length as usize];
        self.file.read_exact_at(&mut content, size - length)?;
        // Emptying comes first, so that it gives a full disk the room for the copy.
        self.file.set_len(0)?;
        let mut options = File::options();
        options.write(true).create(true).truncate(true).mode(0o600);
        options.open(&self.older)?.write_all(&content)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use super::*;

    #[test]
    fn a_message_cannot_drive_a_terminal_or_pose_as_a_record() {
        assert_eq!(safe_text("a\x1b[2J\nkaizafs: b\n"), "a\\u{1b}[2J\n  kaizafs: b");
        assert_eq!(safe_text(&"é".repeat(MAX_MESSAGE_BYTES)).len(), MAX_MESSAGE_BYTES);
    }

    #[test]
    fn several_writers_keep_the_file_bounded() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("errors.log");
        let writers = [(); 3].map(|()| LogFile::open(&path).unwrap());
        for (number, writer) in writers.iter().cycle().take(5_500).enumerate() {
            writer.append(&format!("{number:1023}\n")).unwrap();
        }
        let older = fs::read_to_string(dir.path().join("errors.log.1")).unwrap();
        let both = older + &fs::read_to_string(&path).unwrap();
        let numbers = both.lines().map(|line| line.trim().parse::<usize>().unwrap());
        assert!(numbers.eq(4_096..5_500));
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 2);

        // One that is suspended while it rotates neither blocks the others nor lifts the bound.
        writers[0].file.lock().unwrap();
        let written = (0..5_000).filter(|_| writers[1].append(&"x".repeat(1024)).is_ok());
        assert!(written.count() < 2_048);
        assert_eq!(writers[1].size().unwrap(), 2 * MAX_FILE_BYTES);
    }

    /// The logger belongs to a process, so the test runs itself again as one.
    #[test]
    fn records_and_panics_follow_the_redirection() {
        if let Some(path) = std::env::var_os("DIAGNOSTICS_TEST_FILE") {
            init();
            log::info!("before");
            log::warn!(target: "fuser", "a library's");
            let redirection = log_to_file(path.as_ref());
            log::info!("chatter");
            log::warn!("trouble");
            std::thread::spawn(|| panic!("a bug")).join().unwrap_err();
            drop(redirection);
            return log::info!("after");
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["records_and_panics_follow_the_redirection", "--nocapture"]).env_clear();
        let output = child.env("DIAGNOSTICS_TEST_FILE", file.path()).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "kaizafs: before\nkaizafs: after\n");
        let logged = fs::read_to_string(&file).unwrap();
        let [warning, panic, "  a bug"] = logged.lines().collect::<Vec<_>>()[..] else {
            panic!("{logged}")
        };
        assert!(warning.ends_with("] warn: trouble") && panic.contains("panicked at"), "{logged}");
        warning.split(' ').next().unwrap().parse::<jiff::Timestamp>().unwrap();
    }
}
