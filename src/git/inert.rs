//! Which changes to git's protected files cannot make git run a program.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::config::{self, Setting};
use super::locate::{gitdir_target, path_line};
use super::operation;
use crate::policy::GitFile;
use crate::types::RelPath;

const MAX_CONFIG_BYTES: usize = 1 << 20;

/// Settings that are inert with any value. `.*` stands for any subsection.
const INERT: &[(&str, &str)] = &[
    (
        "core",
        "repositoryformatversion filemode logallrefupdates ignorecase symlinks \
        precomposeunicode autocrlf eol safecrlf quotepath abbrev whitespace compression trustctime \
        checkstat preloadindex untrackedcache commitgraph multipackindex longpaths sparsecheckout \
        sparsecheckoutcone",
    ),
    ("extensions", "objectformat refstorage relativeworktrees worktreeconfig"),
    ("user", "name email useconfigonly"),
    ("author", "name email"),
    ("committer", "name email"),
    ("branch", "autosetupmerge autosetuprebase sort"),
    (
        "branch.*",
        "merge rebase description vscode-merge-base gh-merge-base github-pr-owner-number \
        github-pr-base-branch",
    ),
    (
        "remote.*",
        "fetch tagopt prune prunetags promisor partialclonefilter followremotehead \
        skipdefaultupdate skipfetchall gh-resolved",
    ),
    ("submodule", "active"),
    ("submodule.*", "active branch ignore shallow fetchrecursesubmodules"),
    ("init", "defaultbranch"),
    ("pull", "rebase ff"),
    ("push", "autosetupremote followtags"),
    ("fetch", "prune writecommitgraph"),
    ("merge", "ff conflictstyle renamelimit"),
    ("rebase", "autostash autosquash updaterefs"),
    ("rerere", "enabled autoupdate"),
    ("diff", "renames renamelimit algorithm colormoved"),
    ("status", "short branch"),
    ("log", "date decorate"),
    ("color", "ui branch diff status"),
    ("index", "version sparse"),
    ("gc", "auto autodetach"),
    ("maintenance", "auto"),
    ("lfs", "repositoryformatversion"),
    ("lfs.*", "access locksverify"),
];

/// Whether a change to one of git's protected files may pass with no plan naming it. A file that
/// does not exist is empty. `root` holds the absolute paths at which the workspace is seen.
pub fn is_inert(path: &RelPath, old: &[u8], new: &[u8], root: &[&Path]) -> bool {
    // A pointer that would not pass may be someone's deliberate set-up, so it is not removed either.
    let passes = |test: &dyn Fn(&[u8]) -> bool| {
        old == new || if new.is_empty() { test(old) } else { test(new) }
    };
    match GitFile::at(path, false) {
        // A bare repository goes with the build directory that holds it.
        Some(_) if new.is_empty() && !path.is_in_git_dir() => true,
        Some(GitFile::Config) => is_inert_config(path, old, new, root),
        Some(GitFile::WorktreeCommonDir) => passes(&|text| path_line(text).as_os_str() == "../.."),
        Some(GitFile::Pointer) => passes(&|text| is_inert_pointer(path, text, root)),
        Some(GitFile::Alternates) => passes(&|text| lends_from_workspace(path, text, root)),
        Some(GitFile::Operation) => old == new || operation::is_inert(path.name(), old, new),
        Some(GitFile::StrayHead) => !could_be_head(new),
        // They name no program, and can only choose one that a config has.
        Some(GitFile::Attributes) => true,
        Some(GitFile::Hook | GitFile::Redirect) | None => false,
    }
}

/// Whether git would take a file with this text for a repository's `HEAD`.
fn could_be_head(text: &[u8]) -> bool {
    text.starts_with(b"ref:")
        || text.get(..40).is_some_and(|id| id.iter().all(u8::is_ascii_hexdigit))
}

/// Whether an `alternates` file names only object stores of the workspace's own repositories. Git
/// runs commands in such a store's repository, under that one's config.
fn lends_from_workspace(file: &RelPath, text: &[u8], root: &[&Path]) -> bool {
    let objects = file.parent().parent();
    let mut lines = text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    lines.all(|line| {
        let store = resolve(&objects, Path::new(OsStr::from_bytes(line)), root);
        let config = store.map(|store| store.parent().join("config"));
        !line.starts_with(b"\"") && config.is_some_and(|it| GitFile::at(&it, false).is_some())
    })
}

/// Whether two configs differ only in inert settings. The others must also stay in the same order,
/// since the last wins.
fn is_inert_config(path: &RelPath, old: &[u8], new: &[u8], root: &[&Path]) -> bool {
    let active = |text: &[u8]| {
        let mut settings =
            config::parse(Some(text).filter(|text| text.len() <= MAX_CONFIG_BYTES)?)?;
        settings.retain(|setting| !is_inert_setting(setting, path, root));
        Some(settings)
    };
    old == new || active(old).is_some_and(|old| Some(old) == active(new))
}

fn is_inert_setting(setting: &Setting, file: &RelPath, root: &[&Path]) -> bool {
    let section = match setting.subsection {
        Some(_) => format!("{}.*", setting.section),
        None => setting.section.clone(),
    };
    let value = setting.value.as_deref().unwrap_or(b"true");
    match (section.as_str(), setting.key.as_str()) {
        ("core", "bare") => matches!(value, b"false" | b"true"),
        ("core", "worktree") => is_submodule_worktree(file, value, root),
        ("remote.*", "url" | "pushurl")
        | ("submodule.*", "url")
        | ("branch.*", "remote" | "pushremote")
        | ("remote", "pushdefault") => is_ordinary_url(value),
        ("submodule.*", "update") => matches!(value, b"checkout" | b"rebase" | b"merge" | b"none"),
        ("push", "default") => value != b"matching",
        ("remote.*", "mirror") => !file.is_in_git_dir(),
        ("advice", _) => true,
        (section, key) => INERT
            .iter()
            .any(|(known, keys)| *known == section && keys.split(' ').any(|known| known == key)),
    }
}

/// Whether `url` is a remote's name, a path, or a URL of one of git's own transports. `NAME::` and
/// any other scheme run the program `git-remote-NAME`, and a leading dash could become one of ssh's
/// options.
fn is_ordinary_url(url: &[u8]) -> bool {
    let Ok(url) = std::str::from_utf8(url) else { return false };
    let (scheme, address) = url.split_once("://").unwrap_or(("ssh", url));
    let names_helper = url.split_once("::").is_some_and(|(name, _)| !name.contains(['/', '[']));
    let host = address.split('/').next().unwrap_or_default();
    let is_host_safe = |c: char| c.is_alphanumeric() || "._-~@:[]%+=".contains(c);
    ["https", "http", "ssh", "git", "file", "git+ssh", "ssh+git"].contains(&scheme)
        && !names_helper
        && !url.contains(char::is_control)
        && host.chars().all(is_host_safe)
        && !host.split(['@', '[', ':']).any(|part| part.starts_with(['-', '%']))
}

/// Whether this `core.worktree` is one that git sets in a submodule's config. It must stay inside
/// the workspace, and out of the hidden directories where git and other tools keep their settings.
fn is_submodule_worktree(file: &RelPath, value: &[u8], root: &[&Path]) -> bool {
    let git_dir = file.parent();
    let worktree = resolve(&git_dir, Path::new(OsStr::from_bytes(value)), root);
    is_submodule(&below_dot_git(&git_dir))
        && worktree
            .is_some_and(|dir| !dir.is_root() && dir.names().all(|name| !name.starts_with(b".")))
}

fn below_dot_git(path: &RelPath) -> Vec<&[u8]> {
    path.names_in_git().collect()
}

fn is_submodule(below_dot_git: &[&[u8]]) -> bool {
    matches!(below_dot_git, [b"modules", _, ..] | [b"worktrees", _, b"modules", _, ..])
}

/// Whether a `.git` file points at a directory whose config and hooks are themselves protected.
fn is_inert_pointer(file: &RelPath, text: &[u8], root: &[&Path]) -> bool {
    let Some(target) = gitdir_target(text).and_then(|to| resolve(&file.parent(), to, root)) else {
        return false;
    };
    let below = below_dot_git(&target);
    (matches!(below[..], [b"worktrees", _]) || is_submodule(&below))
        && GitFile::at(&target.join("config"), false) == Some(GitFile::Config)
}

/// Where `to`, as read in `dir`, lies in the workspace. `..` may only lead, because after a name
/// it would follow a symlink that cannot be seen from here.
fn resolve(dir: &RelPath, to: &Path, root: &[&Path]) -> Option<RelPath> {
    if to.as_os_str().as_bytes().iter().any(u8::is_ascii_control) {
        return None;
    }
    let beneath = |rest: &Path| RelPath::new(rest.as_os_str().as_bytes()).ok();
    if to.is_absolute() {
        return root.iter().find_map(|root| beneath(to.strip_prefix(root).ok()?));
    }
    let steps_up = to.components().take_while(|part| *part == Component::ParentDir).count();
    let rest: PathBuf = to.components().skip(steps_up).collect();
    Some(dir.ancestors().nth(steps_up)?.join(beneath(&rest)?))
}
