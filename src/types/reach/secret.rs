//! An entry of SECRETS.

use std::fmt;
use std::path::{Component, Path};
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::types::{InputError, Pattern, RelPath, Scope};

#[derive(Clone, Debug, PartialEq, Eq, Hash, SerializeDisplay, DeserializeFromStr)]
pub enum SecretName {
    /// An environment variable's name, without its `$`.
    Variable(String),
    /// A path or a glob from the workspace's root, or one path that starts with `~/` or `/`.
    Path(String),
}

fn is_outside(path: &str) -> bool {
    path.starts_with("~/") || path.starts_with('/')
}

impl SecretName {
    /// The entry that allows one secret, whose path may have a glob's characters in it.
    pub fn exactly(name: &str) -> Result<Self, InputError> {
        if name.starts_with('$') || is_outside(name) {
            return name.parse();
        }
        Scope::entry_for(&RelPath::new(name)?).parse()
    }

    /// The path, if it is outside the workspace.
    pub fn outside(&self) -> Option<&str> {
        match self {
            Self::Path(path) if is_outside(path) => Some(path),
            _ => None,
        }
    }

    /// Whether it allows a secret, named as in a target. A directory brings all that is in it.
    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::Variable(variable) => name.strip_prefix('$') == Some(variable),
            Self::Path(path) if is_outside(path) => Path::new(name).starts_with(path),
            Self::Path(_) if is_outside(name) || name.starts_with('$') => false,
            Self::Path(glob) => match (Pattern::narrow(glob), RelPath::new(name)) {
                (Ok(pattern), Ok(path)) => pattern.covers(&path),
                _ => false,
            },
        }
    }
}

impl FromStr for SecretName {
    type Err = InputError;

    fn from_str(text: &str) -> Result<Self, InputError> {
        let text = text.trim();
        let bad = |why: &str| {
            InputError::new(format!("`{text}` does not name a secret: {why}"))
                .hint("Write .env, '$STRIPE_KEY' or '~/.aws'.")
        };
        if let Some(name) = text.strip_prefix('$') {
            let name = name.strip_prefix('{').and_then(|it| it.strip_suffix('}')).unwrap_or(name);
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                return Err(bad("a variable's name has letters, digits and underscores"));
            }
            return Ok(Self::Variable(name.into()));
        }
        if text.starts_with('!') {
            return Err(bad("there are no exclusions here"));
        }
        if !is_outside(text) {
            Pattern::narrow(text)?;
        } else if Path::new(text).components().any(|part| part == Component::ParentDir) {
            return Err(bad("it has `..` in it"));
        }
        Ok(Self::Path(text.into()))
    }
}

impl fmt::Display for SecretName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Variable(name) => write!(f, "${name}"),
            Self::Path(path) => f.write_str(path),
        }
    }
}
