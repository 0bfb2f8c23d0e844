//! The one notice for a git step that is dropped: what was refused, where git stands, and how to go on.

use crate::types::{Code, Refusal, Scope};
use crate::workspace::session::git_dir::GitDir;

/// How many further paths a notice names.
const MOST_NAMED: usize = 20;

/// Makes one refusal of all of a step's. `first` leads it, and `others` are named after.
pub fn for_step(first: &Refusal, others: &[&Refusal], git: &GitDir) -> Refusal {
    let (named, more) = others.split_at(others.len().min(MOST_NAMED));
    let mut reason = first.reason.clone();
    if !named.is_empty() {
        let name = |it: &&Refusal| format!("{} ({})", it.path.clone().unwrap_or_default(), it.code);
        reason +=
            &format!(" Also refused: {}", named.iter().map(name).collect::<Vec<_>>().join(", "));
        reason += &if more.is_empty() { ".".into() } else { format!(", and {} more.", more.len()) };
    }
    reason += " This step of git's is dropped, so nothing changed in it.";

    let mut hint = first.hint.clone();
    if hint.contains("kaizafs plan extend") {
        let lacking =
            named.iter().filter(|it| matches!(it.code, Code::OutOfScope | Code::ProtectedPath));
        for entry in lacking.filter_map(|it| it.path.as_ref().map(Scope::entry_for)) {
            hint += &format!(" {}", shlex::try_quote(&entry).unwrap_or_default());
        }
    }
    let mut sentences = ways_on(git);
    if first.code != Code::Immutable {
        sentences.push(
            "For your own git work, use `kaizafs run --role operator --purpose TEXT -- git ...`."
                .into(),
        );
    }
    // It may end in a command, which nothing must follow.
    sentences.push(hint);
    Refusal { reason, hint: sentences.join(" "), ..first.clone() }
}

/// What git has left open or set aside in earlier steps, and the command that ends each.
fn ways_on(git: &GitDir) -> Vec<String> {
    let short = |id: String| id.chars().take(12).collect::<String>();
    let mut sentences = Vec::new();
    let open = ["rebase-merge", "rebase-apply"].into_iter().find(|dir| git.has(dir));
    if open.is_some() {
        let command = if git.has("rebase-apply/applying") { "am" } else { "rebase" };
        sentences.push(format!("`git {command}` is still in progress: if `--abort` is refused too, end it with `git {command} --quit`."));
    }
    let autostash =
        open.and_then(|dir| git.read(&format!("{dir}/autostash"))).map(|id| (id, "rebase"));
    if let Some((id, command)) = autostash.or_else(|| Some((git.read("MERGE_AUTOSTASH")?, "merge")))
    {
        sentences.push(format!("The autostash {} holds uncommitted work; `git {command} --quit` moves it to `git stash list`.", short(id)));
    }
    if let Some(id) = git.common().read("refs/stash") {
        sentences.push(format!(
            "stash@{{0}} ({}) keeps its work; untracked files in it come back with `git restore --overlay --source=stash^3 .`.",
            short(id)
        ));
    }
    sentences
}
