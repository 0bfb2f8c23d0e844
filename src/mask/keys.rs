//! Private keys.

use std::ops::Range;

use memchr::memmem;

use super::{lines, part, skip, words};

/// The bodies of the PEM, OpenPGP and age keys in a text, also where they are in a string.
pub fn in_text(text: &[u8]) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut end = 0;
    for at in memmem::find_iter(text, b"PRIVATE KEY") {
        let label = part(text, at.saturating_sub(32)..at);
        if at < end || memmem::find(label, b"BEGIN ").is_none() {
            continue;
        }
        let dashes = skip(text, at, |byte| byte.is_ascii_uppercase() || byte == b' ');
        let start = skip(text, dashes, |byte| byte == b'-');
        let rest = part(text, start..text.len());
        end = start + memmem::find(rest, b"-----END").unwrap_or(rest.len());
        // The header alone is in every text about keys.
        if start > dashes
            && !words::random_words(part(text, start..end.min(start + 512))).is_empty()
        {
            found.push(start..end);
        }
    }
    let age = b"AGE-SECRET-KEY-1";
    let starts = memmem::find_iter(text, age).map(|at| at + age.len());
    let bodies = starts.map(|start| start..skip(text, start, |byte| byte.is_ascii_alphanumeric()));
    found.extend(bodies.filter(|body| body.len() >= 58));
    found
}

/// Whether a file that is named like a key is one without a header: DER, raw bytes, or one word, as
/// Rails's `master.key` is.
pub fn is_bare_key(text: &[u8]) -> bool {
    // A private key's DER starts with a small version number, and a certificate's does not.
    let is_der = matches!(
        text,
        [0x30, 0x82, _, _, 2, 1, 0 | 1, ..]
            | [0x30, 0x81, _, 2, 1, 0 | 1, ..]
            | [0x30, _, 2, 1, 0 | 1, ..]
    );
    let is_raw = matches!(text.len(), 16 | 32 | 64) && str::from_utf8(text).is_err();
    let is_encoded = |(_, line): (usize, &[u8])| {
        line.trim_ascii()
            .iter()
            .all(|byte| byte.is_ascii_alphanumeric() || b"+/=-_:".contains(byte))
    };
    is_der || is_raw || lines(text).all(is_encoded) && !words::random_words(text).is_empty()
}
