//! Headers that are not YAML front matter: keys in an HTML comment, or bare keys under a title.

use super::key::Key;
use super::markdown::{heading, key_line, list_item, path_in};
use super::yaml::{self, Node, Pair, Value};
use crate::types::InputError;

type Body = Vec<(usize, String)>;

/// Takes the known keys out of the top of the text. All else stays in the body.
pub fn read(lines: &[&str]) -> Result<(Vec<Pair>, Body), InputError> {
    let mut pairs = Vec::<Pair>::new();
    let mut body = Body::new();
    let mut in_comment = false;
    let mut seen_bare_key = false;
    let mut rest = lines;
    while let [line, below @ ..] = rest {
        let number = lines.len() - below.len();
        let mut taken = 1;
        if let Some((name, inline)) = key_line(line) {
            seen_bare_key |= !in_comment && !line.starts_with("<!--");
            in_comment = (in_comment || line.starts_with("<!--")) && !line.contains("-->");
            taken += continuation(below, inline.is_empty());
            if let Some(key) = Key::named(name) {
                let more = below.get(..taken - 1).unwrap_or_default();
                let node = value(key, inline, more, number)?;
                let repeats = |earlier: &Pair| {
                    let texts = earlier.node.as_text().zip(node.as_text());
                    Key::named(&earlier.key) == Some(key) && texts.is_some_and(|(a, b)| a == b)
                };
                if !pairs.iter().take(Key::ALL.len()).any(repeats) {
                    pairs.push(Pair { key: name.into(), line: number, node });
                }
                // The comment's other lines still need both of its ends.
                match (line.starts_with("<!--"), line.contains("-->")) {
                    (true, false) => body.push((number, "<!--".into())),
                    (false, true) => body.push((number, "-->".into())),
                    _ => {}
                }
                rest = rest.get(taken..).unwrap_or_default();
                continue;
            }
            Key::refuse_near_miss(name, number)?;
        } else if in_comment || line.trim_start().starts_with("<!--") {
            in_comment = !line.contains("-->");
        } else if !(is_filler(line) || (heading(line).is_some() && !seen_bare_key)) {
            break;
        }
        body.extend((number..).zip(rest.iter().take(taken).map(|line| line.to_string())));
        rest = rest.get(taken..).unwrap_or_default();
    }
    body.extend((lines.len() - rest.len() + 1..).zip(rest.iter().map(|line| line.to_string())));
    Ok((pairs, body))
}

/// Whether a line is blank, a rule, an underline or a fence, any of which may surround a header.
fn is_filler(line: &str) -> bool {
    line.trim().chars().all(|c| "-=".contains(c)) || line.starts_with("```")
}

/// How many of the lines below a key belong to its value.
fn continuation(below: &[&str], starts_below: bool) -> usize {
    let blank = below.iter().take_while(|line| starts_below && line.trim().is_empty()).count();
    let skipped =
        if below.get(blank).is_some_and(|line| list_item(line).is_some()) { blank } else { 0 };
    let belongs = |line: &&&str| {
        let is_text = starts_below && key_line(line).is_none() && heading(line).is_none();
        let is_nested = line.starts_with([' ', '\t']) || list_item(line).is_some();
        !is_filler(line) && !line.contains("-->") && (is_nested || is_text)
    };
    skipped + below.iter().skip(skipped).take_while(belongs).count()
}

/// Reads a key's value. People write these values as Markdown, not YAML: `- **/*.rs` and `Fix #12:
/// crash` need no quotes.
fn value(key: Key, inline: &str, more: &[&str], line: usize) -> Result<Node, InputError> {
    let is_quoted = inline.starts_with(['"', '\'']) && inline.ends_with(['"', '\'']);
    let is_yaml = is_quoted || matches!(inline, "|" | ">" | "|-" | ">-");
    if is_yaml || key == Key::Phases || (key.is_list() && inline.starts_with('[')) {
        let text = format!("key: {inline}\n{}", more.join("\n"));
        if let Some(Node { value: Value::Map(mut pairs), .. }) = yaml::read(&text, line - 1)?
            && let Some(pair) = pairs.pop().filter(|_| pairs.is_empty())
        {
            return Ok(pair.node);
        }
        return Err(InputError::new(format!("{key}'s value must be indented")).at_line(line));
    }
    // Only a purpose is free text, in which `#` need not start a comment.
    let inline = match inline.split_once(" # ") {
        Some((value, _)) if key != Key::Purpose => value.trim_end(),
        _ => inline,
    };
    let lines = (line..).zip([inline].into_iter().chain(more.iter().map(|line| line.trim())));
    let lines = lines.filter(|(_, text)| !text.is_empty());
    if !key.is_list() {
        return Ok(Node::text(lines.map(|(_, text)| text).collect::<Vec<_>>().join(" "), line));
    }
    let items = lines.map(|(line, text)| {
        let item = list_item(text).unwrap_or(text);
        Node::text(if key == Key::Scope { path_in(item) } else { item.trim_matches('`') }, line)
    });
    let items: Vec<Node> = items.collect();
    Ok(if items.is_empty() {
        Node::text("", line)
    } else {
        Node { line, value: Value::List(items) }
    })
}
