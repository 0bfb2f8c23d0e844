//! Telling that a commit was made without the repository's hooks, from how git was started.

use std::fs;

use crate::workspace::process::Process;

/// The options of `git commit` whose value is the next word.
const WITH_A_VALUE: &str = "mFCct";

/// The option or the variable by which this git process skips hooks, if any.
pub fn skipped_by(git: &Process) -> Option<String> {
    let environment = fs::read(format!("/proc/{}/environ", git.pid));
    let environment =
        environment.inspect_err(|cause| log::debug!("no variables of git's: {cause}"));
    let environment = String::from_utf8_lossy(&environment.unwrap_or_default()).into_owned();
    let arguments = git.arguments();
    let moves_hooks = |word: &str| word.to_ascii_lowercase().contains("core.hookspath");
    let by_variable =
        environment.split('\0').find_map(|variable| match variable.split_once('=')? {
            (name @ ("HUSKY" | "LEFTHOOK"), "0" | "false") => Some(format!("{name}=0")),
            (name @ ("SKIP" | "LEFTHOOK_EXCLUDE"), hooks) if !hooks.is_empty() => Some(name.into()),
            (name, value) if name.starts_with("GIT_CONFIG") && moves_hooks(value) => {
                Some("core.hooksPath".into())
            }
            _ => None,
        });
    let by_setting =
        arguments.array_windows().any(|[option, value]| option == "-c" && moves_hooks(value));
    let by_setting = by_setting.then(|| "core.hooksPath".to_owned());
    has_no_verify(&arguments).then(|| "--no-verify".to_owned()).or(by_setting).or(by_variable)
}

fn has_no_verify(arguments: &[String]) -> bool {
    let is_commit = arguments.iter().any(|word| word == "commit");
    let mut words = arguments.iter().take_while(|word| *word != "--");
    while let Some(word) = words.next() {
        if word.len() > "--no-ver".len() && "--no-verify".starts_with(word.as_str()) {
            return true;
        }
        let letters =
            word.strip_prefix('-').filter(|rest| !rest.starts_with('-')).unwrap_or_default();
        let value_at =
            letters.find(|letter| WITH_A_VALUE.contains(letter) || "Su".contains(letter));
        let (flags, value) = letters.split_at(value_at.unwrap_or(letters.len()));
        if is_commit && flags.contains('n') {
            return true;
        }
        if word == "--message" || value.len() == 1 && WITH_A_VALUE.contains(value) {
            words.next();
        }
    }
    false
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_an_option_counts_and_not_a_message() {
        for (line, skips) in [
            ("git commit --no-verify -m x", true),
            ("git -c a=b commit -anm x", true),
            ("git merge --no-verif topic", true),
            ("git commit -m -n", false),
            ("git commit -mnew -uno", false),
            ("git merge -n --no-verify-signatures topic", false),
        ] {
            let words: Vec<_> = line.split(' ').map(String::from).collect();
            assert_eq!(super::has_no_verify(&words), skips, "{line}");
        }
    }
}
