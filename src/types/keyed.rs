//! Hashes that need not be plain SHA-256.
//!
//! A plain [`Digest`] lets anyone test a guess at the content, so the ledger, which is published,
//! names private content by a [`KeyedDigest`]. Both are written as 64 hex digits, and nothing in
//! the digits says which one they are. A field that can have either is an [`AnyDigest`].

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Digest;

/// An HMAC of a plain digest, under a key that only this device has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct KeyedDigest(Digest);

impl KeyedDigest {
    /// Wraps what the hash key has signed. Use `Secret::keyed` to make one.
    pub(crate) fn from_hmac(hmac: Digest) -> Self {
        Self(hmac)
    }

    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0.0
    }
}

impl fmt::Display for KeyedDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A digest that may be plain or keyed. Only the store can turn it back into a plain one.
///
/// Two that differ can still stand for the same content, which `Versions::same` tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct AnyDigest(Digest);

impl AnyDigest {
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(Digest(bytes))
    }

    pub fn to_bytes(self) -> [u8; 32] {
        self.0.0
    }

    /// Whether it is this very digest, and so is not keyed.
    pub fn is_plain(self, digest: Digest) -> bool {
        self.0 == digest
    }

    pub fn short(&self) -> String {
        self.0.short()
    }
}

impl From<Digest> for AnyDigest {
    fn from(plain: Digest) -> Self {
        Self(plain)
    }
}

impl From<KeyedDigest> for AnyDigest {
    fn from(keyed: KeyedDigest) -> Self {
        Self(keyed.0)
    }
}

impl fmt::Display for AnyDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
