//! What an agent's editing tool is about to do, worked out from its arguments.
//!
//! Where the result is not certain only the path is put to the gates. The mount judges the bytes.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::patch;
use crate::ops::agent::edit::{self, Edit};
use crate::ops::{Invocation, read_input};
use crate::types::RelPath;

/// The files that a tool call will change, and how.
pub(super) fn of(
    invocation: &Invocation,
    cwd: Option<&Path>,
    tool: &str,
    input: &Value,
) -> Vec<(RelPath, Edit)> {
    let text = |key| input.get(key).and_then(Value::as_str);
    let full = |name: &str| cwd.unwrap_or(&invocation.dir).join(name);
    let read = |name: &str| {
        let file = Some(full(name)).filter(|file| file.is_file())?;
        let bytes = read_input(&file, edit::MAX_BYTES).ok()?;
        String::from_utf8(bytes).ok().filter(|text| text.len() <= edit::MAX_BYTES)
    };
    let known = |content: Option<String>| content.map_or(Edit::Open, Edit::Write);
    let edits = match (tool, text("file_path").or(text("notebook_path"))) {
        ("apply_patch", _) => patch::edits(text("command").unwrap_or_default(), read),
        ("Write" | "write_file", Some(name)) => {
            vec![(name, known(text("content").map(Into::into)))]
        }
        ("Edit" | "replace", Some(name)) => vec![(name, known(replace(read(name), input)))],
        ("MultiEdit", Some(name)) => {
            let steps = input.get("edits").and_then(Value::as_array);
            let all = |steps: &Vec<Value>| {
                steps.iter().try_fold(read(name), |old, step| replace(old, step).map(Some))?
            };
            vec![(name, known(steps.and_then(all)))]
        }
        ("NotebookEdit", Some(name)) => vec![(name, Edit::Open)],
        ("Delete", Some(name)) => vec![(name, Edit::Remove)],
        _ => Vec::new(),
    };

    let locate = |(name, edit): (&str, Edit)| {
        // A write follows a link, and a removal does not.
        let followed = (edit != Edit::Remove).then(|| full(name).canonicalize().ok()).flatten();
        let file: PathBuf = followed.unwrap_or_else(|| full(name));
        Some((invocation.locate(&file).ok()?, edit))
    };
    let mut edits: Vec<_> = edits.into_iter().filter_map(locate).collect();
    if !edit::fits(&edits) {
        for (_, edit) in &mut edits {
            if *edit != Edit::Remove {
                *edit = Edit::Open;
            }
        }
    }
    edits
}

/// Applies one `old_string`/`new_string` step. `None` if its result is not certain. An empty
/// `old_string` makes a new file.
fn replace(content: Option<String>, step: &Value) -> Option<String> {
    let old = step.get("old_string")?.as_str()?;
    let new = step.get("new_string")?.as_str()?;
    if old.is_empty() {
        return content.is_none_or(|content| content.is_empty()).then(|| new.into());
    }
    let content = content?;
    let many =
        ["replace_all", "allow_multiple"].iter().any(|key| step.get(key) == Some(&true.into()));
    let count = content.matches(old).count();
    let fits = count.saturating_mul(new.len()) <= edit::MAX_BYTES;
    (fits && (count == 1 || count > 1 && many)).then(|| content.replace(old, new))
}
