//! What the feed's filter makes of the text that is typed into it.

use std::path::Path;

use crate::ledger::Filter;
use crate::ops::Invocation;
use crate::types::Result;

/// The filter for a part of a path, or for a pattern with `*` and `?` that a path ends in. Text that
/// starts with `/` or `./` names one place in the workspace.
pub fn filter(invocation: &Invocation, typed: &str) -> Result<Filter> {
    let any = Filter::default();
    let is_wild = typed.contains(['*', '?']);
    let from_root = if typed.starts_with('/') || typed.starts_with("./") {
        Some(invocation.locate(&invocation.visible_root()?.join(Path::new(typed)))?)
    } else {
        None
    };
    // A `*` takes in slashes here, and web frameworks have brackets in their names.
    let glob = |text: &str| text.replace("**/", "*").replace('[', "[[]");
    Ok(match from_root {
        Some(path) if is_wild => Filter { path_glob: Some(glob(&format!("/{path}"))), ..any },
        Some(path) => Filter { path: Some(path), ..any },
        None if is_wild => Filter { path_glob: Some(format!("*/{}", glob(typed))), ..any },
        None => Filter { path_glob: Some(format!("*{}*", glob(typed))), ..any },
    })
}
