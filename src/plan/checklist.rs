//! Markdown checklists: the one that a plan starts its task with, and what has become of it.

use super::document::Document;
use super::markdown::{list_item, prose};

/// Each item, and whether it is ticked.
fn boxes(lines: &[(usize, String)]) -> impl Iterator<Item = (bool, &str)> {
    prose(lines).filter_map(|(_, line)| {
        let (mark, text) = list_item(line)?.split_at_checked(3)?;
        let is_box = matches!(mark, "[ ]" | "[x]" | "[X]") && text.starts_with([' ', '\t']);
        is_box.then(|| (mark != "[ ]", text.trim()))
    })
}

/// The items of a checklist, each with whether it is ticked.
pub fn checklist(bytes: &[u8]) -> Vec<(bool, String)> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let lines: Vec<_> = text.lines().map(String::from).enumerate().collect();
    boxes(&lines).map(|(done, text)| (done, text.to_owned())).collect()
}

/// A stored plan's own checklist, or else its numbered steps.
pub fn steps(stored: &[u8]) -> Vec<(bool, String)> {
    let body =
        Document::read_without_reach(stored).map(|document| document.body).unwrap_or_default();
    let numbered = prose(&body).filter(|(_, line)| line.starts_with(|c: char| c.is_ascii_digit()));
    let mut steps: Vec<_> = boxes(&body).collect();
    if steps.is_empty() {
        steps.extend(numbered.filter_map(|(_, line)| Some((false, list_item(line)?))));
    }
    steps.into_iter().map(|(done, text)| (done, text.to_owned())).collect()
}
