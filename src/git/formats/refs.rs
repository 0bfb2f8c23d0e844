//! Refs and the stash, and the text files that hold them.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::types::RelPath;

pub const STASH: &str = "refs/stash";
/// How many symbolic refs git follows.
const MOST_HOPS: usize = 5;
const MESSAGE_CHARS: usize = 500;

/// A ref's full name, such as `refs/heads/main` or `HEAD`.
pub type RefName = RelPath;

/// What a ref points at.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum RefValue {
    Id(String),
    Symbolic { to: RefName },
}

impl RefValue {
    /// Parses a loose ref's file. `None` if git would call the ref broken.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = text.split(|&byte| byte == 0).next()?;
        match text.strip_prefix(b"ref:") {
            Some(name) => RefName::new(name.trim_ascii()).ok().map(|to| Self::Symbolic { to }),
            None => object_id(text.split(u8::is_ascii_whitespace).next()?).map(Self::Id),
        }
    }

    /// The object that a value leads to, through the symbolic refs that `lookup` reads.
    pub fn resolve<E>(
        mut value: Option<Self>,
        lookup: impl Fn(&RefName) -> Result<Option<Self>, E>,
    ) -> Result<Option<String>, E> {
        for _ in 0..MOST_HOPS {
            let Some(Self::Symbolic { to }) = &value else { break };
            value = lookup(to)?;
        }
        Ok(value.and_then(|value| value.id().map(String::from)))
    }

    pub fn id(&self) -> Option<&str> {
        if let Self::Id(id) = self { Some(id) } else { None }
    }
}

impl fmt::Display for RefValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => f.write_str(short_id(id)),
            Self::Symbolic { to } => short_name(to).fmt(f),
        }
    }
}

/// The start of an object's id, as git shows it.
pub fn short_id(id: &str) -> &str {
    id.get(..7).filter(|it| it.bytes().all(|byte| byte.is_ascii_hexdigit())).unwrap_or("?")
}

/// A ref's name as people write it.
pub fn short_name(name: &RefName) -> RefName {
    let kinds = ["refs/heads", "refs/tags", "refs/remotes"];
    kinds.iter().find_map(|kind| name.relative_to(kind)).unwrap_or_else(|| name.clone())
}

/// The id that these hex digits spell, of SHA-1 or SHA-256.
pub fn object_id(digits: &[u8]) -> Option<String> {
    let is_id = matches!(digits.len(), 40 | 64) && digits.iter().all(u8::is_ascii_hexdigit);
    is_id.then(|| String::from_utf8_lossy(digits).to_ascii_lowercase())
}

/// One entry of the stash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stash {
    pub id: String,
    pub message: String,
}

impl Stash {
    /// The entry that a line of the stash's reflog stands for. A line with a null id has none.
    pub(super) fn new(id: String, message: &[u8]) -> Option<Self> {
        let message = String::from_utf8_lossy(message.trim_ascii_end());
        let message = message.chars().take(MESSAGE_CHARS).collect();
        id.bytes().any(|digit| digit != b'0').then_some(Self { id, message })
    }

    /// Parses `logs/refs/stash`. The oldest comes first.
    pub fn parse_log(text: &[u8]) -> Vec<Self> {
        let entry = |line: &[u8]| {
            let id = object_id(line.split(|&byte| byte == b' ').nth(1)?)?;
            Self::new(id, line.splitn(2, |&byte| byte == b'\t').nth(1).unwrap_or_default())
        };
        text.split(|&byte| byte == b'\n').filter_map(entry).collect()
    }
}

/// A file of many refs: `packed-refs`, or one reftable. `None` deletes what an older table has.
#[derive(Default, PartialEq, Eq)]
pub struct Table {
    pub refs: BTreeMap<RefName, Option<RefValue>>,
    /// The stash's entries, by the order in which they were made.
    pub stash: BTreeMap<u64, Option<Stash>>,
}

impl Table {
    /// Parses `packed-refs`. `None` if it is damaged.
    pub fn parse_packed(text: &[u8]) -> Option<Self> {
        let packed = |line: &[u8]| {
            let (id, name) =
                line.split_at_checked(line.iter().position(u8::is_ascii_whitespace)?)?;
            Some((RefName::new(name.get(1..)?).ok()?, Some(RefValue::Id(object_id(id)?))))
        };
        let lines = text.split(|&byte| byte == b'\n');
        let refs = lines.filter(|line| !matches!(line, [] | [b'#' | b'^', ..])).map(packed);
        Some(Self { refs: refs.collect::<Option<_>>()?, ..Self::default() })
    }
}
