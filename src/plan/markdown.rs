//! The little of a plan's Markdown that bears on its header.

use super::yaml::Node;

/// A heading's text, if the line is one.
pub fn heading(line: &str) -> Option<&str> {
    let title = line.strip_prefix('#')?.trim_start_matches('#');
    (title.is_empty() || title.starts_with([' ', '\t'])).then(|| title.trim())
}

/// A list item's text, if the line is one.
pub fn list_item(line: &str) -> Option<&str> {
    let line = line.trim();
    let unnumbered = line.trim_start_matches(|c: char| c.is_ascii_digit());
    let item = if unnumbered.len() < line.len() {
        unnumbered.strip_prefix(['.', ')'])
    } else {
        line.strip_prefix(['-', '*', '+', '•'])
    };
    item.filter(|item| item.starts_with([' ', '\t'])).map(str::trim)
}

/// Splits a `KEY: value` line, also one in bold or at either end of a comment.
pub fn key_line(line: &str) -> Option<(&str, &str)> {
    let line = line.strip_prefix("<!--").map_or(line, str::trim_start);
    let line = line.trim_end();
    let (name, value) = line.strip_suffix("-->").unwrap_or(line).split_once(':')?;
    let value = if name.starts_with("**") && !name.ends_with("**") {
        value.strip_prefix("**")?
    } else {
        value
    };
    let name = name.trim_matches('*').trim_end();
    let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || " _-".contains(c))
        && name.split(' ').count() <= 3;
    is_name.then(|| (name, value.trim()))
}

/// The path in a list item, without its quotes or the remark after it.
pub fn path_in(item: &str) -> &str {
    for quote in ['`', '"', '\''] {
        if let Some((path, rest)) = item.strip_prefix(quote).and_then(|rest| rest.split_once(quote))
        {
            // A second path is no remark, and the whole item is then refused as prose.
            return if rest.trim_start_matches([',', ' ']).starts_with(quote) {
                item
            } else {
                path
            };
        }
    }
    let is_bracketed = item.ends_with(')');
    let starts = [" (", " - ", " – ", " — ", " # "].into_iter().skip(usize::from(!is_bracketed));
    let end = starts.filter_map(|start| item.find(start)).min();
    end.and_then(|end| item.get(..end)).unwrap_or(item).trim_end()
}

/// The lines outside code fences.
pub fn prose(body: &[(usize, String)]) -> impl Iterator<Item = (usize, &str)> {
    let mut fence: Option<&str> = None;
    body.iter().map(|(number, line)| (*number, line.as_str())).filter(move |(_, line)| {
        let mark = ["```", "~~~"].into_iter().find(|mark| line.trim_start().starts_with(mark));
        let outside = fence.is_none() && mark.is_none();
        if mark.is_some() && (fence.is_none() || fence == mark) {
            fence = fence.xor(mark);
        }
        outside
    })
}

/// The first list under a "Path Allowlist" heading.
pub fn path_allowlist(body: &[(usize, String)]) -> Vec<Node> {
    let is_start = |line: &str| {
        let title = heading(line).map(|title| title.trim_matches(|c: char| !c.is_alphabetic()));
        title.is_some_and(|title| title.eq_ignore_ascii_case("path allowlist"))
    };
    let section = prose(body).skip_while(|(_, line)| !is_start(line)).skip(1);
    let section = section.take_while(|(_, line)| heading(line).is_none());
    // Text after the list may introduce another, such as the paths that are forbidden.
    let list = section.filter(|(_, line)| !line.trim().is_empty());
    let list = list.skip_while(|(_, line)| list_item(line).is_none());
    list.map_while(|(number, line)| Some(Node::text(path_in(list_item(line)?), number))).collect()
}

/// The title if it says something, else the first sentence.
pub fn summary(body: &[(usize, String)]) -> Option<&str> {
    const GENERIC: [&str; 5] = ["", "plan", "plan metadata", "proposal", "implementation plan"];
    let mut in_comment = false;
    let mut lines = prose(body).map(|(_, line)| line.trim()).filter(|line| {
        let inside = in_comment || line.starts_with("<!--");
        in_comment = inside && !line.contains("-->");
        !inside && !line.is_empty()
    });
    let first = lines.next()?;
    let title = heading(first).filter(|title| !GENERIC.contains(&title.to_lowercase().as_str()));
    title.or_else(|| {
        let is_sentence =
            |line: &&str| line.starts_with(char::is_alphabetic) && key_line(line).is_none();
        let line = [first].into_iter().chain(lines).find(is_sentence)?;
        line.split_inclusive(". ").next().map(str::trim)
    })
}
