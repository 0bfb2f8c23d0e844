//! The two kinds of name that a sandbox may hand to git outside. Neither can pass for an option, a
//! revision's expression or a second line.

use std::fmt;
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::types::InputError;

/// An object's whole id, by SHA-1 or SHA-256.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr,
)]
pub struct ObjectId(String);

impl ObjectId {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Git's name for the hash that made it.
    pub fn format(&self) -> &'static str {
        if self.0.len() == 64 { "sha256" } else { "sha1" }
    }

    /// The ids that start the lines of git's output.
    pub(super) fn in_lines<T: FromIterator<Self>>(text: &str) -> T {
        text.lines().filter_map(|line| line.split(' ').next()?.parse().ok()).collect()
    }
}

impl FromStr for ObjectId {
    type Err = InputError;

    fn from_str(text: &str) -> Result<Self, InputError> {
        let is_hex = text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        if !is_hex || ![40, 64].contains(&text.len()) {
            return Err(InputError::new(format!("`{text}` is not the id of an object")));
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A ref's whole name, such as `refs/heads/main`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct RefName(String);

impl RefName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// A branch's short name, or another ref's whole name.
    pub fn short(&self) -> &str {
        let branch = self.0.strip_prefix("refs/heads/");
        branch.filter(|branch| !branch.starts_with("refs/")).unwrap_or(&self.0)
    }
}

impl FromStr for RefName {
    type Err = InputError;

    fn from_str(text: &str) -> Result<Self, InputError> {
        let is_special = |c: char| c.is_control() || " ~^:?*[\\".contains(c);
        let is_odd = |part: &str| part.is_empty() || part.starts_with('.');
        if !text.starts_with("refs/") || text.contains(is_special) || text.split('/').any(is_odd) {
            return Err(InputError::new(format!("`{text}` is not the whole name of a ref")));
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for RefName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// One item a line, as git reads them from its input.
pub(super) fn lines(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    items.into_iter().map(|item| format!("{item}\n")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_but_a_name_passes() {
        for bad in ["", "--upload-pack=x", "HEAD", "abc123", &format!("{}\n", "a".repeat(39))] {
            assert!(bad.parse::<ObjectId>().is_err(), "{bad}");
        }
        for bad in ["main", "-refs/x", "refs/heads/*", "refs/a:refs/b", "refs/a\nb", "refs/../x"] {
            assert!(bad.parse::<RefName>().is_err(), "{bad}");
        }
        assert_eq!("refs/heads/fix/é".parse::<RefName>().unwrap().short(), "fix/é");
    }
}
