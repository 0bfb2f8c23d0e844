//! A header's YAML as a tree that keeps each value's line and exact spelling, so that `1.10` stays
//! a version and an id of digits stays an id.

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use super::MAX_DEPTH;
use crate::types::{InputError, yaml_scalar};

#[derive(Clone, Debug)]
pub struct Node {
    pub line: usize,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// Empty for YAML's null.
    Text(String),
    List(Vec<Node>),
    Map(Vec<Pair>),
}

#[derive(Clone, Debug)]
pub struct Pair {
    pub key: String,
    pub line: usize,
    pub node: Node,
}

impl Node {
    pub fn text(text: impl Into<String>, line: usize) -> Self {
        Self { line, value: Value::Text(text.into()) }
    }

    pub fn as_text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(text.trim()),
            _ => None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.as_text() == Some("")
    }

    /// A list's items; anything else is a list of one.
    pub fn items(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            _ if self.is_empty() => &[],
            _ => std::slice::from_ref(self),
        }
    }

    pub fn error(&self, cause: impl Into<String>) -> InputError {
        InputError::new(cause).at_line(self.line)
    }

    /// The lines that give `key` this value.
    pub fn render(&self, key: &str) -> String {
        let key = yaml_scalar(key);
        match &self.value {
            Value::List(items) if !items.is_empty() => {
                let items: String =
                    items.iter().map(|item| format!("  - {}\n", item.flow())).collect();
                format!("{key}:\n{items}")
            }
            // Versions, dates and ids read better bare, and this reader keeps their spelling.
            Value::Text(text) if is_numeral(text) => format!("{key}: {text}\n"),
            _ => format!("{key}: {}\n", self.flow()),
        }
    }

    /// The value on one line, in YAML's flow style.
    fn flow(&self) -> String {
        match &self.value {
            Value::Text(text) => yaml_scalar(text),
            Value::List(items) => {
                format!("[{}]", items.iter().map(Self::flow).collect::<Vec<_>>().join(", "))
            }
            Value::Map(pairs) => {
                let pair =
                    |pair: &Pair| format!("{}: {}", yaml_scalar(&pair.key), pair.node.flow());
                format!("{{{}}}", pairs.iter().map(pair).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

fn is_numeral(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
        && !text.ends_with(':')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || ".:+-".contains(c))
}

/// Reads YAML that follows `lines_before` lines of its file. `None` if it holds no value.
pub fn read(text: &str, lines_before: usize) -> Result<Option<Node>, InputError> {
    const QUOTE: &str = "Put quotes around a value that starts with `*` or `!`, or that holds `: `. \
        Indent with spaces.";
    let mut open: Vec<(usize, Vec<Node>)> = Vec::new();
    let mut root = None;
    for step in Parser::new_from_str(text) {
        let (event, span) = step.map_err(|error| {
            let line = error.marker().line().min(text.lines().count());
            let cause = format!("the header is not valid YAML: {}", error.info());
            InputError::new(cause).at_line(lines_before + line).hint(QUOTE)
        })?;
        let line = lines_before + span.start.line();
        let refuse = |cause: &str| Err(InputError::new(cause).at_line(line).hint(QUOTE));
        let node = match event {
            Event::Alias { .. } | Event::UnresolvedAlias { .. } => {
                return refuse("`*` starts a YAML alias, which a plan may not use");
            }
            Event::Scalar { tag: Some(tag), .. }
            | Event::SequenceStart { tag: Some(tag), .. }
            | Event::MappingStart { tag: Some(tag), .. } => {
                return refuse(&format!("`{tag}` is a YAML tag, which a plan may not use"));
            }
            Event::Scalar { value, style, .. } => {
                let is_null =
                    matches!(style, ScalarStyle::Plain { .. }) && matches!(&*value, "~" | "null");
                Node::text(if is_null { "" } else { &value }, line)
            }
            Event::SequenceStart { .. } | Event::MappingStart { .. } => {
                open.push((line, Vec::new()));
                if open.len() > MAX_DEPTH {
                    let cause = format!("the header nests deeper than the limit of {MAX_DEPTH}");
                    return Err(InputError::new(cause).at_line(line));
                }
                continue;
            }
            Event::SequenceEnd { .. } => {
                let (line, items) = open.pop().unwrap_or_default();
                Node { line, value: Value::List(items) }
            }
            Event::MappingEnd { .. } => {
                let (line, items) = open.pop().unwrap_or_default();
                Node { line, value: Value::Map(pairs(items)?) }
            }
            _ => continue,
        };
        match open.last_mut() {
            Some((_, items)) => items.push(node),
            None if root.is_none() => root = Some(node),
            None => return Err(node.error("the header holds a second YAML document")),
        }
    }
    Ok(root)
}

/// Pairs a map's alternating keys and values.
fn pairs(items: Vec<Node>) -> Result<Vec<Pair>, InputError> {
    let mut items = items.into_iter();
    let mut pairs = Vec::new();
    while let (Some(key), Some(mut node)) = (items.next(), items.next()) {
        let Some(name) = key.as_text() else {
            return Err(key.error("a key must be plain text").hint("Fill in any `{{...}}`."));
        };
        if node.is_empty() {
            node.line = key.line;
        }
        pairs.push(Pair { key: name.into(), line: key.line, node });
    }
    Ok(pairs)
}
