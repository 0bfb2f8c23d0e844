//! Opening and removing the store's SQLite databases, which can all be derived again.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use rusqlite::Connection;

use super::lock::{BlockedBy, QUIET_WAIT, report_wait};

/// Opens a derived database, starting it anew if it is damaged.
pub fn open_derived(path: &Path, schema: &str) -> io::Result<Connection> {
    let open = || -> rusqlite::Result<Connection> {
        let mut db = Connection::open(path)?;
        db.busy_handler(Some(wait_while_busy(path)))?;
        // Left in place, the log costs each short command no checkpoint.
        db.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        db.pragma_update(None, "synchronous", "NORMAL")?;
        if db.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0))? == 0 {
            db.pragma_update(None, "journal_mode", "WAL")?;
            let setup = db.transaction()?;
            setup.execute_batch(schema)?;
            setup.pragma_update(None, "user_version", 1)?;
            setup.commit()?;
        }
        Ok(db)
    };
    match open() {
        Err(error) if is_damage(&error) => {
            log::debug!("rebuilding {}: {error}", path.display());
            remove_derived(path)?;
            open()
        }
        other => other,
    }
    .map_err(from_sql)
}

/// SQLite's busy handler for the database at `path`: it waits for up to ten minutes, and says
/// once whom for.
fn wait_while_busy(path: &Path) -> impl FnMut(i32) -> bool + Send + 'static {
    const LONGEST_WAIT: Duration = Duration::from_secs(600);
    // A database with a write-ahead log has its locks on this file. Opening it would drop ours.
    let mut locked_file = path.as_os_str().to_owned();
    locked_file.push("-shm");
    let mut began = Instant::now();
    let mut is_reported = false;
    move |attempts| {
        if attempts == 0 {
            began = Instant::now();
            is_reported = false;
        }
        if !is_reported && began.elapsed() > QUIET_WAIT && log::log_enabled!(log::Level::Info) {
            report_wait("an index of the store", fs::metadata(&locked_file), BlockedBy::WriteLock);
            is_reported = true;
        }
        std::thread::sleep(Duration::from_millis(1 << attempts.clamp(0, 6)));
        began.elapsed() < LONGEST_WAIT
    }
}

fn is_damage(error: &rusqlite::Error) -> bool {
    use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};
    matches!(error.sqlite_error_code(), Some(DatabaseCorrupt | NotADatabase))
}

/// Removes a database with its write-ahead log.
pub fn remove_derived(path: &Path) -> io::Result<()> {
    for suffix in ["", "-wal", "-shm"] {
        let mut file = path.as_os_str().to_owned();
        file.push(suffix);
        match fs::remove_file(PathBuf::from(file)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// Turns SQLite's error into an I/O error, so that a full disk is still known as one.
pub fn from_sql(error: rusqlite::Error) -> io::Error {
    match error.sqlite_error_code() {
        Some(rusqlite::ErrorCode::DiskFull) => rustix::io::Errno::NOSPC.into(),
        _ => io::Error::other(format!("an index in the store failed: {error}")),
    }
}
