//! The names of sessions, devices and worktrees.
//!
//! Any text is taken as one, since a line of the ledger must still read, so that `verify` can say
//! what is wrong with it.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! name_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(String);

        impl $name {
            pub fn new(text: impl Into<String>) -> Self {
                Self(text.into())
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<[u8]> for $name {
            fn as_ref(&self) -> &[u8] {
                self.0.as_bytes()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

name_type! {
    /// The id of one mount, run or command: twelve random hex digits.
    SessionId
}

name_type! {
    /// The id of a device: the first twelve hex digits of its key's hash.
    DeviceId
}

name_type! {
    /// Git's name for a linked worktree. The main worktree has none.
    WorktreeName
}
