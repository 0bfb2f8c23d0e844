//! The tags of a page, and what a strict Content Security Policy would block in them.

use super::span::Delimiter;
use crate::inspect::builtin::Builtin;
use crate::inspect::hit::{Hit, fingerprint};
use crate::inspect::language::Language;

/// How much of a name or a value is remembered.
const MAX_TEXT_BYTES: usize = 80;

/// What follows the bytes that were read.
pub enum Next {
    Markup,
    Comment,
    /// Code, up to this end tag.
    Code(Language, &'static [u8]),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Text,
    TagName,
    Name,
    AfterName,
    BeforeValue,
    /// Ended by this quote, or else by white space.
    Value(Option<u8>),
}

#[derive(Clone)]
pub struct Markup {
    /// Whether a browser gets this markup as it is.
    served: bool,
    distrusted: Option<Delimiter>,
    state: State,
    tag: Vec<u8>,
    tag_offset: u64,
    name: Vec<u8>,
    name_offset: u64,
    value: Vec<u8>,
    /// The tag has a `src` or a `nonce`.
    permitted: bool,
    /// The tag's `type` is not that of a script.
    data: bool,
}

impl Markup {
    pub fn new(served: bool, distrusted: Option<Delimiter>) -> Self {
        Self {
            served,
            distrusted,
            state: State::Text,
            tag: Vec::new(),
            tag_offset: 0,
            name: Vec::new(),
            name_offset: 0,
            value: Vec::new(),
            permitted: false,
            data: false,
        }
    }

    pub fn open_quote(&self) -> Option<Delimiter> {
        let State::Value(Some(quote)) = self.state else { return None };
        Some(Delimiter::new(&[&[quote]]))
    }

    /// Reads some of `own`, which is the start of `rest`, and says how much.
    pub fn read(
        &mut self,
        own: &[u8],
        rest: &[u8],
        offset: u64,
        hits: &mut Vec<Hit>,
    ) -> (usize, Next) {
        if self.state == State::Text {
            return match rest {
                [b'<', b'!', b'-', b'-', ..] => (4, Next::Comment),
                [b'<', letter, ..] if letter.is_ascii_alphabetic() => {
                    self.tag.clear();
                    self.state = State::TagName;
                    self.tag_offset = offset;
                    self.permitted = false;
                    self.data = false;
                    (1, Next::Markup)
                }
                _ => (memchr::memchr(b'<', own).unwrap_or(own.len()).max(1), Next::Markup),
            };
        }
        for (index, &byte) in own.iter().enumerate() {
            if byte == b'>' && !matches!(self.state, State::Value(Some(_))) {
                return (index + 1, self.end_tag(hits));
            }
            self.state = self.after(byte.to_ascii_lowercase(), offset + index as u64, hits);
        }
        (own.len(), Next::Markup)
    }

    /// The state that follows one more byte of a tag.
    fn after(&mut self, byte: u8, offset: u64, hits: &mut Vec<Hit>) -> State {
        let keep = |text: &mut Vec<u8>| {
            text.extend((text.len() < MAX_TEXT_BYTES && byte > b' ').then_some(byte))
        };
        match (self.state, byte) {
            (State::Value(Some(quote)), _) if byte == quote => self.end_attribute(hits),
            (State::Value(Some(_)), b'\n') if self.open_quote() == self.distrusted => {
                self.end_attribute(hits)
            }
            (State::Value(None), ..=b' ') => self.end_attribute(hits),
            (State::Value(_), _) => {
                keep(&mut self.value);
                self.state
            }
            (State::BeforeValue, ..=b' ') => State::BeforeValue,
            (State::BeforeValue, b'"' | b'\'') => State::Value(Some(byte)),
            (State::BeforeValue, _) => {
                keep(&mut self.value);
                State::Value(None)
            }
            (_, ..=b' ' | b'/') => State::AfterName,
            (State::TagName | State::Text, _) => {
                keep(&mut self.tag);
                State::TagName
            }
            (_, b'=') => State::BeforeValue,
            (State::AfterName, _) => {
                self.end_attribute(hits);
                self.name_offset = offset;
                keep(&mut self.name);
                State::Name
            }
            (State::Name, _) => {
                keep(&mut self.name);
                State::Name
            }
        }
    }

    fn end_attribute(&mut self, hits: &mut Vec<Hit>) -> State {
        let name = self.name.as_slice();
        let value = self.value.as_slice();
        self.permitted |= matches!(name, b"src" | b"nonce");
        self.data |= name == b"type" && !regex!("^$|script|^module$|^importmap$").is_match(value);
        let rule = match name {
            _ if value.is_empty() || !self.served => None,
            b"style" => Some(Builtin::InlineStyle),
            b"once" | b"only" | b"online" | b"onboarding" => None,
            [b'o', b'n', _, _, ..] if name.iter().all(u8::is_ascii_alphabetic) => {
                Some(Builtin::EventHandler)
            }
            b"href" | b"src" | b"action" | b"formaction" | b"data" | b"xlink:href" => {
                value.starts_with(b"javascript:").then_some(Builtin::JavascriptUrl)
            }
            _ => None,
        };
        hits.extend(rule.map(|rule| Hit::of(rule, self.name_offset, fingerprint(value))));
        self.name.clear();
        self.value.clear();
        State::AfterName
    }

    fn end_tag(&mut self, hits: &mut Vec<Hit>) -> Next {
        self.end_attribute(hits);
        self.state = State::Text;
        let (rule, next) = match self.tag.as_slice() {
            b"script" if !self.data => {
                (Builtin::InlineScript, Next::Code(Language::JavaScript, b"</script"))
            }
            b"style" => (Builtin::InlineStyle, Next::Code(Language::Css, b"</style")),
            _ => return Next::Markup,
        };
        if self.served && !self.permitted {
            hits.push(Hit::of(rule, self.tag_offset, 0));
        }
        next
    }
}
