//! What a process must not forget if it is killed: accepted drafts, and files that it has staged.
//!
//! Each piece of work has a slot, a file that is reused once the work is done. A slot starts with
//! its generation, 8 bytes that are zero while it is idle. Each record after that has a length, a
//! CRC-32, a tag and a payload. The CRC covers the generation, so that neither a torn record nor
//! one left from earlier work is believed.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Workspace;
use super::land::Look;
use crate::gate::Permit;
use crate::ledger::{Actor, Version, open_private};
use crate::types::RelPath;

pub(super) const PREFIX: &str = "journal-";
const BUFFERED: usize = 1 << 20;

pub(super) enum Record {
    /// The draft was cut to this length.
    Cut(u64),
    Bytes(u64, Vec<u8>),
    Note(Note),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Note {
    /// `close` accepted the draft that the earlier records make of `before`.
    Accepted(Box<Accepted>),
    /// This file may be in the tree, and must not stay.
    Staged { path: RelPath, primary: bool },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Accepted {
    pub permit: Permit,
    /// It is a new, empty file that is still open. It lands from here only after a crash.
    pub is_unwritten: bool,
    pub before: Option<Version>,
    pub size: u64,
    pub look: Look,
    pub actor: Actor,
}

#[derive(Default)]
pub(super) struct Journal {
    idle: Arc<Mutex<Vec<File>>>,
    count: AtomicU64,
}

impl Journal {
    pub fn next_number(&self) -> u64 {
        self.count.fetch_add(1, Ordering::Relaxed) + 1
    }
}

/// Dropping a slot forgets what it holds.
pub(super) struct Slot {
    file: Option<File>,
    idle: Arc<Mutex<Vec<File>>>,
    generation: u64,
    /// How much of the file is good.
    end: u64,
    buffer: Vec<u8>,
}

impl Workspace {
    pub(super) fn slot(&self) -> io::Result<Slot> {
        let (idle, generation) = (self.journal.idle.clone(), self.journal.next_number());
        let reused = idle.lock().pop();
        let file = match reused {
            Some(file) => file,
            None => open_private(&self.scratch()?.join(format!("{PREFIX}{generation}")))?,
        };
        let buffer = generation.to_le_bytes().to_vec();
        Ok(Slot { file: Some(file), idle, generation, end: 0, buffer })
    }
}

fn checksum(generation: u64, parts: &[&[u8]]) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    crc.update(&generation.to_le_bytes());
    parts.iter().for_each(|part| crc.update(part));
    crc.finalize()
}

impl Slot {
    fn push(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        self.buffer.extend((len as u32).to_le_bytes());
        self.buffer.extend(checksum(self.generation, parts).to_le_bytes());
        parts.iter().for_each(|part| self.buffer.extend_from_slice(part));
        if self.buffer.len() >= BUFFERED { self.write() } else { Ok(()) }
    }

    fn write(&mut self) -> io::Result<()> {
        if let Some(file) = &self.file {
            file.write_all_at(&self.buffer, self.end)?;
        }
        self.end += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }

    pub fn cut(&mut self, size: u64) -> io::Result<()> {
        self.push(&[b"C", &size.to_le_bytes()])
    }

    pub fn bytes(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.push(&[b"B", &offset.to_le_bytes(), bytes])
    }

    /// Returns once the note and all before it would outlive this process.
    pub fn note(&mut self, note: &Note) -> io::Result<()> {
        self.push(&[b"N", &serde_json::to_vec(note)?])?;
        self.write()
    }

    pub fn path(&self) -> Option<std::path::PathBuf> {
        self.file.as_ref().map(|file| crate::tree::Inode(file).path())
    }

    /// Leaves what the slot holds for the next process to replay.
    pub fn abandon(mut self) {
        self.file = None;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let Some(file) = self.file.take() else { return };
        let cleared = match self.end {
            0 => Ok(()),
            end if end < BUFFERED as u64 => {
                file.write_all_at(&[0; 8], 0).or_else(|_| file.set_len(0))
            }
            _ => file.set_len(0),
        };
        if cleared.is_ok() {
            self.idle.lock().push(file);
        }
    }
}

/// The good records of a slot that another process left. A read error is not their end: taking it
/// for that would lose a save.
pub(super) fn records(path: &Path) -> io::Result<impl Iterator<Item = io::Result<Record>> + use<>> {
    let mut reader = BufReader::new(File::open(path)?);
    let generation = next_bytes(&mut reader, 8)?.try_into().map_or(0, u64::from_le_bytes);
    Ok(std::iter::from_fn(move || next_record(&mut reader, generation).transpose()))
}

/// Fewer where the file ends.
fn next_bytes(reader: &mut impl Read, len: u32) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(len.into()).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn next_record(reader: &mut impl Read, generation: u64) -> io::Result<Option<Record>> {
    let Ok([a, b, c, d, crc @ ..]) = <[u8; 8]>::try_from(next_bytes(reader, 8)?) else {
        return Ok(None);
    };
    let payload = next_bytes(reader, u32::from_le_bytes([a, b, c, d]))?;
    let is_good = generation != 0 && checksum(generation, &[&payload]) == u32::from_le_bytes(crc);
    Ok(is_good.then(|| decode(&payload)).flatten())
}

fn decode(payload: &[u8]) -> Option<Record> {
    let (tag, rest) = payload.split_first()?;
    if *tag == b'N' {
        return serde_json::from_slice(rest).ok().map(Record::Note);
    }
    let (number, bytes) = rest.split_first_chunk()?;
    let number = u64::from_le_bytes(*number);
    Some(if *tag == b'C' { Record::Cut(number) } else { Record::Bytes(number, bytes.to_vec()) })
}
