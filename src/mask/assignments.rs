//! Files of `KEY=value` or `key: value` lines, in which all is secret that is not evidently plain.

use std::ops::Range;

use super::{Format, closing_quote, is_blank, is_line_end, part, settings, skip, urls, words};

const BOM: &[u8] = b"\xef\xbb\xbf";
/// What may stand before a key.
const PREFIXES: [&[u8]; 5] = [b"export ", b"export\t", b"set ", b"declare -x ", b"- "];
/// How the lines of a script start, such as direnv's `.envrc`.
const COMMANDS: &str = ". PATH_add dotenv dotenv_if_exists echo elif else eval fi if layout set \
    source source_env source_env_if_exists source_up then unset use watch_file";
/// The longest word that shows under a key that says nothing about it.
const LONGEST_PLAIN: usize = 16;

/// The secrets of a text in the format `Env` or `Secret`.
pub fn secrets(text: &[u8], format: Format) -> Vec<Range<usize>> {
    let mut reader = Reader { text, is_strict: format == Format::Secret, found: Vec::new() };
    let mut next = if text.starts_with(BOM) { BOM.len() } else { 0 };
    while next < text.len() {
        next = reader.entry(skip(text, next, |byte| byte.is_ascii_whitespace()));
    }
    reader.found
}

struct Reader<'a> {
    text: &'a [u8],
    /// The whole file has been declared secret.
    is_strict: bool,
    found: Vec<Range<usize>>,
}

impl Reader<'_> {
    /// Reads the assignment, comment or other line that starts at an offset. Returns its end.
    fn entry(&mut self, start: usize) -> usize {
        let end = self.line_end(start);
        let line = part(self.text, start..end);
        if line.starts_with(b"#") && !self.is_strict {
            self.comment(start..end);
        } else if let Some((key, value)) = self.key(start) {
            return self.value(key, value, self.text.len());
        } else if is_command(line) && !self.is_strict {
            self.prose(start..end);
        } else if !is_structure(line.trim_ascii()) {
            self.found.push(start..end);
        }
        end
    }

    fn line_end(&self, start: usize) -> usize {
        skip(self.text, start, |byte| !is_line_end(byte))
    }

    /// Reads a comment, which is often an assignment that is not in use.
    fn comment(&mut self, line: Range<usize>) {
        let start = skip(self.text, line.start, |byte| byte == b'#' || is_blank(byte));
        let is_variable = |key: &Range<usize>| self.text.get(key.end) == Some(&b'=');
        match self.key(start).filter(|(key, _)| is_variable(key)) {
            Some((key, value)) => _ = self.value(key, value, line.end),
            None => self.prose(line),
        }
    }

    /// Masks the words of a free text that look like secrets.
    fn prose(&mut self, range: Range<usize>) {
        let text = part(self.text, range.clone());
        let named = settings::secrets(text, false).into_iter().map(|found| found.value);
        let all = named.chain(urls::credentials(text)).chain(words::random_words(text));
        self.found.extend(all.map(|it| range.start + it.start..range.start + it.end));
    }

    /// The key of the assignment at an offset, and where its value starts.
    fn key(&self, start: usize) -> Option<(Range<usize>, usize)> {
        let text = self.text;
        let prefix = PREFIXES.iter().find(|it| part(text, start..text.len()).starts_with(it));
        let start = start + prefix.map_or(0, |prefix| prefix.len());
        let start = skip(text, start, |byte| is_blank(byte) || byte == b'"');
        let end = skip(text, start, |byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
        let sign = skip(text, end, |byte| is_blank(byte) || byte == b'"');
        let value = skip(text, sign + 1, is_blank);
        let key = part(text, start..end);
        // A line of base64 may end in `=`, and `user:password` is no setting.
        let is_assignment = match (text.get(sign), text.get(sign + 1)) {
            (Some(b'='), None | Some(b'=' | b'\r' | b'\n')) => {
                !self.is_strict && (key.contains(&b'_') || words::random_words(key).is_empty())
            }
            (Some(b'='), _) => true,
            (Some(b':'), after) => after.is_none_or(|it| it.is_ascii_whitespace() || *it == b'"'),
            _ => false,
        };
        let is_name = !key.iter().any(u8::is_ascii_lowercase) && !self.is_strict
            || words::random_words(key).is_empty();
        (is_assignment && is_name && !key.is_empty()).then_some((start..end, value))
    }

    /// Reads the value that starts at an offset, and ends by `limit`. Returns the end of its last line.
    fn value(&mut self, key: Range<usize>, start: usize, limit: usize) -> usize {
        let text = part(self.text, 0..limit);
        let key = part(text, key);
        if let Some(close) = closing_quote(text, start) {
            self.judge(key, start + 1..close);
            let end = self.line_end(close);
            let rest = skip(text, close + 1, |byte| is_blank(byte) || b",;".contains(&byte));
            match text.get(rest) {
                Some(b'#') if !self.is_strict && rest > close + 1 => self.prose(rest..end),
                _ => self.found.push(rest..end),
            }
            return end;
        }
        let mut end = self.line_end(start);
        while part(text, start..end).ends_with(b"\\") && end < limit {
            end = self.line_end(skip(text, end, is_line_end));
        }
        let whole = part(text, start..end);
        let comment =
            if whole.starts_with(b"# ") { Some(0) } else { memchr::memmem::find(whole, b" #") };
        let value = part(whole, 0..comment.unwrap_or(whole.len())).trim_ascii_end();
        if self.judge(key, start..start + value.len()) || self.is_strict {
            // To some readers a `#` is a part of the value.
            self.found.push(start + value.len()..start + whole.trim_ascii_end().len());
        } else {
            self.prose(start + value.len()..end);
        }
        end
    }

    /// Masks a value or the secret parts of it. Returns whether it is masked whole.
    fn judge(&mut self, key: &[u8], range: Range<usize>) -> bool {
        let value = part(self.text, range.clone());
        if words::is_switch(value) || words::is_reference(value) || is_structure(value) {
            return false;
        }
        let is_setting = words::names_a_setting(key);
        let is_one_line = !value.iter().copied().any(is_line_end);
        let may_show =
            is_one_line && !words::names_a_secret(key) && (is_setting || !self.is_strict);
        if may_show && urls::find(value).next().is_some() {
            self.address(range);
            return false;
        }
        let is_secret = !may_show || !is_plain(value, is_setting);
        self.found.extend(is_secret.then_some(range));
        is_secret
    }

    /// Masks the credentials of a URL, and the generated words of its path.
    fn address(&mut self, range: Range<usize>) {
        let value = part(self.text, range.clone());
        let host = urls::find(value).next().map_or(0, |url| url.start);
        let host = host..skip(value, host, |byte| !b"/?;".contains(&byte));
        let mut found = words::random_words(value);
        found.retain(|word| !host.contains(&word.start));
        found.extend(urls::credentials(value));
        self.found.extend(found.iter().map(|it| range.start + it.start..range.start + it.end));
    }
}

/// Whether a value is made of ordinary words, numbers and paths.
fn is_plain(value: &[u8], is_setting: bool) -> bool {
    let is_ordinary = |byte: &u8| {
        byte.is_ascii_alphanumeric()
            || !byte.is_ascii()
            || b" _-.,/:*".contains(byte)
            || is_setting && b"@${}()[]<>=+~'\"\\|".contains(byte)
    };
    let is_short = |word: &[u8]| is_setting || word.len() <= LONGEST_PLAIN;
    let is_login = value.contains(&b':') && value.contains(&b'@');
    value.iter().all(is_ordinary)
        && !is_login
        && value.split(|byte| b" ,/".contains(byte)).all(is_short)
        && words::random_words(value).is_empty()
        && settings::secrets(value, false).is_empty()
}

fn is_command(line: &[u8]) -> bool {
    let first = line.split(|&byte| is_blank(byte)).next().unwrap_or_default();
    COMMANDS.split(' ').any(|command| command.as_bytes() == first)
}

/// Whether a line is only brackets and the like, or a section's name.
fn is_structure(line: &[u8]) -> bool {
    let is_word = |byte: &u8| byte.is_ascii_lowercase() || b" ._-".contains(byte);
    line.iter().all(|byte| b"{}[],-|>".contains(byte))
        || matches!(line, [b'[', name @ .., b']'] if name.iter().all(is_word))
}
