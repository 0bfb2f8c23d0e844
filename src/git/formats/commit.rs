//! Commits that are stored as loose objects.

use std::io::Read;

use flate2::read::ZlibDecoder;
use serde::{Deserialize, Serialize};

/// How much of a commit is read.
pub const READ_BYTES: u64 = 16 << 10;
const SUBJECT_CHARS: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    pub id: String,
    pub parents: Vec<String>,
    pub subject: String,
}

impl Commit {
    /// Parses the start of a loose object's file. `None` if it is not a commit.
    pub fn parse(id: &str, file: &[u8]) -> Option<Self> {
        let mut object = Vec::new();
        if let Err(error) = ZlibDecoder::new(file).take(READ_BYTES).read_to_end(&mut object) {
            log::debug!("object {id} is read only in part: {error}");
        }
        let text = String::from_utf8_lossy(object.strip_prefix(b"commit ")?);
        let (headers, message) = text.split_once("\n\n").unwrap_or((&text, ""));
        let parents = headers.lines().filter_map(|line| line.strip_prefix("parent "));
        let subject = message.lines().next().unwrap_or_default();
        Some(Self {
            id: id.to_owned(),
            parents: parents.filter_map(|id| super::refs::object_id(id.as_bytes())).collect(),
            subject: subject.chars().take(SUBJECT_CHARS).collect(),
        })
    }
}
