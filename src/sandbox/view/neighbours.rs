//! The other projects beside a workspace that lies outside the home directory.

use std::path::{Path, PathBuf};

use super::View;
use super::home::links_in;
use crate::sandbox::catalog;
use crate::sandbox::environment::Environment;
use crate::sandbox::layout::Rule;
use crate::sandbox::paths::entries;

/// The directories of programs whose links lead only to the system's own packages.
const PACKAGED: &[&str] = &["/bin", "/sbin", "/usr/bin", "/usr/sbin"];

impl View {
    /// Hides the repositories beside the real trees, but for those that tools are installed in,
    /// and those at, above or below a path that is `needed`.
    pub(super) fn hide_neighbours(
        &mut self,
        env: &Environment,
        trees: &[&Path],
        needed: Vec<PathBuf>,
    ) {
        let parents = trees.iter().filter_map(|tree| tree.parent());
        let shown = parents.filter(|parent| *parent == Path::new("/") || self.layout.shows(parent));
        let mut projects: Vec<_> = shown.flat_map(entries).collect();
        projects.retain(|dir| {
            dir != Path::new("/etc")
                && dir.join(".git").exists()
                && !dir.is_symlink()
                && self.layout.rule(dir) == Some(&Rule::Shown)
                && !trees.contains(&dir.as_path())
        });
        if projects.is_empty() {
            return;
        }
        let needed: Vec<_> = needed.iter().flat_map(|path| path.canonicalize()).collect();
        projects.retain(|dir| !needed.iter().any(|it| it.starts_with(dir) || dir.starts_with(it)));
        let tools = tools(env);
        for project in projects {
            if !tools.iter().any(|tool| tool.starts_with(&project)) {
                self.layout.hide(&project, |at, _| at != project);
            }
        }
    }
}

/// The real paths that PATH, its links and tools' variables lead to.
fn tools(env: &Environment) -> Vec<PathBuf> {
    let mut paths = env.search_path();
    paths.retain(|dir| !PACKAGED.iter().any(|packaged| dir == Path::new(packaged)));
    let links: Vec<_> = paths.iter().flat_map(|dir| links_in(dir)).collect();
    paths.extend(links);
    paths.extend(catalog::TOOL_VARIABLES.iter().filter_map(|variable| env.path(variable)));
    paths.into_iter().flat_map(|path| path.canonicalize()).collect()
}
