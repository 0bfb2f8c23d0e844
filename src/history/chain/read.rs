//! Reads a whole chain on every core. Each thread takes a block of lines, and hashes them, parses
//! them and checks their seals' signatures. Then it waits for its turn to hand them on, in order.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use parking_lot::{Condvar, Mutex};

use crate::history::Progress;
use crate::ledger::{Entry, Seal, Tool};
use crate::sign::Namespace;
use crate::types::Digest;

const BLOCK: u64 = 256 << 10;

/// One line of a chain.
pub struct Parsed<'a> {
    pub text: &'a [u8],
    pub hash: Digest,
    pub entry: serde_json::Result<Entry>,
    /// What the line says, if it is a seal with a good signature.
    seal: Option<Seal>,
}

impl<'a> Parsed<'a> {
    pub fn of(text: &'a [u8]) -> Self {
        let entry = match std::str::from_utf8(text) {
            // UTF-8 is checked once for the line, which is faster than once for each string.
            Ok(text) => serde_json::from_str::<Entry>(text),
            Err(_) => serde_json::from_slice(text),
        };
        let seal = entry.as_ref().ok().filter(|entry| entry.tool == Tool::Seal).and_then(|entry| {
            let text = entry.statement.as_ref()?;
            let signature = entry.signature.as_ref()?;
            let signed = entry.signer.as_ref()?.verify(Namespace::Seal, text.as_bytes(), signature);
            serde_json::from_str(text).ok().filter(|_| signed)
        });
        Self { text, hash: Digest::of(text), entry, seal }
    }

    /// Whether an admitted device signed it as the seal of the line that it names as `prev`.
    pub fn is_seal_in(&self, state: &crate::state::State) -> bool {
        let (Ok(entry @ Entry { signer: Some(device), .. }), Some(trust)) =
            (&self.entry, state.trust)
        else {
            return false;
        };
        let workspace = trust.workspace;
        let seq = entry.seq.saturating_sub(1);
        let expected = Seal { workspace, device: device.device_id(), seq, head: entry.prev };
        state.term.is_device(device)
            && entry.device == expected.device
            && self.seal == Some(expected)
    }
}

/// Visits the whole lines before `end`, in order.
pub fn walk(
    chain: &Path,
    end: u64,
    progress: Progress,
    visit: impl FnMut(&Parsed) + Send,
) -> io::Result<()> {
    walk_through(File::open(chain)?.take(end), progress, visit)
}

/// Like [`walk`], for a part of an open file.
pub fn walk_through(
    lines: io::Take<File>,
    progress: Progress,
    visit: impl FnMut(&Parsed) + Send,
) -> io::Result<()> {
    let end = lines.limit();
    let source = Mutex::new((BufReader::new(lines), 0));
    let turn = Mutex::new((0, visit));
    let next = Condvar::new();
    let read = || -> io::Result<()> {
        let mut block = Vec::new();
        loop {
            block.clear();
            let start = {
                let (reader, offset) = &mut *source.lock();
                reader.by_ref().take(BLOCK).read_to_end(&mut block)?;
                reader.read_until(b'\n', &mut block)?;
                std::mem::replace(offset, *offset + block.len() as u64)
            };
            if block.is_empty() {
                return Ok(());
            }
            let mut from = 0;
            let lines: Vec<_> = memchr::memchr_iter(b'\n', &block)
                .filter_map(|at| block.get(std::mem::replace(&mut from, at + 1)..at))
                .map(Parsed::of)
                .collect();
            let mut turn = turn.lock();
            next.wait_while(&mut turn, |(offset, _)| *offset != start);
            let (done, visit) = &mut *turn;
            lines.iter().for_each(visit);
            *done += block.len() as u64;
            progress(*done, end);
            next.notify_all();
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from).min(8);
    std::thread::scope(|scope| {
        let others: Vec<_> = (1..cores).map(|_| scope.spawn(read)).collect();
        let joined = others.into_iter().map(|other| other.join());
        let failed = |_| Err(io::Error::other("a reader of the ledger failed"));
        std::iter::once(read()).chain(joined.map(|result| result.unwrap_or_else(failed))).collect()
    })
}
