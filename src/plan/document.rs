//! A plan's text as header fields and a body, which can be edited and written out again.

use std::ops::Range;

use super::key::Key;
use super::yaml::{self, Node, Pair, Value};
use super::{MAX_BYTES, loose_header};
use crate::types::{InputError, decode};

pub struct Field {
    pub key: Option<Key>,
    pub pair: Pair,
    /// Its lines as written, with the comments after it, for as long as its value is unchanged.
    source: Option<String>,
}

pub struct Document {
    pub fields: Vec<Field>,
    /// The lines outside the header, with their numbers.
    pub body: Vec<(usize, String)>,
    /// Comments above the first key.
    preamble: String,
    front_matter: bool,
}

impl Document {
    pub fn read(bytes: &[u8]) -> Result<Self, InputError> {
        let document = Self::split(bytes)?;
        document.check_keys().map(|()| document)
    }

    /// Reads all but NETWORK, SECRETS, PUSH and names close to them. A plan that was signed before
    /// those keys had a meaning may hold anything there.
    pub fn read_without_reach(bytes: &[u8]) -> Result<Self, InputError> {
        let mut document = Self::split(bytes)?;
        document.fields.retain(|field| !Key::near(&field.pair.key).is_some_and(Key::is_reach));
        document.check_keys().map(|()| document)
    }

    fn split(bytes: &[u8]) -> Result<Self, InputError> {
        let text = decode(bytes, "plan", MAX_BYTES)?;
        let lines: Vec<&str> = text.lines().collect();
        let Some(start) = lines.iter().position(|line| !line.trim().is_empty()) else {
            return Err(InputError::new("the plan is empty")
                .hint("`kaizafs plan new --purpose TEXT --scope GLOB` writes a proposal."));
        };
        let mut document = if lines.get(start).is_some_and(|line| line.trim_end() == "---") {
            Self::with_front_matter(&lines, start)?
        } else {
            let (pairs, body) = loose_header::read(&lines)?;
            let fields = pairs.into_iter().map(|pair| Field::new(pair, None)).collect();
            Self { fields, body, preamble: String::new(), front_matter: false }
        };
        // UTF-16 has NUL bytes, which would hide the plan from grep and the check for credentials.
        document.front_matter &= !bytes.contains(&0);
        Ok(document)
    }

    fn with_front_matter(lines: &[&str], start: usize) -> Result<Self, InputError> {
        let is_end = |line: &&str| matches!(line.trim_end(), "---" | "...");
        let Some(length) = lines.iter().skip(start + 1).position(is_end) else {
            return Err(InputError::new("the header that starts here never ends")
                .at_line(start + 1)
                .hint("Add a `---` line after its last key."));
        };
        let first = start + 1;
        let end = start + 1 + length;
        let join = |range: Range<usize>| -> String {
            lines.get(range).unwrap_or_default().iter().flat_map(|line| [line, "\n"]).collect()
        };
        let pairs = match yaml::read(&join(first..end), first)? {
            Some(Node { value: Value::Map(pairs), .. }) => pairs,
            Some(node) if !node.is_empty() => {
                return Err(node.error("the header is not made of `KEY: value` lines"));
            }
            _ => Vec::new(),
        };

        // Lines can be kept as written only if each key starts one, unlike in `{a: 1, b: 2}`.
        let starts: Vec<usize> = pairs.iter().map(|pair| pair.line - 1).chain([end]).collect();
        let starts_line =
            |pair: &Pair| lines.get(pair.line - 1).is_some_and(|line| line.starts_with(&pair.key));
        let above = join(first..starts.first().copied().unwrap_or(end));
        let keep = pairs.iter().all(starts_line)
            && starts.is_sorted_by(|a, b| a < b)
            && above.lines().all(|line| line.trim().is_empty() || line.trim().starts_with('#'));
        let ends = starts.iter().skip(1);
        let fields = pairs.into_iter().zip(ends).map(|(pair, &end)| {
            let source = keep.then(|| join(pair.line - 1..end));
            Field::new(pair, source)
        });
        let body = lines.iter().enumerate().skip(end + 1);
        Ok(Self {
            fields: fields.collect(),
            body: body.map(|(index, line)| (index + 1, line.to_string())).collect(),
            preamble: if keep { above } else { String::new() },
            front_matter: true,
        })
    }

    /// Fails if a known key is repeated, or an unknown one is misspelt.
    fn check_keys(&self) -> Result<(), InputError> {
        let mut seen = std::collections::BTreeMap::new();
        for Field { key, pair, .. } in &self.fields {
            let Some(key) = key else {
                Key::refuse_near_miss(&pair.key, pair.line)?;
                continue;
            };
            if let Some(earlier) = seen.insert(*key, pair.line) {
                let cause = format!("{key} is given twice, here and on line {earlier}");
                return Err(InputError::new(cause).at_line(pair.line).hint("Keep one."));
            }
        }
        Ok(())
    }

    /// Whether the header is UTF-8 YAML between `---` lines, as a stored plan's must be.
    pub fn is_front_matter(&self) -> bool {
        self.front_matter
    }

    /// A key's value, unless it is missing or blank.
    pub fn get(&self, key: Key) -> Option<&Node> {
        let field = self.fields.iter().find(|field| field.key == Some(key))?;
        Some(&field.pair.node).filter(|node| !node.is_empty())
    }

    pub fn text(&self, key: Key) -> Option<&str> {
        self.get(key)?.as_text()
    }

    pub fn set_text(&mut self, key: Key, text: impl Into<String>) {
        let line = self.get(key).map_or(1, |node| node.line);
        self.set(key, Node::text(text, line));
    }

    /// Replaces or adds a key. A new key goes before the first one that usually follows it.
    pub fn set(&mut self, key: Key, node: Node) {
        let mut field = Field::new(Pair { key: key.to_string(), line: node.line, node }, None);
        if let Some(old) = self.fields.iter_mut().find(|old| old.key == Some(key)) {
            let below = old.source.iter().flat_map(|source| source.lines().skip(1));
            let comments: String =
                below.filter(|line| line.starts_with('#')).flat_map(|line| [line, "\n"]).collect();
            field.source = Some(field.render() + &comments);
            *old = field;
            return;
        }
        let after = self.fields.iter().position(|other| other.key > Some(key));
        self.fields.insert(after.unwrap_or(self.fields.len()), field);
    }

    pub fn render(&self) -> String {
        let fields: String = self.fields.iter().map(Field::render).collect();
        let body: String = self.body.iter().flat_map(|(_, line)| [line, "\n"]).collect();
        format!("---\n{}{fields}---\n{body}", self.preamble)
    }
}

impl Field {
    fn new(pair: Pair, source: Option<String>) -> Self {
        Self { key: Key::named(&pair.key), pair, source }
    }

    fn render(&self) -> String {
        self.source.clone().unwrap_or_else(|| match self.key {
            Some(key) => self.pair.node.render(&key.to_string()),
            None => self.pair.node.render(&self.pair.key),
        })
    }
}
