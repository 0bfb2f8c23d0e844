//! Other people's text on a page. The templates escape markup; here, what cannot be seen is shown.

use std::io::{self, Write};

use maud::{Markup, html};

use super::query::Query;
use crate::types::{Result, printable};

/// How much of a diff is shown until all of it is asked for.
const FIRST_BYTES: usize = 200 << 10;

/// One line. Control and invisible characters are spelled out, and marked so as not to be missed.
pub fn text(bytes: impl AsRef<[u8]>) -> Markup {
    let (bytes, shown) = (bytes.as_ref(), printable(&bytes));
    if shown.as_bytes() == bytes {
        return html! { (shown) };
    }
    html! {
        @for chunk in bytes.utf8_chunks() {
            @for c in chunk.valid().chars().map(String::from) {
                @let shown = printable(&c);
                @if shown == c { (c) } @else { mark { (shown) } }
            }
            @if !chunk.invalid().is_empty() { mark { (printable(chunk.invalid())) } }
        }
    }
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = bytes.split_inclusive(|&byte| byte == b'\n');
    lines.map(|line| line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line))
}

/// All of it, as it is written: Markdown is not rendered, so that nothing can hide in it.
pub fn document(bytes: &[u8]) -> Markup {
    html! { pre.document { @for line in lines(bytes) { span { (text(line)) "\n" } } } }
}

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

/// The diff that `write` makes, which is the one of the page at `address`.
pub fn diff(
    (address, query): (&str, &Query),
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<Markup> {
    let room = if query.get("whole")? == Some(true) { usize::MAX } else { FIRST_BYTES };
    let mut out = Clipped { bytes: Vec::new(), room };
    let is_clipped = match write(&mut out) {
        Err(error) if error.kind() == io::ErrorKind::WriteZero => true,
        written => written.map(|()| false)?,
    };
    let mut files: Vec<(&[u8], Vec<Markup>)> = Vec::new();
    // The numbers of the next line on each side, once a file's first hunk has begun.
    let mut next = None;
    for line in lines(&out.bytes) {
        match (line.strip_prefix(b"diff --git "), files.last_mut()) {
            (Some(names), _) => {
                files.push((file_name(names), Vec::new()));
                next = None;
            }
            (None, Some((_, rows))) => rows.extend(row(line, &mut next)),
            (None, None) => {}
        }
    }
    Ok(html! {
        @for (name, rows) in &files {
            section.card {
                h2 { code { (text(name)) } }
                table.diff { @for row in rows { (row) } }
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

/// The two names differ only in their prefixes.
fn file_name(names: &[u8]) -> &[u8] {
    let name = names.get(..names.len() / 2).unwrap_or(names);
    let name = name.strip_prefix(b"\"").and_then(|it| it.strip_suffix(b"\"")).unwrap_or(name);
    name.strip_prefix(b"a/").unwrap_or(name)
}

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
    fn what_cannot_be_seen_is_marked() {
        let shown = text(b"<b>\xe2\x80\xae\xff\r").into_string();
        assert_eq!(shown, "&lt;b&gt;<mark>\\u{202e}</mark><mark>\\xff</mark><mark>\\r</mark>");
    }

    #[test]
    fn a_line_that_looks_like_a_header_is_shown_and_a_long_diff_says_that_it_is_cut() {
        let head = "diff --git a/x b/x\n--- a/x\n+++ b/x\n@@ -7 +9,2 @@\n--- a/y\n+++ b/y\n";
        let long = format!("{head}{}+last\n", "+line\n".repeat(FIRST_BYTES / 6));
        let shown = |query| {
            diff(("/p", &Query(query)), |out| out.write_all(long.as_bytes())).unwrap().into_string()
        };
        let (start, whole) = (shown(""), shown("whole=true"));
        assert!(start.contains(r#"<td data-line="7"></td><td></td><td>--- a/y"#));
        assert!(start.contains(r#"<td data-line="9"></td><td>+++ b/y"#) && !start.contains("b/x"));
        assert!(start.contains("#/p?whole=true") && !start.contains("+last"));
        assert!(whole.contains("+last") && !whole.contains("only the start"));
    }
}
