//! Text for people: other people's made safe to show, and numbers and times in words.

use std::fmt::Display;
use std::path::Path;

/// Escapes what could move a terminal's cursor, start a new line, reorder the text shown or hide in it.
pub fn printable(text: impl AsRef<[u8]>) -> String {
    let mut shown = String::new();
    for chunk in text.as_ref().utf8_chunks() {
        for c in chunk.valid().chars() {
            let unseen = matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}'
                | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{e0000}'..='\u{e007f}');
            if (c.is_control() && c != '\t') || unseen {
                shown.extend(c.escape_default());
            } else {
                shown.push(c);
            }
        }
        shown.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    shown
}

pub fn shown(path: &Path) -> String {
    printable(path.as_os_str().as_encoded_bytes())
}

/// `1 file`, `2 files`.
pub fn count(number: impl Display, noun: &str) -> String {
    match (number.to_string(), noun.strip_suffix('y')) {
        (one, _) if one == "1" => format!("1 {noun}"),
        (many, Some(stem)) => format!("{many} {stem}ies"),
        (many, None) => format!("{many} {noun}s"),
    }
}

pub fn local_time(time: jiff::Timestamp) -> impl Display {
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_controls_and_keeps_letters() {
        assert_eq!(printable("é \x1b[2J\n\u{202e}"), "é \\u{1b}[2J\\n\\u{202e}");
        assert_eq!(printable("a\u{200f}\u{e0041}"), "a\\u{200f}\\u{e0041}");
        assert_eq!(printable(b"a\xff"), "a\\xff");
    }
}
