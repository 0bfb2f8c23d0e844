//! An entry of PUSH.

use std::fmt;
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::types::InputError;

/// A branch's name, or another ref's whole name, such as `refs/tags/v*`.
///
/// As in a refspec, one `*` stands for any text, slashes too.
#[derive(Clone, Debug, PartialEq, Eq, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct BranchPattern(String);

fn short(name: &str) -> &str {
    name.strip_prefix("refs/heads/").filter(|short| !short.starts_with("refs/")).unwrap_or(name)
}

impl BranchPattern {
    /// The entry that allows one ref and no other.
    pub fn exactly(name: &str) -> Result<Self, InputError> {
        if name.contains('*') {
            return Err(InputError::new(format!("`{name}` is not a branch's name")));
        }
        name.parse()
    }

    /// Whether it allows a push to a ref. Only an entry that starts with `refs/` allows other refs
    /// than branches.
    pub fn matches(&self, name: &str) -> bool {
        let name = short(name);
        if name.starts_with("refs/") != self.0.starts_with("refs/") {
            return false;
        }
        match self.0.split_once('*') {
            Some((start, end)) => name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
            None => self.0 == name,
        }
    }
}

impl FromStr for BranchPattern {
    type Err = InputError;

    fn from_str(text: &str) -> Result<Self, InputError> {
        let name = short(text.trim()).replace("**", "*");
        let is_forbidden = |c: char| c.is_control() || " ~^:?[\\".contains(c);
        if name.split('/').any(str::is_empty)
            || name.contains(is_forbidden)
            || name.matches('*').count() > 1
        {
            return Err(InputError::new(format!("`{text}` is not a branch's name"))
                .hint("Write fix/login, 'fix/*' or 'refs/tags/v*'. An entry may have one `*`."));
        }
        Ok(Self(name))
    }
}

impl fmt::Display for BranchPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
