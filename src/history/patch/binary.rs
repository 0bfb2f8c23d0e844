//! Git's binary patches: a file's bytes, deflated, in lines of base 85.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use sha1::{Digest, Sha1};

use crate::types::Content;

const DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
const LINE: usize = 52;

/// Git's object id for this content, or zeros for none. `git apply` takes a binary patch only with
/// both whole ids.
pub fn blob_id(content: Option<&dyn Content>) -> io::Result<String> {
    let Some(content) = content else { return Ok("0".repeat(40)) };
    let mut hasher = Sha1::new_with_prefix(format!("blob {}\0", content.size()));
    content.blocks(|_, block| {
        hasher.update(block);
        Ok(())
    })?;
    Ok(hex::encode(hasher.finalize()))
}

pub fn write_literal(content: &dyn Content, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "literal {}", content.size())?;
    let mut deflated = ZlibEncoder::new(Vec::new(), Compression::fast());
    content.blocks(|_, block| {
        deflated.write_all(block)?;
        let ready = deflated.get_mut();
        write_lines(ready.drain(..ready.len() / LINE * LINE).as_slice(), out)
    })?;
    write_lines(&deflated.finish()?, out)?;
    writeln!(out)
}

/// Writes bytes in base 85. Each line starts with its number of bytes, as `A` to `Z` and then `a`
/// to `z`.
fn write_lines(bytes: &[u8], out: &mut dyn Write) -> io::Result<()> {
    for line in bytes.chunks(LINE) {
        let mut text: Vec<u8> = DIGITS.get(9 + line.len()).into_iter().copied().collect();
        for group in line.chunks(4) {
            let padded = group.iter().chain(&[0; 3]).take(4);
            let value = padded.fold(0, |value, byte| value << 8 | u32::from(*byte));
            let digit = |place| DIGITS.get((value / 85u32.pow(place) % 85) as usize);
            text.extend((0..5).rev().filter_map(digit));
        }
        text.push(b'\n');
        out.write_all(&text)?;
    }
    Ok(())
}
