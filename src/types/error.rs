//! The three ways in which an operation ends badly, each with its own exit status.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

use super::Refusal;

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

/// A fault in a plan, a policy, a payload or an argument.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub struct InputError {
    pub file: Option<String>,
    /// Counted from 1.
    pub line: Option<usize>,
    pub cause: String,
    /// What to do about it.
    pub hint: Option<String>,
}

impl InputError {
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), ..Self::default() }
    }

    pub fn at_line(self, line: usize) -> Self {
        Self { line: Some(line), ..self }
    }

    pub fn in_file(self, file: impl fmt::Display) -> Self {
        Self { file: Some(file.to_string()), ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

impl fmt::Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{}:{line}: ", super::printable(file))?,
            (Some(file), None) => write!(f, "{}: ", super::printable(file))?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        f.write_str(&super::printable(&self.cause))?;
        match &self.hint {
            Some(hint) => write!(f, "\n  {}", super::printable(hint)),
            None => Ok(()),
        }
    }
}
