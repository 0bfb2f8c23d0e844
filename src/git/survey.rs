//! Looks over a tree, once, for what its starting policy depends on.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::locate::{entries, expand_home, read_small};
use super::{Ignored, common_dir, config, output, toplevel};
use crate::policy::Survey;
use crate::types::{Context, RelPath, Result};

pub fn survey(root: &Path) -> Result<Survey> {
    let root = root.canonicalize().context(format_args!("opening {}", root.display()))?;
    let ignored = Ignored::new(&root);
    let mut survey = Survey::default();
    walk(&root, &ignored, &mut survey);
    if let Some(top) = toplevel(&root) {
        let listed = output(&root, &["ls-files", "-z", "--cached", "--recurse-submodules"])?;
        let files = listed.split(|&byte| byte == 0).filter(|file| !file.is_empty());
        survey.tracked = files.filter_map(|file| RelPath::new(file).ok()).collect();
        survey.guarded.extend(read_by_git(&top)?.iter().filter_map(|path| inside(&root, path)));
    }
    for (path, is_dir) in survey.questions() {
        if ignored.covers(&path, is_dir) {
            survey.ignored.insert(path);
        }
    }
    survey.manifests.sort();
    Ok(survey)
}

/// Adds the tree's manifests, environments, build directories and guarded names to the survey. It
/// stays out of what git ignores and what tools own.
fn walk(root: &Path, ignored: &Ignored, survey: &mut Survey) {
    let mut pending = vec![RelPath::ROOT];
    while let Some(dir) = pending.pop() {
        for entry in entries(&root.join(dir.as_path())) {
            let path = dir.join(entry.file_name().as_bytes());
            let holds = |name| entry.path().join(name).is_file();
            if Survey::is_guarded(path.name()) {
                survey.guarded.push(path);
            } else if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                survey.manifests.extend(Survey::is_manifest(path.name()).then_some(path));
            } else if holds("pyvenv.cfg") || holds("conda-meta/history") {
                survey.environments.push(path);
            } else if ignored.matches(&path, true) {
                let is_a_builds = holds("CACHEDIR.TAG") || holds("CMakeCache.txt");
                survey.environments.extend(is_a_builds.then_some(path));
            } else if !matches!(path.name(), b".git" | b"node_modules") && !holds("CACHEDIR.TAG") {
                pending.push(path);
            }
        }
    }
}

/// The hooks directories and included config files that any config names, whether or not an
/// include's condition holds today, and the files that hooks are links to.
fn read_by_git(top: &Path) -> Result<BTreeSet<PathBuf>> {
    let listed = output(top, &["config", "--list", "--show-origin", "--name-only", "-z"])?;
    let origins = listed.split(|&byte| byte == 0).filter_map(|field| field.strip_prefix(b"file:"));
    let mut pending: Vec<PathBuf> = origins.map(|file| top.join(expand_home(file))).collect();
    pending.dedup();
    let mut hooks: Vec<PathBuf> =
        common_dir(top).map(|dir| dir.join("hooks")).into_iter().collect();
    let mut found = BTreeSet::new();
    let mut visited = BTreeSet::new();
    while let Some(file) = pending.pop() {
        found.insert(file.clone());
        if !file.canonicalize().is_ok_and(|real| visited.insert(real)) {
            continue;
        }
        let settings = read_small(&file, 1 << 20).and_then(|text| config::parse(&text));
        for setting in settings.unwrap_or_default() {
            let value = expand_home(&setting.value.unwrap_or_default());
            match (setting.section.as_str(), setting.key.as_str()) {
                ("include" | "includeif", "path") => {
                    pending.push(file.with_file_name("").join(value))
                }
                ("core", "hookspath") => hooks.push(top.join(value)),
                ("core", "fsmonitor") if top.join(&value).is_file() => {
                    found.insert(top.join(value));
                }
                _ => {}
            }
        }
    }
    for dir in hooks {
        let entries = entries(&dir).into_iter();
        found.extend(entries.map(|entry| entry.path()).filter(|hook| hook.is_symlink()));
        found.insert(dir);
    }
    let targets: Vec<PathBuf> = found.iter().filter_map(|path| path.canonicalize().ok()).collect();
    found.extend(targets);
    Ok(found)
}

/// The path as the workspace names it. It need not exist.
fn inside(root: &Path, path: &Path) -> Option<RelPath> {
    let absolute = RelPath::ROOT.join(path.as_os_str().as_bytes());
    absolute.relative_to(RelPath::ROOT.join(root.as_os_str().as_bytes()))
}
