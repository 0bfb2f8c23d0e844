//! Git's config syntax, read as `config.c` reads it. What it is unsure of, it refuses.
//!
//! It is written by hand because it decides whether a change to a config is safe. A library's
//! parser accepts what it can make sense of, and any text that it reads differently from git would
//! be a way around the gates. Starting `git config` in the middle of a save would be slow.

use std::iter::Peekable;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    /// The section's name, in lower case.
    pub section: String,
    pub subsection: Option<Vec<u8>>,
    /// The key's name, in lower case.
    pub key: String,
    /// `None` for a key without `=`, which means true.
    pub value: Option<Vec<u8>>,
}

type Bytes = Peekable<std::vec::IntoIter<u8>>;

/// The settings in order, or `None` if git might read the text in any other way.
pub fn parse(text: &[u8]) -> Option<Vec<Setting>> {
    let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
    let mut bytes = Vec::with_capacity(text.len());
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        match line.strip_suffix(b"\r\n") {
            Some(content) => bytes.extend(content.iter().chain(b"\n")),
            None => bytes.extend(line),
        }
    }
    // Git's versions and its readers differ on a NUL and on a lone carriage return.
    if bytes.iter().any(|byte| matches!(byte, 0 | b'\r')) {
        return None;
    }

    let mut bytes = bytes.into_iter().peekable();
    let mut settings = Vec::new();
    let mut current = None;
    while let Some(&byte) = bytes.peek() {
        match byte {
            b' ' | b'\t' | b'\n' => drop(bytes.next()),
            b'#' | b';' => drop(bytes.find(|&byte| byte == b'\n')),
            b'[' => current = Some(header(&mut bytes)?),
            _ if byte.is_ascii_alphabetic() => {
                let (section, subsection) = current.clone()?;
                let key = name(&mut bytes);
                skip_blanks(&mut bytes);
                let value = match bytes.next() {
                    None | Some(b'\n') => None,
                    Some(b'=') => Some(value(&mut bytes)?),
                    Some(_) => return None,
                };
                settings.push(Setting { section, subsection, key, value });
            }
            _ => return None,
        }
    }
    Some(settings)
}

fn name(bytes: &mut Bytes) -> String {
    std::iter::from_fn(|| bytes.next_if(|&byte| byte.is_ascii_alphanumeric() || byte == b'-'))
        .map(|byte| char::from(byte.to_ascii_lowercase()))
        .collect()
}

fn skip_blanks(bytes: &mut Bytes) {
    while bytes.next_if(|byte| matches!(byte, b' ' | b'\t')).is_some() {}
}

/// Reads `[section]`, `[section "subsection"]`, or the older `[section.subsection]`.
fn header(bytes: &mut Bytes) -> Option<(String, Option<Vec<u8>>)> {
    /// The longest header, of which each setting has a copy.
    const MAX_BYTES: usize = 4096;
    bytes.next();
    let section = Some(name(bytes)).filter(|name| (1..MAX_BYTES).contains(&name.len()))?;
    let mut subsection = Vec::new();
    match bytes.next()? {
        b']' => return Some((section, None)),
        b'.' => loop {
            subsection.extend(name(bytes).bytes());
            match bytes.next()? {
                b'.' => subsection.push(b'.'),
                b']' => break,
                _ => return None,
            }
        },
        b' ' | b'\t' => {
            skip_blanks(bytes);
            bytes.next_if_eq(&b'"')?;
            loop {
                match bytes.next().filter(|&byte| byte != b'\n')? {
                    b'"' => break,
                    b'\\' => subsection.push(bytes.next().filter(|&byte| byte != b'\n')?),
                    byte => subsection.push(byte),
                }
            }
            bytes.next_if_eq(&b']')?;
        }
        _ => return None,
    }
    (subsection.len() < MAX_BYTES).then_some((section, Some(subsection)))
}

/// Reads a value up to the end of its line, with its quotes and escapes resolved.
fn value(bytes: &mut Bytes) -> Option<Vec<u8>> {
    let mut value = Vec::new();
    let mut blanks = Vec::new();
    let mut quoted = false;
    loop {
        match bytes.next().unwrap_or(b'\n') {
            b'\n' => return (!quoted).then_some(value),
            byte @ (b' ' | b'\t') if !quoted => blanks.extend((!value.is_empty()).then_some(byte)),
            b'#' | b';' if !quoted => {
                bytes.find(|&byte| byte == b'\n');
                return Some(value);
            }
            byte => {
                value.append(&mut blanks);
                match byte {
                    b'"' => quoted = !quoted,
                    b'\\' => match bytes.next().unwrap_or(b'\n') {
                        b'\n' => {}
                        b't' => value.push(b'\t'),
                        b'b' => value.push(8),
                        b'n' => value.push(b'\n'),
                        escaped @ (b'\\' | b'"') => value.push(escaped),
                        _ => return None,
                    },
                    _ => value.push(byte),
                }
            }
        }
    }
}
