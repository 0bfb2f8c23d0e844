//! A file's bytes, wherever they are, so that large files need not fit in memory.

use std::borrow::Cow;
use std::io::{self, Read};

/// Bytes that can be read at any offset.
pub trait Content {
    fn size(&self) -> u64;

    /// The `len` bytes at `offset`, or fewer where the content ends. Content in memory lends them.
    fn read(&self, offset: u64, len: usize) -> io::Result<Cow<'_, [u8]>>;
}

impl Content for &[u8] {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read(&self, offset: u64, len: usize) -> io::Result<Cow<'_, [u8]>> {
        Ok(Cow::Borrowed(window(self, offset, len)))
    }
}

impl Content for Vec<u8> {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read(&self, offset: u64, len: usize) -> io::Result<Cow<'_, [u8]>> {
        Ok(Cow::Borrowed(window(self, offset, len)))
    }
}

fn window(bytes: &[u8], offset: u64, len: usize) -> &[u8] {
    let rest = usize::try_from(offset).ok().and_then(|start| bytes.get(start..));
    let rest = rest.unwrap_or_default();
    rest.get(..len).unwrap_or(rest)
}

impl dyn Content + '_ {
    /// Visits the content in order, a bounded block at a time, with each block's offset.
    pub fn blocks(&self, mut visit: impl FnMut(u64, &[u8]) -> io::Result<()>) -> io::Result<()> {
        const BLOCK: usize = 1 << 20;
        let mut offset = 0;
        while offset < self.size() {
            let block = self.read(offset, BLOCK)?;
            if block.is_empty() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            visit(offset, &block)?;
            offset += block.len() as u64;
        }
        Ok(())
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader { content: self, offset: 0 }
    }
}

/// Reads a [`Content`] from its start.
pub struct Reader<'a> {
    content: &'a dyn Content,
    offset: u64,
}

impl Read for Reader<'_> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let block = self.content.read(self.offset, buf.len())?;
        let count = Read::read(&mut block.as_ref(), buf)?;
        self.offset += count as u64;
        Ok(count)
    }
}
