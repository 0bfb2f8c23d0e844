//! What runs will not see on this machine, for `init` to tell, and the projects that they must see.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::mask::Format;
use crate::ops::run::secrets::secret_variables;
use crate::policy::{Policy, Survey};
use crate::types::RelPath;
use crate::{git, sandbox};

/// The most manifests that are read for path dependencies.
const MOST_MANIFESTS: usize = 4000;
/// The files that can name a dependency by its path.
const MANIFESTS: [&str; 12] = [
    "Cargo.toml",
    "Gemfile",
    "Pipfile",
    "composer.json",
    "go.mod",
    "go.work",
    "mix.exs",
    "package.json",
    "pubspec.yaml",
    "pyproject.toml",
    "requirements.txt",
    "setup.py",
];

/// What is kept from runs, by name.
#[derive(Serialize)]
pub struct Hidden {
    /// The secret files at the workspace's root that git does not track.
    pub files: Vec<String>,
    pub variables: Vec<String>,
    pub credential_stores: Vec<String>,
    pub registry_tokens: Vec<String>,
    /// The projects that runs may read all the same.
    pub readable: Vec<String>,
}

impl Hidden {
    pub fn of(root: &Path, policy: &Policy, tracked: &[RelPath]) -> Self {
        let is_secret = |name: &String| {
            let format = Format::of_name(name.as_bytes()).filter(|it| *it != Format::MaybeKey);
            let text = format.and_then(|format| read(&root.join(name), format.largest()));
            let has_secret = format.zip(text).is_some_and(|(it, text)| it.apply(&text).is_some());
            has_secret && !tracked.contains(&RelPath::ROOT.join(name))
        };
        let entries = fs::read_dir(root).into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let credential_stores = sandbox::credential_stores();
        let mut registry_tokens = sandbox::registry_tokens();
        registry_tokens.retain(|file| !credential_stores.contains(file));
        Self {
            files: names.filter(is_secret).collect::<BTreeSet<_>>().into_iter().collect(),
            variables: secret_variables(),
            credential_stores,
            registry_tokens,
            readable: policy.sandbox.readable.clone(),
        }
    }
}

fn read(file: &Path, limit: u64) -> Option<Vec<u8>> {
    file.metadata().ok().filter(|found| found.is_file() && found.len() <= limit)?;
    fs::read(file).inspect_err(|error| log::debug!("{}: {error}", file.display())).ok()
}

/// The projects outside the workspace that its manifests name by path, and those that they name in
/// turn. Each is given as `sandbox.readable` takes it.
pub fn path_dependencies(root: &Path, survey: &Survey) -> Vec<String> {
    let inside = survey.manifests.iter().map(|manifest| root.join(manifest.parent().as_path()));
    let mut seen: BTreeSet<_> = inside.chain([root.to_owned()]).take(MOST_MANIFESTS).collect();
    let mut pending: Vec<_> = seen.iter().cloned().collect();
    let mut found = BTreeSet::new();
    // A directory above the workspace holds other projects too, and the home holds everything.
    let home = std::env::home_dir().unwrap_or_default();
    let is_apart =
        |dir: &PathBuf| !(dir.starts_with(root) || root.starts_with(dir) || home.starts_with(dir));
    while let Some(dir) = pending.pop().filter(|_| seen.len() < 2 * MOST_MANIFESTS) {
        for project in projects_named_in(&dir).into_iter().filter(is_apart) {
            if seen.insert(project.clone()) {
                // A member of a workspace needs the manifest at the top of its repository.
                found.insert(git::toplevel(&project).filter(is_apart).unwrap_or(project.clone()));
                pending.push(project);
            }
        }
    }
    found.iter().filter_map(|project| from_root(project, root)).collect()
}

/// The directories with a manifest whose paths the manifests in `dir` spell out.
fn projects_named_in(dir: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for text in MANIFESTS.iter().filter_map(|name| read(&dir.join(name), 1 << 20)) {
        let text = String::from_utf8_lossy(&text);
        let words = text.split(|c: char| c.is_whitespace() || "\"'=:,[]{}()".contains(c));
        let quoted = text.split(['"', '\'']).filter(|text| text.contains(' '));
        let paths = words.chain(quoted).filter(|it| it.starts_with("../") || it.starts_with('/'));
        found.extend(paths.filter_map(|path| dir.join(path).canonicalize().ok()));
    }
    found.retain(|project| MANIFESTS.iter().any(|name| project.join(name).is_file()));
    found
}

/// A path as it is reached from the root, which holds on teammates' machines too.
fn from_root(project: &Path, root: &Path) -> Option<String> {
    let (steps_up, shared) =
        root.ancestors().enumerate().find(|(_, it)| project.starts_with(it))?;
    let rest = project.strip_prefix(shared).ok()?.to_str()?;
    (!rest.contains(['*', '?'])).then(|| "../".repeat(steps_up) + rest)
}
