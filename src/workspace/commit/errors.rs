//! The ways in which a landing fails, and what each means for the save.

use std::io;

use rustix::io::Errno;

use crate::types::{Code, Error, Refusal, RelPath};

/// The error for a state that moved on between the gates and the lock. The operation starts again.
pub fn outdated() -> Error {
    Errno::RESTART.into()
}

pub fn is_outdated(error: &Error) -> bool {
    error.errno() == Some(Errno::RESTART)
}

/// The refusal of a save whose real file has changed meanwhile.
pub fn conflict(path: &RelPath) -> Refusal {
    Refusal::new(
        Code::WriteConflict,
        "The real file changed while this save was open. It stays, and the save is kept in the store.",
        "Read the file again and repeat the change. `kaizafs review` shows what was kept.",
    )
    .at(path)
}

pub fn is_conflict(error: &Error) -> bool {
    matches!(error, Error::Refused(refusal) if refusal.code == Code::WriteConflict)
}

/// The refusal that an error amounts to, for a save that cannot wait for another try.
pub fn refusal_of(path: &RelPath, error: Error) -> Refusal {
    let errno = error.errno();
    let (code, hint) = match &error {
        Error::Refused(refusal) if refusal.path.is_some() => return (**refusal).clone(),
        Error::Refused(refusal) => return refusal.clone().at(path),
        Error::Io(cause) if is_path_taken_or_gone(cause) => return conflict(path),
        _ if matches!(errno, Some(Errno::NOSPC | Errno::DQUOT)) => (
            Code::LimitExceeded,
            "The file is unchanged. Make room for the workspace and its store, and save again.",
        ),
        _ => (Code::IoError, "The file is unchanged. Mend the cause, and save again."),
    };
    let refusal = Refusal::new(code, format!("The change cannot be stored: {error}."), hint);
    Refusal { errno: Some(errno.unwrap_or(Errno::IO).raw_os_error()), ..refusal.at(path) }
}

/// Makes a refusal of an error that every later try would meet too, so that the save is kept and
/// reported instead of waiting for ever. Other errors are returned as they are.
pub fn refusal_if_lasting(path: &RelPath, error: Error) -> Error {
    let lasting = [Errno::ACCESS, Errno::PERM, Errno::INVAL, Errno::FBIG, Errno::NAMETOOLONG];
    let is_lasting = error.errno().is_some_and(|errno| lasting.contains(&errno))
        || matches!(&error, Error::Io(cause) if is_path_taken_or_gone(cause));
    if is_lasting { refusal_of(path, error).into() } else { error }
}

fn is_path_taken_or_gone(error: &io::Error) -> bool {
    let errnos =
        [Errno::NOENT, Errno::NOTDIR, Errno::LOOP, Errno::EXIST, Errno::ISDIR, Errno::NOTEMPTY];
    Errno::from_io_error(error).is_some_and(|errno| errnos.contains(&errno))
}
