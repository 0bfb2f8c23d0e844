//! The work that is done on every byte of source, and so must be cheap.

use crate::inspect::text::part;

const SLOTS: usize = 2048;

/// A test that nearly every line fails, so that no rule has to read it: whether it holds one of up
/// to 64 words of three bytes or more. On a text as short as one line, an automaton takes
/// several times as long as this table of the words' first three bytes.
pub struct Words {
    words: Vec<&'static str>,
    /// For each hash, a bit for each word that has it.
    slots: Vec<u64>,
}

impl Words {
    /// The words are separated by `|`.
    pub fn new(list: &'static str) -> Self {
        let words: Vec<&str> = list.split('|').collect();
        debug_assert!(words.len() <= 64 && words.iter().all(|word| word.len() >= 3));
        let mut slots = vec![0; SLOTS];
        for (bit, word) in words.iter().enumerate() {
            if let Some(slot) =
                word.as_bytes().first_chunk().and_then(|start| slots.get_mut(hash(start)))
            {
                *slot |= 1 << bit;
            }
        }
        Self { words, slots }
    }

    /// Whether any of them is in `text`, in any letter case.
    pub fn any_in(&self, text: &[u8]) -> bool {
        text.array_windows().enumerate().any(|(at, start)| {
            let mut bits = self.slots.get(hash(start)).copied().unwrap_or(0);
            while let Some(word) = self.words.get(bits.trailing_zeros() as usize) {
                if part(text, at..at + word.len()).eq_ignore_ascii_case(word.as_bytes()) {
                    return true;
                }
                bits &= bits - 1;
            }
            false
        })
    }
}

fn hash(&[a, b, c]: &[u8; 3]) -> usize {
    let folded = u32::from_le_bytes([a, b, c, 0]) | 0x2020_2020;
    (folded.wrapping_mul(0x9e37_79b1) >> (32 - SLOTS.ilog2())) as usize
}

/// Appends `bytes` to the text that starts at `start`, with each run of white space as one space.
/// Shows each bracket to `bracket`, which saves its caller a second pass.
pub fn append(text: &mut Vec<u8>, start: usize, bytes: &[u8], mut bracket: impl FnMut(u8)) {
    let mut after_space = part(text, start..).last().is_none_or(|&last| last == b' ');
    let mut copied = 0;
    for (at, &byte) in bytes.iter().enumerate() {
        if is_plain(byte) {
            after_space = false;
        } else if byte > b' ' {
            bracket(byte);
            after_space = false;
        } else if std::mem::replace(&mut after_space, true) {
            text.extend_from_slice(part(bytes, copied..at));
            copied = at + 1;
        } else if byte != b' ' {
            text.extend_from_slice(part(bytes, copied..at));
            text.push(b' ');
            copied = at + 1;
        }
    }
    text.extend_from_slice(part(bytes, copied..));
}

fn is_plain(byte: u8) -> bool {
    static MARKED: [bool; 256] = {
        let mut table = set_of(b"()[]{}");
        let mut rest = table.split_at_mut(b' ' as usize + 1).0;
        while let [slot, later @ ..] = rest {
            *slot = true;
            rest = later;
        }
        table
    };
    MARKED.get(usize::from(byte)) == Some(&false)
}

/// A table that says of each byte whether it is one of `bytes`.
pub const fn set_of(mut bytes: &[u8]) -> [bool; 256] {
    let mut table = [false; 256];
    while let [byte, rest @ ..] = bytes {
        if let (_, [slot, ..]) = table.split_at_mut(*byte as usize) {
            *slot = true;
        }
        bytes = rest;
    }
    table
}
