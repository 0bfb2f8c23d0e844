//! What a stopped rebase, `am` or cherry-pick may leave for whoever continues it.

use std::collections::HashSet;

use super::config::{self, Setting};

/// Goes before the command of an `exec` line, which then runs only inside a run.
const GUARD: &[u8] = b"test -n \"$KAIZA_SESSION\" || \
    { echo 'kaizafs: skipped, since an agent left this command' >&2; exit; }; ";

/// The commands of a todo list that start no program of their own.
const COMMANDS: &str = "pick p revert edit e reword r fixup f squash s break b label l reset t \
    merge m update-ref u noop drop d";

/// Git's own merge strategies. For any other it runs `git-merge-NAME`.
const STRATEGIES: &str = "ort recursive resolve octopus ours subtree";

/// How the options for a strategy start. Some others name a file to overwrite.
const STRATEGY_OPTIONS: &str = "ours theirs patience histogram diff-algorithm ignore- renormalize \
    no-renormalize no-renames find-renames rename-threshold subtree";

/// Likewise, the options that `am` keeps for `apply`.
const APPLY_OPTIONS: &str = "C p whitespace ignore- directory exclude include reject";

/// Whether the state file of this name can make nothing run that `old` did not.
pub fn is_inert(name: &[u8], old: &[u8], new: &[u8]) -> bool {
    match name {
        b"git-rebase-todo" => {
            let known: HashSet<_> = lines(old).collect();
            lines(new).all(|line| is_inert_step(line) || known.contains(line))
        }
        // Git's own shell prompt puts these counters into PS1, where the shell expands them.
        b"msgnum" | b"end" | b"next" | b"last" => new.trim_ascii().iter().all(u8::is_ascii_digit),
        b"strategy" => new.is_empty() || is_listed(new.trim_ascii(), STRATEGIES),
        b"strategy_opts" => has_only(new, STRATEGY_OPTIONS),
        b"apply-opt" => has_only(new, APPLY_OPTIONS),
        b"opts" => config::parse(new).is_some_and(|all| all.iter().all(is_inert_option)),
        _ => new.is_empty(),
    }
}

/// A todo list with each `exec` line made to run only inside a run.
pub fn guard_commands(todo: &[u8]) -> Vec<u8> {
    let mut guarded = Vec::with_capacity(todo.len());
    for line in todo.split_inclusive(|&byte| byte == b'\n') {
        match split_step(line) {
            (b"exec" | b"x", command) if !command.is_empty() && !command.starts_with(GUARD) => {
                guarded.extend([b"exec ", GUARD, command].concat());
            }
            _ => guarded.extend(line),
        }
    }
    guarded
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n')
}

/// A todo line's command and its arguments. A comment's command is empty.
fn split_step(line: &[u8]) -> (&[u8], &[u8]) {
    let line = line.trim_ascii_start();
    let length = line.iter().take_while(|it| it.is_ascii_alphabetic() || **it == b'-').count();
    let (command, rest) = line.split_at(length);
    (command, rest.trim_ascii_start())
}

fn is_inert_step(line: &[u8]) -> bool {
    match split_step(line) {
        (b"exec" | b"x", command) => command.starts_with(GUARD),
        (command, _) => command.is_empty() || is_listed(command, COMMANDS),
    }
}

/// Whether a setting of `sequencer/opts` is inert. Git refuses the keys that it does not know.
fn is_inert_option(setting: &Setting) -> bool {
    let value = setting.value.as_deref().unwrap_or_default();
    match setting.key.as_str() {
        "strategy" => is_listed(value, STRATEGIES),
        "strategy-option" => has_only(value, STRATEGY_OPTIONS),
        _ => setting.section == "options",
    }
}

fn is_listed(word: &[u8], list: &str) -> bool {
    list.split(' ').any(|known| known.as_bytes() == word)
}

/// Whether each of the quoted options in `text` starts as one in the list does.
fn has_only(text: &[u8], list: &str) -> bool {
    String::from_utf8_lossy(text).split_whitespace().all(|word| {
        let option = word.trim_start_matches(['\'', '"', '-']);
        list.split(' ').any(|known| option.starts_with(known))
    })
}
