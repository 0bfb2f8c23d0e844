//! A diff in git's format, as a table for each file.

use std::io::{self, Write};

use maud::{Markup, html};

use super::query::Query;
use super::text::text;
use crate::types::Result;

/// How much of a diff is shown until all of it is asked for.
const FIRST_BYTES: usize = 200 << 10;

/// Takes bytes until it is full, and then stops its writer with an error.
struct Clipped {
    bytes: Vec<u8>,
    room: usize,
}

impl Write for Clipped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(self.room);
        self.bytes.extend(bytes.iter().take(taken));
        self.room -= taken;
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Renders the diff that `write` makes. A long one is cut, with a link to all of it at `address`.
pub fn diff(
    address: &str,
    query: &Query,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<Markup> {
    let room = if query.get("whole")? == Some(true) { usize::MAX } else { FIRST_BYTES };
    let mut out = Clipped { bytes: Vec::new(), room };
    let is_clipped = match write(&mut out) {
        Err(error) if error.kind() == io::ErrorKind::WriteZero => true,
        written => written.map(|()| false)?,
    };
    let mut files: Vec<(Vec<u8>, Vec<&[u8]>)> = Vec::new();
    for line in out.bytes.split_inclusive(|&byte| byte == b'\n') {
        match (line.strip_prefix(b"diff --git "), files.last_mut()) {
            (Some(names), _) => files.push((file_name(names.trim_ascii_end()), Vec::new())),
            (None, Some((_, lines))) => lines.push(line),
            (None, None) => {}
        }
    }
    Ok(html! {
        @for (name, lines) in &files {
            section.card {
                h2 { code { (text(name)) } }
                (table(lines))
            }
        }
        @if is_clipped {
            p.note.warn {
                "This is only the start of the diff. "
                a href={ "#" (address) (query.with("whole", true)) } { "Show all of it" }
            }
        } @else if files.is_empty() {
            p.empty { "No file's content differs." }
        }
    })
}

/// The name in a `diff --git` line, which has it twice, under `a/` and `b/`. In quotes, a backslash
/// and three octal digits stand for a byte.
fn file_name(names: &[u8]) -> Vec<u8> {
    let name = names.get(..names.len() / 2).unwrap_or(names);
    let name = name.strip_prefix(b"\"").and_then(|it| it.strip_suffix(b"\"")).unwrap_or(name);
    let mut parts = name.strip_prefix(b"a/").unwrap_or(name).split(|&byte| byte == b'\\');
    let mut name = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        name.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8));
        name.extend(rest);
    }
    name
}

/// One file's lines. Unless all of its text ends in CRLF, each carriage return is shown.
fn table(lines: &[&[u8]]) -> Markup {
    let hunks = lines.iter().skip_while(|line| !line.starts_with(b"@@"));
    let mut content = hunks.filter(|line| matches!(line.first(), Some(b' ' | b'+' | b'-')));
    let end: &[u8] = if content.all(|line| line.ends_with(b"\r\n")) { b"\r\n" } else { b"\n" };
    // The numbers of the next line on each side, once the first hunk has begun.
    let mut next = None;
    let rows = lines.iter().filter_map(|line| {
        row(line.strip_suffix(end).or(line.strip_suffix(b"\n")).unwrap_or(line), &mut next)
    });
    html! { table.diff { @for row in rows { (row) } } }
}

/// Renders one line, and moves the line numbers in `next` on. A file's `---` and `+++` lines get no
/// row.
fn row(line: &[u8], next: &mut Option<(u64, u64)>) -> Option<Markup> {
    let step = |number: &mut u64| Some(std::mem::replace(number, *number + 1));
    let (class, old, new) = match (line.first(), next.as_mut()) {
        (Some(b'@'), _) => {
            let line = String::from_utf8_lossy(line);
            let start = |sign| line.split_once(sign)?.1.split([',', ' ']).next()?.parse().ok();
            *next = start('-').zip(start('+'));
            ("aside", None, None)
        }
        (Some(b'-' | b'+'), None) => return None,
        (Some(b'-'), Some((old, _))) => ("removed", step(old), None),
        (Some(b'+'), Some((_, new))) => ("added", None, step(new)),
        (Some(b' '), Some((old, new))) => ("same", step(old), step(new)),
        _ => ("aside", None, None),
    };
    Some(html! { tr.(class) { td data-line=[old] {} td data-line=[new] {} td { (text(line)) } } })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_looks_like_a_header_is_shown_and_a_long_diff_says_that_it_is_cut() {
        let head = "diff --git a/x b/x\n--- a/x\n+++ b/x\n@@ -7 +9,2 @@\n--- a/y\n+++ b/y\n";
        let long = format!("{head}{}+last\n", "+line\n".repeat(FIRST_BYTES / 6));
        let shown = |query| {
            diff("/p", &Query(query), |out| out.write_all(long.as_bytes())).unwrap().into_string()
        };
        let start = shown("");
        let whole = shown("whole=true");
        assert!(start.contains(r#"<td data-line="7"></td><td></td><td>--- a/y"#));
        assert!(start.contains(r#"<td data-line="9"></td><td>+++ b/y"#) && !start.contains("b/x"));
        assert!(start.contains("#/p?whole=true") && !start.contains("+last"));
        assert!(whole.contains("+last") && !whole.contains("only the start"));
    }
}
