//! The submodules that the person, or upstream, has declared.

use std::path::{Path, PathBuf};

use super::Repository;
use crate::git;
use crate::git::transport::{self, Launcher, Settings, url};
use crate::ledger::{Entry, Filter, Tool, TransferFacts};
use crate::types::{RelPath, Result};

const FILE: &str = ".gitmodules";

pub struct Submodule {
    name: String,
    pub url: String,
}

fn persons_file(repository: &Repository) -> Result<Settings> {
    repository.settings_of_file(&repository.workspace.site.root.join(FILE))
}

/// Those in the person's config and `.gitmodules`.
pub fn of_person(repository: &Repository) -> Result<Vec<Submodule>> {
    let settings = repository.settings()?;
    let file = persons_file(repository)?;
    let configured = settings.each("submodule", "url").into_iter();
    let mut all: Vec<_> =
        configured.map(|(name, url)| Submodule { name: name.into(), url: url.into() }).collect();
    let remotes = settings.each("remote", "url");
    for (_, remote) in &remotes {
        all.extend(declared(&file, &url::absolute(remote, &repository.toplevel)));
    }
    if remotes.is_empty() {
        all.extend(declared(&file, &repository.toplevel.to_string_lossy()));
    }
    Ok(all)
}

/// Those on the default branches that kaizafs has fetched for the repositories around `git_dir`. A
/// branch that a run has pushed to does not count.
pub fn published(
    repository: &Repository,
    launcher: &Launcher,
    git_dir: &Path,
) -> Result<Vec<Submodule>> {
    let query = &repository.workspace.query;
    let pushes = query.entries(&Filter { tool: Some(Tool::Push), ..Filter::default() })?;
    let pushes: Vec<TransferFacts> = pushes.iter().map(Entry::facts).collect();
    let around = git_dir.ancestors().skip(1);
    let around = around.take_while(|dir| dir.starts_with(&repository.common_dir));
    let stores: Vec<_> = around.map(|it| it.join("objects")).filter(|it| it.is_dir()).collect();

    let mut all = Vec::new();
    for (url, fetched) in query.fetched()? {
        let mut pushed = pushes.iter().flat_map(|push| &push.refs);
        let head = fetched.head.filter(|head| !pushed.any(|it| it.name == *head));
        let Some(tip) = head.and_then(|head| fetched.tips.get(&head)) else { continue };
        let tip = tip.parse()?;
        // Most of the stores lack the commit, and most commits lack the file.
        let read = |store: &PathBuf| transport::checked_file(launcher, store, &tip, FILE).ok();
        let text = stores.iter().find_map(read).unwrap_or_default();
        all.extend(declared(&Settings::parse(text.as_bytes())?, &url));
    }
    Ok(all)
}

/// Those in a `.gitmodules` of the repository at `origin`. One from another machine cannot name a
/// repository on this one, and none can name a remote helper.
fn declared(file: &Settings, origin: &str) -> Vec<Submodule> {
    let resolve = |(name, given): (&str, &str)| Submodule {
        name: name.into(),
        url: url::of_submodule(given, origin),
    };
    let is_ordinary = |Submodule { url, .. }: &Submodule| match url.split_once("://") {
        _ if url::path(url).is_some() => url::path(origin).is_some(),
        Some((scheme, _)) => ["https", "http", "ssh", "git"].contains(&scheme),
        None => !url.contains("::"),
    };
    file.each("submodule", "url").into_iter().map(resolve).filter(is_ordinary).collect()
}

/// The path of the person's submodule that has this git directory, and a URL that `is_own` accepts.
pub fn root(
    repository: &Repository,
    git_dir: &Path,
    is_own: &dyn Fn(&str) -> bool,
) -> Result<Option<RelPath>> {
    let below = git_dir.strip_prefix(&repository.common_dir).unwrap_or(git_dir);
    let name: PathBuf = below.iter().skip_while(|part| *part != "modules").skip(1).collect();
    let all = of_person(repository)?;
    let found = all.iter().find(|it| name == Path::new(&it.name) && is_own(&it.url));
    let file = persons_file(repository)?;
    let paths = file.each("submodule", "path");
    let path = found.and_then(|found| paths.iter().find(|(name, _)| *name == found.name));
    Ok(path.map(|(_, path)| RelPath::new(path)).transpose()?)
}

/// The git directories on disk that the person's submodules are cloned from. Git looks for such a
/// one by itself, before it starts any helper.
pub fn on_disk(repository: &Repository) -> Result<Vec<PathBuf>> {
    if !repository.toplevel.join(FILE).exists() {
        return Ok(Vec::new());
    }
    let all = of_person(repository)?;
    let urls = all.iter().map(|it| &it.url).filter(|url| !url.starts_with("file://"));
    let paths = urls.filter_map(|it| url::path(it));
    let dirs = paths.map(|path| git::common_dir(&path).unwrap_or(path));
    Ok(dirs.filter(|dir| dir.join("objects").is_dir() && !repository.is_writable(dir)).collect())
}
