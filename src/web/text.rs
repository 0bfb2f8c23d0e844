//! Other people's text on a page. The templates escape markup, and this makes invisible characters
//! visible.

use maud::{Markup, html};

use crate::types::printable;

/// One line. Control and invisible characters are spelled out, and marked so as not to be missed.
pub fn text(bytes: impl AsRef<[u8]>) -> Markup {
    let bytes = bytes.as_ref();
    let shown = printable(bytes);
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

/// A whole file, as it is written. Markdown is not rendered, so that nothing can hide in it.
pub fn document(bytes: &[u8]) -> Markup {
    html! { pre.document { @for line in lines(bytes) { span { (text(line)) "\n" } } } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_be_seen_is_marked() {
        let shown = text(b"<b>\xe2\x80\xae\xff\r").into_string();
        assert_eq!(shown, "&lt;b&gt;<mark>\\u{202e}</mark><mark>\\xff</mark><mark>\\r</mark>");
    }
}
