//! The start of an id, which stands for the whole wherever a person names one.

use std::fmt;

use super::{Digest, InputError};

/// From 6 to 64 lowercase hex digits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IdPrefix(String);

impl IdPrefix {
    /// Reads an id or its start as people type, paste or save it: in either case, with white space
    /// or a byte order mark around it, or as the name of a plan's file.
    pub fn parse(text: &str) -> Option<Self> {
        let id = text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\0'));
        let id = id.to_ascii_lowercase();
        let id = id.strip_suffix(".md").unwrap_or(&id);
        let valid = (6..=64).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        valid.then(|| Self(id.to_owned()))
    }

    /// As [`Self::parse`], with the error for a text that should have named a plan.
    pub fn of_plan(text: &str) -> Result<Self, InputError> {
        Self::parse(text).ok_or_else(|| {
            let shown: String = text.trim().chars().take(70).collect();
            InputError::new(format!("`{shown}` is not a plan id"))
                .hint("An id is 6 to 64 hex digits; `kaizafs plan list` shows them.")
        })
    }

    /// Whether `id`, as it is written out, starts with these digits.
    pub fn matches(&self, id: impl fmt::Display) -> bool {
        id.to_string().starts_with(&self.0)
    }

    /// The lowest digest that matches, from which to search a sorted map.
    pub fn lowest(&self) -> Digest {
        format!("{:0<64}", self.0).parse().unwrap_or_default()
    }
}

impl fmt::Display for IdPrefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_ids_as_people_write_them() {
        let prefix = IdPrefix::parse("\u{feff} 3FA9C1d.md\r\n").unwrap();
        assert!(prefix.matches("3fa9c1d2") && prefix.matches(prefix.lowest()));
        assert!(!prefix.matches("3fa9c1") && !prefix.matches("03fa9c1d"));
        for text in ["3fa9c", "3fa9cg", "3fa 9c1", &"a".repeat(65)] {
            assert_eq!(IdPrefix::parse(text), None, "{text}");
        }
    }
}
