//! The three ways in which an operation ends badly, each with its own exit status.

use std::{fmt, io};

use super::{InputError, Refusal};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// kaizafs worked, and said no.
    #[error("{0}")]
    Refused(Box<Refusal>),
    /// What the user gave cannot be used.
    #[error("{0}")]
    Input(#[from] InputError),
    /// The system's own answer, which a program in a mount gets unchanged.
    #[error("{0}")]
    Io(#[from] io::Error),
    /// kaizafs could not do its work.
    #[error("{0}")]
    Failed(String),
}

impl Error {
    pub fn input(cause: impl Into<String>) -> Self {
        Self::Input(InputError::new(cause))
    }

    /// The system's error number, if that is what this is.
    pub fn errno(&self) -> Option<rustix::io::Errno> {
        let Self::Io(error) = self else { return None };
        rustix::io::Errno::from_io_error(error)
    }

    /// Whether it says that a path leads to nothing.
    pub fn is_absent(&self) -> bool {
        use rustix::io::Errno;
        matches!(self.errno(), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(Box::new(refusal))
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::Io(errno.into())
    }
}

/// Says what kaizafs was doing when something below it failed.
pub trait Context<T> {
    fn context(self, doing: impl fmt::Display) -> Result<T>;
}

impl<T, E: std::error::Error> Context<T> for Result<T, E> {
    fn context(self, doing: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| Error::Failed(format!("{doing}: {cause}")))
    }
}
