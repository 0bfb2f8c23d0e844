//! What reading a plan and reading a policy have in common.

use super::InputError;

/// A file's text, with `\n` line ends and no byte order mark. No-break spaces, which come with
/// text pasted from a web page and which YAML does not take for spaces, become ordinary ones.
pub fn decode(bytes: &[u8], what: &str, max_bytes: usize) -> Result<String, InputError> {
    if bytes.len() > max_bytes {
        let cause = format!("the {what} is larger than the limit of {} KiB", max_bytes / 1024);
        return Err(InputError::new(cause));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " ");
    let is_bad = |c: char| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER);
    match text.lines().position(|line| line.contains(is_bad)) {
        None => Ok(text),
        Some(index) => Err(InputError::new(format!("the {what} is not UTF-8 text"))
            .at_line(index + 1)
            .hint("Save it as UTF-8.")),
    }
}

/// The known word that `word` is probably a slip for.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let distances = known.into_iter().filter(|known| known.len().abs_diff(word.len()) < 4);
    let distances =
        distances.map(|known| (strsim::osa_distance(&word, &known.to_lowercase()), known));
    distances.filter(|(distance, known)| *distance <= known.len() / 3).min().map(|(_, known)| known)
}

/// A YAML scalar that reads back as exactly `text`, in a block or between brackets.
pub fn yaml_scalar(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || " ._/-".contains(c);
    let is_keyword = ["null", "true", "false"].iter().any(|word| text.eq_ignore_ascii_case(word));
    let starts_as_text = match text.strip_prefix('.') {
        Some(rest) => rest.contains('/') || rest.len() > 3 && !rest.starts_with(char::is_numeric),
        None => text.starts_with(char::is_alphabetic),
    };
    if starts_as_text && !text.ends_with(' ') && text.chars().all(is_plain) && !is_keyword {
        return text.into();
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        let unseen = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}');
        match c {
            '"' | '\\' | '\n' | '\t' => quoted.extend(c.escape_default()),
            _ if c.is_control() || unseen || matches!(c, '\u{a0}' | '\u{fffe}' | '\u{ffff}') => {
                quoted.push_str(&format!("\\u{:04x}", u32::from(c)));
            }
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}
