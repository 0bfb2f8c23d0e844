//! Everything that would stop a proposal's approval, found in one pass.

use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::civil::Time;

use super::complete::Completion;
use super::document::Document;
use super::fields::phase_value;
use super::key::Key;
use super::yaml::{Node, Value};
use super::{MAX_PHASES, dates, markdown};
use crate::types::{Domains, InputError, Pattern, Scope};

/// The most faults that are reported. More would bury the first, which is often the cause of the
/// rest.
const MAX_REPORTED: usize = 100;

/// The faults in the order of their lines; none if the proposal can be approved.
pub fn lint(bytes: &[u8], domains: &Domains, now: Timestamp) -> Vec<InputError> {
    let completion = match Completion::new(bytes, now) {
        Ok(completion) => completion,
        Err(error) => return vec![error],
    };
    let document = &completion.document;
    let mut errors = completion.finish().err().unwrap_or_default();
    check_scopes(document, domains, &mut errors);
    errors.extend(check_expiry(document, now));
    for field in &document.fields {
        check_finished(&field.pair.node, &mut errors);
    }
    for (number, line) in markdown::prose(&document.body) {
        errors.extend(leftover_in(line).map(|text| unfinished(text, number)));
    }
    let mut seen = BTreeSet::new();
    errors.retain(|error| seen.insert((error.line, error.cause.clone())));
    errors.sort_by_key(|error| error.line);
    errors.truncate(MAX_REPORTED);
    errors
}

fn check_scopes(document: &Document, domains: &Domains, errors: &mut Vec<InputError>) {
    let whole = document.get(Key::Scope).and_then(|node| compile(node, domains, errors));
    let phases = document.get(Key::Phases).map(Node::items).unwrap_or_default();
    for node in phases.iter().take(MAX_PHASES).filter_map(|phase| phase_value(phase, "scope")) {
        let (Some(_), Some(whole)) = (compile(node, domains, errors), &whole) else { continue };
        for (item, text) in node.items().iter().filter_map(|item| Some((item, item.as_text()?))) {
            let is_path = !text.starts_with('!') && !Scope::is_domain_name(text);
            let pattern = Pattern::narrow(text).ok().filter(|_| is_path);
            let path = pattern.as_ref().and_then(Pattern::literal);
            if path.is_some_and(|path| !whole.covers(path) && !whole.leads_to(path)) {
                let cause = format!("a phase's `{text}` is outside the plan's SCOPE");
                errors.push(item.error(cause).hint("Add it to SCOPE too."));
            }
        }
    }
}

/// Compiles a scope, and reports each bad entry at its own line.
fn compile(node: &Node, domains: &Domains, errors: &mut Vec<InputError>) -> Option<Scope> {
    let items = node.items().iter().filter(|item| !item.is_empty());
    let (lines, entries): (Vec<usize>, Vec<String>) =
        items.filter_map(|item| Some((item.line, item.as_text()?.to_string()))).unzip();
    let scope = Scope::compile(&entries, domains).ok();
    if scope.is_none() && entries.len() <= Scope::MAX_ENTRIES {
        for (entry, line) in entries.chunks(1).zip(lines) {
            errors.extend(Scope::compile(entry, domains).err().map(|error| error.at_line(line)));
        }
    }
    scope
}

fn check_expiry(document: &Document, now: Timestamp) -> Option<InputError> {
    let node = document.get(Key::Expires)?;
    let text = node.as_text()?;
    (dates::read(text, Time::MAX).ok()? < now).then(|| {
        node.error(format!("the plan expired on {text}"))
            .hint("Set a later date, or remove EXPIRES.")
    })
}

/// Reports each value that is still a marker or a template's blank.
fn check_finished(node: &Node, errors: &mut Vec<InputError>) {
    match &node.value {
        Value::Text(text) => {
            let text = text.trim();
            let is_blank = text == "..." || (text.starts_with('<') && is_enclosed(text));
            if is_blank || is_leftover(text) {
                errors.push(unfinished(text, node.line));
            }
        }
        Value::List(items) => items.iter().for_each(|item| check_finished(item, errors)),
        Value::Map(pairs) => pairs.iter().for_each(|pair| check_finished(&pair.node, errors)),
    }
}

fn unfinished(text: &str, line: usize) -> InputError {
    let text: String = text.chars().take(60).collect();
    InputError::new(format!("the plan is unfinished: `{text}`"))
        .at_line(line)
        .hint("Fill it in or remove it. If the plan is about such text, put it in `backticks`.")
}

const MARKERS: [&str; 6] = ["TODO", "TBD", "TBC", "FIXME", "XXX", "???"];

/// The line's text, if it has a marker such as TBD in place of content. A sentence that only speaks
/// of a marker does not count.
fn leftover_in(line: &str) -> Option<&str> {
    if markdown::heading(line).is_some() {
        return None;
    }
    let line = line.trim().trim_start_matches("<!--").trim_end_matches("-->").trim();
    let line = markdown::list_item(line).unwrap_or(line);
    let line = line.strip_prefix("[ ] ").unwrap_or(line);
    let label = line.split_once([':', '(']).map(|(label, _)| label.trim_matches('*'));
    let value = line.split_once(':').map(|(_, value)| value);
    let cells = line.strip_prefix('|').into_iter().flat_map(|row| row.split('|'));
    let is_open = [" is TBD", " are TBD", "(TBD)", "[TBD]", "[TODO]"]
        .iter()
        .any(|end| line.trim_end_matches('.').ends_with(end));
    let found = is_open
        || label.is_some_and(|label| MARKERS.contains(&label))
        || [line].into_iter().chain(value).chain(cells).any(is_leftover);
    found.then_some(line)
}

/// Whether this whole value is a marker or a template's blank.
fn is_leftover(value: &str) -> bool {
    const PROMPTS: [&str; 9] =
        ["describe", "insert", "fill", "your", "placeholder", "replace", "enter", "todo", "tbd"];
    let value = value.trim_matches([' ', '*', '_', '.']);
    let first_word = value.split(|c: char| !c.is_alphabetic()).find(|word| !word.is_empty());
    let prompts = first_word.is_some_and(|word| PROMPTS.contains(&word.to_lowercase().as_str()));
    MARKERS.contains(&value)
        || value.eq_ignore_ascii_case("tbd")
        || value.get(..11).is_some_and(|start| start.eq_ignore_ascii_case("lorem ipsum"))
        || (is_enclosed(value) && (prompts || value.starts_with("{{")))
}

fn is_enclosed(value: &str) -> bool {
    [("<", ">"), ("[", "]"), ("{{", "}}")].iter().any(|(open, close)| {
        let inside = value.strip_prefix(open).and_then(|rest| rest.strip_suffix(close));
        inside.is_some_and(|inside| !inside.contains(close))
    })
}
