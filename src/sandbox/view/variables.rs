//! The variables as the command gets them, which depend on what it can see.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::{PROGRAM, View};
use crate::sandbox::catalog;
use crate::sandbox::environment::Environment;
use crate::sandbox::layout::Rule;

impl Environment {
    /// The variables as the command gets them.
    pub fn inside(mut self, view: &View, program: &Path) -> BTreeMap<OsString, OsString> {
        let opened = |path: Option<PathBuf>| {
            let path = path.and_then(|path| path.canonicalize().ok());
            path.is_some_and(|path| view.layout.rule(&path) == Some(&Rule::Writable))
        };
        let closed = catalog::HANDLES.iter().filter(|variable| !opened(self.handle(variable)));
        for variable in closed.chain(catalog::UNSET).collect::<Vec<_>>() {
            self.unset(variable);
        }
        let in_home = |name| view.home.as_ref().map(|home| home.join(name));
        let signers = [
            self.handle("SSH_AUTH_SOCK"),
            self.path("GNUPGHOME"),
            in_home(".gnupg"),
            in_home(".ssh"),
        ];
        if !signers.into_iter().any(opened) {
            // Otherwise no commit could be made by a user who signs them all.
            self.configure_git("commit.gpgSign", "false");
            self.configure_git("tag.gpgSign", "false");
        }
        let read_only = |path: PathBuf| {
            !matches!(
                view.layout.rule(&path),
                Some(Rule::Scratch(_) | Rule::Writable | Rule::Tree(_))
            )
        };
        if self.path("TMPDIR").is_some_and(read_only) {
            self.set("TMPDIR", "/tmp");
        }
        // Some build scripts run again when PATH changes, so it changes only if it must.
        if !self.finds(program, view) {
            let mut path = OsString::from(Path::new(PROGRAM).parent().unwrap_or(Path::new("/")));
            path.push(":");
            path.push(self.get("PATH").map_or(OsStr::new("/usr/local/bin:/usr/bin:/bin"), |p| p));
            self.set("PATH", path);
        }
        self.into_variables()
    }

    fn finds(&self, program: &Path, view: &View) -> bool {
        let mut candidates = self.search_path().into_iter().map(|dir| dir.join("kaizafs"));
        candidates.find(|path| path.exists()).is_some_and(|path| {
            path.canonicalize().is_ok_and(|real| real == program)
                && view.layout.shows(&path)
                && view.layout.shows(program)
        })
    }
}
