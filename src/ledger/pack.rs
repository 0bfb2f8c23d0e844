//! An append-only file of records, each found by a hash, that several processes share.
//!
//! A record is a 41-byte header and a payload. The header holds the kind, the name, the payload's
//! length, and a CRC-32 of those. So the index can always be rebuilt from the file alone.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, params};

use super::chain::open_private;
use super::index::{from_sql, open_derived, remove_derived};
use crate::types::Digest;

const HEADER: usize = 41;
const SCHEMA: &str = "
    CREATE TABLE records (name BLOB PRIMARY KEY, offset INTEGER) WITHOUT ROWID;
    CREATE TABLE indexed (one INTEGER PRIMARY KEY, end INTEGER);";

pub struct Pack {
    file: File,
    known: Mutex<Known>,
}

struct Known {
    index: Connection,
    /// Records that this process has seen and not yet indexed.
    recent: HashMap<Digest, u64>,
    end: u64,
}

struct Header {
    kind: u8,
    name: Digest,
    len: u32,
}

impl Header {
    fn encode(&self) -> Vec<u8> {
        let mut bytes = [&[self.kind][..], &self.name.0, &self.len.to_le_bytes()].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    fn decode(bytes: &[u8; HEADER]) -> Option<Self> {
        let ([kind], rest) = bytes.split_first_chunk()?;
        let (name, rest) = rest.split_first_chunk()?;
        let len = u32::from_le_bytes(*rest.first_chunk()?);
        let header = Self { kind: *kind, name: Digest(*name), len };
        (header.encode() == bytes).then_some(header)
    }
}

impl Pack {
    /// The caller holds the ledger's lock.
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = open_private(path)?;
        let index = open_derived(&path.with_extension("index"), SCHEMA)?;
        let end = index.query_row("SELECT end FROM indexed", [], |row| row.get::<_, i64>(0));
        let mut end = end.optional().map_err(from_sql)?.unwrap_or(0) as u64;
        if end > file.metadata()?.len() {
            index.execute_batch("DELETE FROM records; DELETE FROM indexed").map_err(from_sql)?;
            end = 0;
        }
        Ok(Self { file, known: Mutex::new(Known { index, recent: HashMap::new(), end }) })
    }

    pub fn discard_index(path: &Path) -> io::Result<()> {
        remove_derived(&path.with_extension("index"))
    }

    fn header(&self, offset: u64) -> io::Result<Option<Header>> {
        let mut bytes = [0; HEADER];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(Header::decode(&bytes))
    }

    /// Runs `work` as the only writer, knowing of every record.
    fn alone<T>(
        &self,
        known: &mut Known,
        work: impl FnOnce(&mut Known) -> io::Result<T>,
    ) -> io::Result<T> {
        self.file.lock()?;
        let result = self.catch_up(known).and_then(|()| work(known));
        self.file.unlock()?;
        result
    }

    fn catch_up(&self, known: &mut Known) -> io::Result<()> {
        let size = rustix::fs::fstat(&self.file)?.st_size as u64;
        while known.end + HEADER as u64 <= size {
            let Some(header) = self.header(known.end)? else {
                // Damage. Whole records may follow it.
                known.end += 1;
                continue;
            };
            let next = known.end + HEADER as u64 + u64::from(header.len);
            if next > size {
                break;
            }
            known.recent.insert(header.name, known.end);
            known.end = next;
        }
        // What is left is the start of a record whose writer died.
        if known.end < size { self.file.set_len(known.end) } else { Ok(()) }
    }

    pub fn contains(&self, name: &Digest) -> io::Result<bool> {
        Ok(self.known.lock().offset(name)?.is_some())
    }

    /// The record's kind and payload.
    pub fn get(&self, name: &Digest) -> io::Result<Option<(u8, Vec<u8>)>> {
        let mut known = self.known.lock();
        let offset = match known.offset(name)? {
            None => self.alone(&mut known, |known| known.offset(name))?,
            found => found,
        };
        drop(known);
        let Some(offset) = offset else { return Ok(None) };
        let Some(header) = self.header(offset)?.filter(|header| header.name == *name) else {
            return Ok(None);
        };
        let mut payload = vec![0; header.len as usize];
        self.file.read_exact_at(&mut payload, offset + HEADER as u64)?;
        Ok(Some((header.kind, payload)))
    }

    pub fn put(&self, kind: u8, name: Digest, payload: &[u8]) -> io::Result<()> {
        let len = u32::try_from(payload.len()).map_err(io::Error::other)?;
        let mut record = Header { kind, name, len }.encode();
        record.extend_from_slice(payload);
        self.alone(&mut self.known.lock(), |known| {
            self.file.write_all_at(&record, known.end)?;
            known.recent.insert(name, known.end);
            known.end += record.len() as u64;
            Ok(())
        })
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    /// Indexes the recent records, once they are on the disk.
    pub fn index(&self) -> io::Result<()> {
        let (records, end) = {
            let known = self.known.lock();
            (known.recent.clone(), known.end)
        };
        if records.is_empty() {
            return Ok(());
        }
        self.sync()?;
        let mut known = self.known.lock();
        let write = |index: &mut Connection| {
            let batch = index.transaction()?;
            for (name, offset) in &records {
                let mut insert = batch.prepare_cached("REPLACE INTO records VALUES (?, ?)")?;
                insert.execute(params![name.0, *offset as i64])?;
            }
            batch.execute("REPLACE INTO indexed VALUES (1, ?)", [end as i64])?;
            batch.commit()
        };
        write(&mut known.index).map_err(from_sql)?;
        known.recent.retain(|_, offset| *offset >= end);
        Ok(())
    }
}

impl Known {
    fn offset(&self, name: &Digest) -> io::Result<Option<u64>> {
        if let Some(offset) = self.recent.get(name) {
            return Ok(Some(*offset));
        }
        let query = self.index.prepare_cached("SELECT offset FROM records WHERE name = ?");
        let found = query
            .and_then(|mut query| query.query_row([name.0], |row| row.get::<_, i64>(0)).optional());
        Ok(found.map_err(from_sql)?.map(|offset| offset as u64))
    }
}
