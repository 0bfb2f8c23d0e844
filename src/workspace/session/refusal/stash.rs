//! Telling a refused `git stash` where its work now is.

use crate::workspace::Process;
use crate::workspace::session::git_dir::GitDir;
use crate::workspace::session::quirks;

/// Names the stash that a refused process's `git stash` has made or is applying, if it is part of
/// one, and says how to get at its work.
pub fn advice(refused: &Process, git: &GitDir) -> Option<String> {
    let gits = refused.ancestry().take_while(quirks::is_git);
    let arguments = gits.map(|git| git.arguments()).find(|it| it.iter().any(|it| it == "stash"))?;
    if arguments.iter().any(|it| ["apply", "pop", "branch"].contains(&it.as_str())) {
        let is_id = |it: &&String| it.len() >= 40 && it.bytes().all(|it| it.is_ascii_hexdigit());
        let by_id = arguments.iter().find(is_id).map(|id| unlisted(id));
        return by_id.or(Some("The stash keeps its work.".into()));
    }
    Some(format!(
        "stash@{{0}} ({}) keeps its work. If it took untracked files, they come back with \
         `git restore --overlay --source=stash^3 .`.",
        short(&git.common().read("refs/stash")?)
    ))
}

/// The advice for a stash that `git stash list` may not have.
pub fn unlisted(id: &str) -> String {
    let id = short(id);
    format!("The stash {id} holds uncommitted work; `git stash store {id}` keeps it.")
}

pub fn short(id: &str) -> String {
    id.chars().take(12).collect()
}
