//! The values that are named like secrets, in INI, TOML, YAML, XML or a shell's start-up file.

use std::ops::Range;

use super::{closing_quote, is_blank, lines, part, skip, words};

/// One secret, with the offsets of its line and its key.
pub struct Found {
    pub line: usize,
    pub key: usize,
    pub value: Range<usize>,
}

pub fn secrets(text: &[u8], is_shell: bool) -> Vec<Found> {
    let mut found = Vec::new();
    for (start, line) in lines(text) {
        let pairs = in_line(line.trim_ascii_end(), is_shell).into_iter();
        found.extend(pairs.map(|(key, value)| Found {
            line: start,
            key: start + key,
            value: start + value.start..start + value.end,
        }));
    }
    found
}

/// Each secret of a line, after the offset of its key.
fn in_line(line: &[u8], is_shell: bool) -> Vec<(usize, Range<usize>)> {
    let is_in_key = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    // fish's `set`, csh's `setenv` and Yarn's quoted keys have no sign before the value.
    let needs_no_sign = matches!(line.trim_ascii_start(), [b's', b'e', b't', ..] | [b'"', ..]);
    let mut found = Vec::new();
    let mut next = 0;
    let mut is_nuget_secret = false;
    while next < line.len() {
        let start = skip(line, next, |byte| !is_in_key(byte));
        next = skip(line, start, is_in_key);
        let key = part(line, start..next);
        let sign = skip(line, skip(line, next, |byte| b"\"'".contains(&byte)), is_blank);
        let value = match line.get(sign) {
            Some(b'=' | b':' | b'>') => skip(line, sign + 1, is_blank),
            _ if needs_no_sign && sign > next && is_blank(*line.get(sign - 1).unwrap_or(&0)) => {
                sign
            }
            _ => continue,
        };
        let is_secret = || words::names_a_secret(key) || is_nuget_secret && key == b"value";
        // What follows `//` or `@` is a host or a user, whatever it is called.
        let is_in_url = matches!(part(line, 0..start), [.., b'/' | b'@']);
        if is_in_url || is_shell && key.iter().any(u8::is_ascii_lowercase) || !is_secret() {
            continue;
        }
        let value = value_at(line, value, is_shell);
        next = value.end;
        let text = part(line, value.clone());
        if key == b"key" && line.trim_ascii_start().starts_with(b"<add ") {
            is_nuget_secret = words::names_a_secret(text);
        } else if !is_harmless(text, is_shell) {
            found.push((start, value));
        }
    }
    found
}

/// The value that starts at an offset, without its quotes.
fn value_at(line: &[u8], start: usize, is_shell: bool) -> Range<usize> {
    if let Some(end) = closing_quote(line, start).filter(|_| line.get(start) != Some(&b'`')) {
        return start + 1..end;
    }
    let rest = part(line, start..line.len());
    if is_shell {
        return start..skip(line, start, |byte| !is_blank(byte) && byte != b';');
    }
    start..start + memchr::memmem::find(rest, b"</").unwrap_or(rest.len())
}

/// Whether a value only says where the secret comes from.
fn is_harmless(value: &[u8], is_shell: bool) -> bool {
    let is_code = value.iter().any(|byte| b"$`(".contains(byte)) || value.len() < 6;
    words::is_switch(value)
        || words::is_reference(value)
        || value.starts_with(b"~/")
        || value.starts_with(b"${env.")
        || is_shell && is_code && words::random_words(value).is_empty()
        || is_shell && matches!(value, [b'$', b'(' | b'{', ..] | [b'`' | b'(', ..])
}
