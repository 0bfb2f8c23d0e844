//! UTF-16 text, which Windows tools save, read as one byte a character.

use std::borrow::Cow;
use std::io;

use crate::types::Content;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteOrder {
    Little,
    Big,
}

impl ByteOrder {
    pub fn of_mark(head: &[u8]) -> Option<Self> {
        match head {
            [0xff, 0xfe, ..] => Some(Self::Little),
            [0xfe, 0xff, ..] => Some(Self::Big),
            _ => None,
        }
    }
}

/// Content as the rules read it. They look for ASCII, so other UTF-16 characters become spaces.
#[derive(Clone, Copy)]
pub struct AsciiView<'a> {
    pub content: &'a dyn Content,
    pub wide: Option<ByteOrder>,
}

impl Content for AsciiView<'_> {
    fn size(&self) -> u64 {
        self.content.size() >> u8::from(self.wide.is_some())
    }

    fn read(&self, offset: u64, len: usize) -> io::Result<Cow<'_, [u8]>> {
        let Some(order) = self.wide else { return self.content.read(offset, len) };
        let bytes = self.content.read(offset * 2, len * 2)?;
        let narrow = bytes.as_chunks().0.iter().map(|&pair| match (order, pair) {
            (ByteOrder::Little, [low @ ..0x80, 0]) | (ByteOrder::Big, [0, low @ ..0x80]) => low,
            _ => b' ',
        });
        Ok(narrow.collect())
    }
}
