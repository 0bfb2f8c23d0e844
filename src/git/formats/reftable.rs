//! Reftables, as git's `Documentation/technical/reftable.txt` describes them.

use flate2::{Decompress, FlushDecompress, Status};

use super::bytes::Cursor;
use super::refs::{RefName, RefValue, STASH, Stash, Table};

/// A block's type and length.
const BLOCK_HEADER: usize = 4;
/// What follows the footer's copy of the header: five positions and a checksum.
const FOOTER_REST: usize = 44;
const LONGEST_KEY: usize = 4096;

/// Parses a table's refs and its part of the stash. `None` if it is damaged.
pub fn parse(file: &[u8]) -> Option<Table> {
    let (header_len, id_len) = match file.strip_prefix(b"REFT")?.first()? {
        1 => (24, 20),
        2 => (28, if file.get(24..28)? == b"s256" { 32 } else { 20 }),
        _ => return None,
    };
    let (body, footer) = file.split_at(file.len().checked_sub(header_len + FOOTER_REST)?);
    if !footer.starts_with(body.get(..header_len)?) {
        return None;
    }
    let mut reader = Reader { body, header_len, id_len, table: Table::default() };
    reader.ref_blocks()?;
    reader.log_blocks(Cursor(footer.get(header_len + 24..)?).number(8)?)?;
    Some(reader.table)
}

struct Reader<'a> {
    body: &'a [u8],
    header_len: usize,
    id_len: usize,
    table: Table,
}

impl Reader<'_> {
    /// For a block of this type at `start`, where its records begin and how long they are with
    /// their restart points. The first block's length counts the file's header.
    fn block(&self, start: usize, kind: u8) -> Option<(usize, usize)> {
        let skipped = if start == 0 { self.header_len } else { 0 };
        let header = self.body.get(start..)?.get(skipped..)?.strip_prefix(&[kind])?;
        let before = skipped + BLOCK_HEADER;
        Some((start + before, Cursor(header).number(3)?.checked_sub(before)?))
    }

    fn ref_blocks(&mut self) -> Option<()> {
        let mut start = 0;
        while let Some((at, len)) = self.block(start, b'r') {
            each_record(self.body.get(at..at + len)?, |key, kind, value| {
                value.varint()?;
                let value = match kind {
                    0 => None,
                    // The second kind also has the id that a tag leads to.
                    1 | 2 => {
                        let ids = value.take(kind * self.id_len)?;
                        Some(RefValue::Id(hex::encode(ids.get(..self.id_len)?)))
                    }
                    3 => Some(RefValue::Symbolic { to: RefName::new(value.counted()?).ok()? }),
                    _ => return None,
                };
                self.table.refs.insert(RefName::new(key).ok()?, value);
                Some(())
            })?;
            let padding = self.body.iter().skip(at + len).take_while(|&&byte| byte == 0).count();
            start = at + len + padding;
        }
        Some(())
    }

    fn log_blocks(&mut self, mut start: usize) -> Option<()> {
        while let Some((at, len)) = self.block(start, b'g') {
            let mut block = Vec::with_capacity(len + 1);
            let mut zlib = Decompress::new(true);
            zlib.decompress_vec(self.body.get(at..)?, &mut block, FlushDecompress::Finish)
                .ok()
                .filter(|status| *status == Status::StreamEnd)?;
            each_record(&block, |key, kind, value| self.log_record(key, kind, value))?;
            start = at + zlib.total_in() as usize;
        }
        Some(())
    }

    fn log_record(&mut self, key: &[u8], kind: usize, value: &mut Cursor) -> Option<()> {
        let mut logged = None;
        if kind != 0 {
            let new_id = value.take(2 * self.id_len)?.get(self.id_len..)?;
            // The committer's name and address, the time and its zone.
            value.counted().and(value.counted()).and(value.varint()).and(value.take(2))?;
            logged = Some((new_id, value.counted()?));
        }
        if let Some([0, order @ ..]) = key.strip_prefix(STASH.as_bytes()) {
            let entry = logged.and_then(|(id, message)| Stash::new(hex::encode(id), message));
            self.table.stash.insert(!u64::from_be_bytes(order.try_into().ok()?), entry);
        }
        Some(())
    }
}

/// Calls `visit` with each record's key and kind. It must read the record's value.
fn each_record(
    block: &[u8],
    mut visit: impl FnMut(&[u8], usize, &mut Cursor) -> Option<()>,
) -> Option<()> {
    let (rest, restarts) = block.split_last_chunk()?;
    let end = rest.len().checked_sub(3 * usize::from(u16::from_be_bytes(*restarts)))?;
    let mut records = Cursor(rest.get(..end)?);
    let mut key = Vec::new();
    while !records.0.is_empty() && key.len() <= LONGEST_KEY {
        key.truncate(records.varint()?);
        let len_and_kind = records.varint()?;
        key.extend(records.take(len_and_kind >> 3)?);
        visit(&key, len_and_kind & 7, &mut records)?;
    }
    records.0.is_empty().then_some(())
}
