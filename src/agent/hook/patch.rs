//! Codex's patches, applied in memory.

use std::collections::HashSet;

use crate::ops::agent::edit::Edit;

const END_OF_FILE: &str = "*** End of File";

/// Each file that the patch names, with what becomes of it.
pub(super) fn edits(patch: &str, read: impl Fn(&str) -> Option<String>) -> Vec<(&str, Edit)> {
    let lines: Vec<_> = patch.lines().collect();
    let in_section = |_: &&str, next: &&str| {
        !next.starts_with("*** ") || next.starts_with("*** Move to: ") || *next == END_OF_FILE
    };
    let mut edits = Vec::new();
    let mut seen = HashSet::new();
    for section in lines.chunk_by(in_section) {
        let Some((header, body)) = section.split_first() else { continue };
        let Some((verb, name)) = header.split_once(" File: ") else { continue };
        let name = name.trim();
        let moved = body.first().and_then(|line| line.strip_prefix("*** Move to: "));
        // A second change to a file starts from the first one's result.
        let is_first = seen.insert(name);
        let content = match (verb, moved) {
            ("*** Delete", _) => {
                edits.push((name, Edit::Remove));
                continue;
            }
            // The mount judges what arrives against the file that leaves.
            (_, Some(to)) => {
                edits.extend([(to.trim(), Edit::Open), (name, Edit::Remove)]);
                continue;
            }
            ("*** Add", _) => {
                body.iter().map(|line| Some(format!("{}\n", line.strip_prefix('+')?))).collect()
            }
            _ => read(name).filter(|_| is_first).and_then(|old| update(&old, body)),
        };
        edits.push((name, content.map_or(Edit::Open, Edit::Write)));
    }
    // A file may also be moved by deleting it and adding another.
    if edits.iter().any(|(_, edit)| *edit == Edit::Remove) {
        for (name, edit) in &mut edits {
            if matches!(edit, Edit::Write(_)) && read(name).is_none() {
                *edit = Edit::Open;
            }
        }
    }
    edits
}

/// Applies a file's hunks. `None` unless each matches exactly: Codex also tries looser matches,
/// whose result is not known here.
fn update(old: &str, body: &[&str]) -> Option<String> {
    let old = if old.is_empty() || old.ends_with('\n') {
        format!("\n{old}")
    } else {
        format!("\n{old}\n")
    };
    // `at` is the line end before the first line that is still to be looked at.
    let mut new = String::new();
    let mut at = 0;
    let mut appended = String::new();
    let mut advance = |find: &str, put: &str, last: bool| {
        let rest = old.get(at..)?;
        let needle = format!("\n{find}");
        let start = if last { rest.strip_suffix(&needle)?.len() } else { rest.find(&needle)? };
        new.extend([rest.get(1..=start).unwrap_or_default(), put]);
        at += start + find.len();
        Some(())
    };
    for hunk in body.chunk_by(|_, next| !next.starts_with("@@")) {
        let mut before = String::new();
        let mut after = String::new();
        for line in hunk.iter().filter(|line| !matches!(**line, "@@" | END_OF_FILE)) {
            if let Some(anchor) = line.strip_prefix("@@ ").map(|anchor| format!("{anchor}\n")) {
                advance(&anchor, &anchor, false)?;
                continue;
            }
            let (sign, text) = if line.is_empty() { (" ", "") } else { line.split_at_checked(1)? };
            match sign {
                " " => {
                    before.extend([text, "\n"]);
                    after.extend([text, "\n"]);
                }
                "-" => before.extend([text, "\n"]),
                "+" => after.extend([text, "\n"]),
                _ => return None,
            }
        }
        if before.is_empty() {
            appended.push_str(&after)
        } else {
            advance(&before, &after, hunk.last() == Some(&END_OF_FILE))?
        }
    }
    Some(new + old.get(at + 1..)? + &appended)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn updated(body: &str) -> Option<String> {
        update("a\nx\nb\nx", &body.lines().collect::<Vec<_>>())
    }

    #[test]
    fn hunks_apply_in_order_from_their_anchors() {
        assert_eq!(updated("@@\n-x\n+1").unwrap(), "a\n1\nb\nx\n");
        assert_eq!(updated("@@ b\n-x\n+1").unwrap(), "a\nx\nb\n1\n");
        assert_eq!(updated("-a\n+0\n@@\n-x\n@@\n b\n+2").unwrap(), "0\nb\n2\nx\n");
        assert_eq!(updated("@@\n-x\n+1\n*** End of File").unwrap(), "a\nx\nb\n1\n");
        assert_eq!(updated("@@\n+z").unwrap(), "a\nx\nb\nx\nz\n");
        assert_eq!(updated("@@\n-missing\n+1"), None);
    }

    #[test]
    fn a_move_is_judged_by_its_paths() {
        let patch =
            "*** Begin Patch\n*** Update File: a\n*** Move to: b\n@@\n-x\n+y\n*** End Patch";
        assert_eq!(edits(patch, |_| Some("x\n".into())), [("b", Edit::Open), ("a", Edit::Remove)]);
    }
}
