//! How each language opens and closes its strings and comments.

use super::words::set_of;
use crate::inspect::language::Language;
use crate::inspect::text::{is_word, part};

/// The bytes that close a string or a comment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delimiter {
    bytes: [u8; 31],
    len: u8,
}

impl Delimiter {
    pub fn new(parts: &[&[u8]]) -> Self {
        let mut this = Self::default();
        for (slot, &byte) in this.bytes.iter_mut().zip(parts.iter().copied().flatten()) {
            *slot = byte;
            this.len += 1;
        }
        this
    }

    pub fn as_bytes(&self) -> &[u8] {
        part(&self.bytes, ..usize::from(self.len))
    }
}

/// What a span contains.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SpanKind {
    Text,
    Regex,
    Comment,
    /// A documentation comment, whose examples may leave things out.
    Doc,
    Docstring,
}

/// A string or a comment that is open.
#[derive(Clone, Copy)]
pub struct Span {
    pub kind: SpanKind,
    /// What closes it. Empty if only the end of the line does.
    pub close: Delimiter,
    /// What opens another level that `close` must end first.
    pub nest: &'static [u8],
    pub depth: u32,
    /// What opens code inside a string.
    pub interpolation: &'static [u8],
    pub escapes: bool,
    pub multiline: bool,
}

impl Span {
    fn new(kind: SpanKind, close: &[u8]) -> Self {
        let close = Delimiter::new(&[close]);
        Self {
            kind,
            close,
            nest: b"",
            depth: 0,
            interpolation: b"",
            escapes: false,
            multiline: true,
        }
    }

    fn line(kind: SpanKind) -> Self {
        Self { multiline: false, ..Self::new(kind, b"") }
    }

    pub fn block(close: &[u8]) -> Self {
        Self::new(SpanKind::Comment, close)
    }

    fn raw(close: &[u8]) -> Self {
        Self::new(SpanKind::Text, close)
    }

    fn long(close: &[u8]) -> Self {
        Self { escapes: true, ..Self::raw(close) }
    }

    fn short(close: &[u8]) -> Self {
        Self { multiline: false, ..Self::long(close) }
    }

    fn regex() -> Self {
        Self { kind: SpanKind::Regex, nest: b"[", ..Self::short(b"/") }
    }
}

/// The bytes at which a language's code may stop being plain code.
pub fn stops(language: Language) -> &'static [bool; 256] {
    match language {
        Language::Python => &const { set_of(b"\n\"'#;:\\") },
        Language::Ruby => &const { set_of(b"\n\"'`#;/%<={}\\") },
        Language::Shell => &const { set_of(b"\n\"'#;{}()<\\") },
        Language::JavaScript | Language::Css => &const { set_of(b"\n\"'`/;{}<") },
        Language::Rust
        | Language::Go
        | Language::Java
        | Language::C
        | Language::CSharp
        | Language::Slashes => &const { set_of(b"\n\"'`/;{}") },
        _ => &const { set_of(b"\n\"'/;{}#-(<%") },
    }
}

/// Where the lexer is.
pub struct Cursor<'a> {
    /// The file before here; at least the last few kilobytes of it.
    pub before: &'a [u8],
    pub rest: &'a [u8],
    /// The statement so far.
    pub code: &'a [u8],
}

/// The string or comment that opens here, and the length of what opens it.
pub fn opening(language: Language, cursor: &Cursor) -> Option<(usize, Span)> {
    comment(language, cursor).or_else(|| string(language, cursor))
}

fn comment(language: Language, cursor: &Cursor) -> Option<(usize, Span)> {
    use Language::*;
    let previous = cursor.before.last().copied().unwrap_or(b'\n');
    let slashes =
        matches!(language, Rust | JavaScript | Go | Java | C | CSharp | Slashes | Php | Terraform);
    let line = Span::line(SpanKind::Comment);
    Some(match (language, cursor.rest) {
        // A URL in the text of JSX, or in a stylesheet.
        (JavaScript | Slashes, [b'/', b'/', ..])
            if cursor.before.ends_with(b"http:") || cursor.before.ends_with(b"https:") =>
        {
            return None;
        }
        (_, [b'/', b'/', b'/' | b'!', ..]) if slashes => (3, Span::line(SpanKind::Doc)),
        (_, [b'/', b'/', ..]) if slashes => (2, line),
        (_, [b'/', b'*', rest @ ..]) if slashes || matches!(language, Css | Sql) => {
            let kind =
                if matches!(rest, [b'*' | b'!', ..]) { SpanKind::Doc } else { SpanKind::Comment };
            let nest: &[u8] = if language == Rust { b"/*" } else { b"" };
            (2, Span { kind, nest, ..Span::block(b"*/") })
        }
        (Php, [b'#', b'[', ..]) => return None,
        (Python | Ruby | Php | PowerShell | Terraform, [b'#', ..]) => (1, line),
        (Shell | Hash, [b'#', ..]) if previous <= b' ' || previous == b';' || previous == 0xbf => {
            (1, line)
        }
        (Ruby, rest) if cursor.code.is_empty() && rest.starts_with(b"=begin") => {
            (6, Span::block(b"=end"))
        }
        (PowerShell, [b'<', b'#', ..]) => (2, Span::block(b"#>")),
        (Lua, [b'-', b'-', b'[', b'[', ..]) => (4, Span::block(b"]]")),
        (Sql | Lua | Haskell, [b'-', b'-', ..]) => (2, line),
        (Haskell, [b'{', b'-', ..]) => (2, Span { nest: b"{-", ..Span::block(b"-}") }),
        (Ml, [b'(', b'*', ..]) => (2, Span { nest: b"(*", ..Span::block(b"*)") }),
        (Lisp, [b';', ..]) | (Erlang, [b'%', ..]) => (1, line),
        _ => return None,
    })
}

fn string(language: Language, cursor: &Cursor) -> Option<(usize, Span)> {
    use Language::*;
    let &Cursor { before, rest, code } = cursor;
    let quote = part(rest, ..1);
    let after_word = before.last().is_some_and(|&byte| is_word(byte));
    let triple = matches!(rest, [b'"', b'"', b'"', ..] | [b'\'', b'\'', b'\'', ..]);
    Some(match (language, *rest.first()?) {
        (Python, _) if triple => {
            let kind = if matches!(code.trim_ascii(), b"" | b"r") {
                SpanKind::Docstring
            } else {
                SpanKind::Text
            };
            (3, Span { kind, ..Span::long(part(rest, ..3)) })
        }
        (Java | Slashes | Hash, _) if triple => (3, Span::long(part(rest, ..3))),
        (CSharp, b'"') if matches!(before, [.., b'@'] | [.., b'@', b'$']) => (1, Span::raw(quote)),
        (CSharp, b'"') if triple => {
            let quotes =
                part(rest, ..rest.iter().take(16).take_while(|&&byte| byte == b'"').count());
            (quotes.len(), Span::raw(quotes))
        }
        (Rust, b'"') => {
            let hashes = before.iter().rev().take(16).take_while(|&&byte| byte == b'#').count();
            let (prefix, hashes) = before.split_at_checked(before.len() - hashes)?;
            let close = Delimiter::new(&[quote, hashes]);
            (1, Span { close, escapes: !prefix.ends_with(b"r"), ..Span::raw(quote) })
        }
        // Otherwise it starts a lifetime, a type variable or a primed name.
        (Rust | Haskell | Ml, b'\'') => match rest {
            [_, b'\\' | 0x80.., ..] | [_, _, b'\'', ..] | [_, _] => (1, Span::short(quote)),
            _ => return None,
        },
        (C, b'"') if before.ends_with(b"R") => {
            let tag = rest.iter().skip(1).take(16).take_while(|&&byte| is_word(byte)).count();
            match rest.get(tag + 1) {
                Some(b'(') => {
                    let close = Delimiter::new(&[b")", part(rest, 1..=tag), quote]);
                    (tag + 2, Span { close, ..Span::raw(quote) })
                }
                _ => (1, Span::short(quote)),
            }
        }
        // A digit separator.
        (C, b'\'')
            if before.last().is_some_and(u8::is_ascii_hexdigit) && !code.ends_with(b"case") =>
        {
            return None;
        }
        // An apostrophe in the text of JSX.
        (JavaScript, b'\'') if after_word && !ends_in_keyword(code) => return None,
        (JavaScript, b'`') => (1, Span { interpolation: b"${", ..Span::long(quote) }),
        (JavaScript, b'/') if expects_value(code) && !rest.starts_with(b"/>") => (1, Span::regex()),
        (Go, b'`') => (1, Span::raw(quote)),
        // `$"` is a variable, and `?"` a character.
        (Ruby, _) if matches!(before, [.., b'$'] | [.., b' ' | b'(' | b'[', b'?']) => return None,
        (Ruby, b'"') => (1, Span { interpolation: b"#{", ..Span::long(quote) }),
        (Ruby, b'`') => (1, Span::short(quote)),
        (Ruby, b'/') if expects_value(code) || starts_argument(cursor) => (1, Span::regex()),
        (Ruby, b'%') if expects_value(code) || starts_argument(cursor) => {
            return percent_literal(rest);
        }
        (Shell, b'"') => (1, Span { interpolation: b"$(", ..Span::long(quote) }),
        (Shell, b'\'') => (1, Span { escapes: before.ends_with(b"$"), ..Span::raw(quote) }),
        (Sql, b'\'') => (1, Span::raw(quote)),
        (Ruby, b'\'') | (Php, b'"' | b'\'') | (Lisp, b'"') => (1, Span::long(quote)),
        (Lisp, _) => return None,
        (_, b'"' | b'\'') => (1, Span::short(quote)),
        _ => return None,
    })
}

/// Whether a `/` after `code` starts a regular expression rather than a division.
fn expects_value(code: &[u8]) -> bool {
    let code = code.trim_ascii_end();
    code.last().is_none_or(|last| b"(,=:[!&|?{;~".contains(last))
        || code.ends_with(b"=>")
        || ends_in_keyword(code)
}

fn ends_in_keyword(code: &[u8]) -> bool {
    let word = code.rsplit(|&byte| !is_word(byte)).next().unwrap_or_default();
    matches!(
        word,
        b"return"
            | b"case"
            | b"typeof"
            | b"in"
            | b"else"
            | b"throw"
            | b"from"
            | b"import"
            | b"when"
            | b"if"
            | b"unless"
    )
}

/// Whether a `/` or `%` starts an argument: Ruby reads `match /x/` as a call, and `a / b` as a
/// division.
fn starts_argument(cursor: &Cursor) -> bool {
    cursor.before.ends_with(b" ") && !matches!(cursor.rest, [_, b' ' | b'=', ..])
}

/// The Ruby literal such as `%w(a b)` that opens here, and the length of what opens it.
fn percent_literal(rest: &[u8]) -> Option<(usize, Span)> {
    let len = if rest.get(1).is_some_and(|letter| b"qQwWiIrsx".contains(letter)) { 3 } else { 2 };
    let (nest, close): (&[u8], &[u8]) = match rest.get(len - 1)? {
        b'(' => (b"(", b")"),
        b'[' => (b"[", b"]"),
        b'{' => (b"{", b"}"),
        b'<' => (b"<", b">"),
        b'|' | b'!' | b'/' => (b"", part(rest, len - 1..len)),
        _ => return None,
    };
    Some((len, Span { nest, ..Span::long(close) }))
}

/// The word that will end the here-document announced here, and the announcement's length.
pub fn heredoc(language: Language, cursor: &Cursor) -> Option<(usize, Delimiter)> {
    if !cursor.rest.starts_with(b"<<") || cursor.before.ends_with(b"<") {
        return None;
    }
    let announcement = match language {
        Language::Shell if !regex!(r"\(\([^)]*$").is_match(cursor.code) => {
            regex!(r#"^<<-? ?\\?["']?([A-Za-z_][\w-]*)["']?"#)
        }
        Language::Ruby => regex!(r#"^<<(?:[~-]["']?([A-Za-z_]\w*)|["']?([A-Z_]+)\b)["']?"#),
        Language::Php | Language::Terraform | Language::Hash => {
            regex!(r#"^<<[<~-]?["']?([A-Z_]+)\b["']?"#)
        }
        _ => return None,
    };
    let found = announcement.captures(cursor.rest.get(..64).unwrap_or(cursor.rest))?;
    let word = found.get(1).or(found.get(2))?;
    Some((found.get_match().end(), Delimiter::new(&[word.as_bytes()])))
}
