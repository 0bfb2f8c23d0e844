//! What a scan finds, before it is known to be new.

use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use super::builtin::Builtin;

/// One match of one rule.
#[derive(Clone, Debug)]
pub struct Hit {
    /// The rule's place in the compiled policy.
    pub rule: usize,
    /// Somewhere on the hit's line.
    pub offset: u64,
    /// Hits of one rule with one key are the same thing, wherever in the file they are.
    pub key: u64,
    /// Tells hits with one key apart, so that the line reported is the one that was added.
    pub context: u64,
    /// The enclosing function, for hits whose text alone does not identify them.
    pub owner: Option<Arc<[u8]>>,
    /// What kind of secret this is.
    pub name: Option<Arc<str>>,
    /// Whether it lies in a part of the file that is a test.
    pub in_test: bool,
}

impl Hit {
    pub fn new(rule: usize, offset: u64, key: u64) -> Self {
        Self { rule, offset, key, context: key, owner: None, name: None, in_test: false }
    }

    pub fn of(rule: Builtin, offset: u64, key: u64) -> Self {
        Self::new(rule as usize, offset, key)
    }

    pub fn owned_by(self, owner: Option<Arc<[u8]>>) -> Self {
        let context = self.context ^ owner.as_deref().map_or(0, fingerprint);
        Self { context, owner, ..self }
    }
}

/// A hash of `text` that ignores what formatters change: white space, and which quote is used.
pub fn fingerprint(text: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    text.iter()
        .filter(|byte| !byte.is_ascii_whitespace() && !matches!(byte, b'"' | b'\''))
        .for_each(|&byte| hasher.write_u8(byte));
    hasher.finish()
}
