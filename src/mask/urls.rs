//! Credentials in URLs.

use std::ops::Range;

use super::{part, skip, words};

/// The part of each URL in a text that follows its `://`.
pub fn find(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    memchr::memmem::find_iter(text, b"://").map(move |at| {
        // A URL may hold others, and looking for its end once keeps the work linear.
        if at >= end {
            end = skip(text, at, |byte| !byte.is_ascii_whitespace() && !b"\"'<>".contains(&byte));
        }
        let rest = part(text, at + 3..end);
        at + 3..at + 3 + memchr::memmem::find(rest, b"://").unwrap_or(rest.len())
    })
}

/// What comes before the `@` of a URL's host. People leave `/`, `#` and `@` in passwords unescaped.
fn user_and_password(url: &[u8]) -> Option<&[u8]> {
    let authority = part(url, 0..skip(url, 0, |byte| !b"/?#".contains(&byte)));
    let port =
        authority.rsplit(|&byte| byte == b':').next().filter(|it| it.len() < authority.len());
    let is_port = |port: &[u8]| {
        port.iter().all(u8::is_ascii_digit) && !port.is_empty() || port.starts_with(b"${")
    };
    let is_cut_short = port.is_some_and(|port| !is_port(port) && !port.ends_with(b"]"));
    let within = if is_cut_short { url } else { authority };
    Some(part(url, 0..memchr::memrchr(b'@', within)?))
}

/// The passwords and tokens of the URLs in a text.
pub fn credentials(text: &[u8]) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    for url in find(text) {
        if let Some(login) = user_and_password(part(text, url.clone())) {
            let colon = url.start + skip(login, 0, |byte| byte != b':');
            let end = url.start + login.len();
            let user = part(text, url.start..colon);
            // A token often stands in the user's place.
            if user.len() >= 16 || !words::random_words(user).is_empty() {
                found.push(url.start..colon);
            }
            found.push(end.min(colon + 1)..end);
        }
        let mut start = url.start;
        for field in part(text, url).split(|byte| b"?&;".contains(byte)) {
            let equals = memchr::memchr(b'=', field);
            let equals = equals.filter(|&at| words::names_a_secret(part(field, 0..at)));
            found.extend(equals.map(|at| start + at + 1..start + field.len()));
            start += field.len() + 1;
        }
    }
    found.retain(|range| !range.is_empty() && !words::is_reference(part(text, range.clone())));
    found
}

/// The text without the users and passwords of its URLs.
pub fn without_credentials(text: &[u8]) -> Vec<u8> {
    let mut kept = Vec::new();
    let mut next = 0;
    for url in find(text) {
        if let Some(login) = user_and_password(part(text, url.clone())) {
            kept.extend(part(text, next..url.start));
            next = url.start + login.len() + 1;
        }
    }
    kept.extend(part(text, next..text.len()));
    kept
}
