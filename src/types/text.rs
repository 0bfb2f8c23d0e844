//! Other people's text, made safe for a terminal.

/// Escapes what could move a terminal's cursor, start a new line or reorder the text shown.
pub fn printable(text: impl AsRef<[u8]>) -> String {
    let mut shown = String::new();
    for chunk in text.as_ref().utf8_chunks() {
        for c in chunk.valid().chars() {
            let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if (c.is_control() && c != '\t') || reorders {
                shown.extend(c.escape_default());
            } else {
                shown.push(c);
            }
        }
        shown.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_controls_and_keeps_letters() {
        assert_eq!(printable("é \x1b[2J\n\u{202e}"), "é \\u{1b}[2J\\n\\u{202e}");
        assert_eq!(printable(b"a\xff"), "a\\xff");
    }
}
