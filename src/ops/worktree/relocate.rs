//! Pointing absolute paths at a worktree in place of the tree that it was made from.
//!
//! A Python environment names its project in its scripts and in each editable install. Left as they
//! are, a worktree's tests would run the other tree's code, and pass.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path};

use super::worktrees::as_own;
use crate::types::RelPath;
use crate::types::search_path;
use crate::workspace::Site;

const LARGEST_SCRIPT: u64 = 1 << 20;

/// The variables, besides those that end in PATH, by which tools find an environment or a build.
const VARIABLES: [&str; 5] =
    ["VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT", "CARGO_TARGET_DIR", "PWD"];

pub struct Relocation<'a> {
    pub from: &'a Path,
    pub to: &'a Path,
}

impl Relocation<'_> {
    /// Whether a file is of a kind in which installers write absolute paths.
    pub fn may_name_root(path: &RelPath, size: u64) -> bool {
        let is_script = matches!(path.parent().name(), b"bin" | b".bin" | b"site-packages");
        let is_setting =
            matches!(path.name(), b"pyvenv.cfg" | b"direct_url.json" | b".modules.yaml");
        size <= LARGEST_SCRIPT && (is_script || is_setting)
    }

    /// A text with the new root in each place of the old. `None` if it has none, or is binary.
    pub fn text(&self, text: &[u8]) -> Option<Vec<u8>> {
        let from = self.from.as_os_str().as_bytes();
        let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-+".contains(byte);
        let mut moved = Vec::new();
        let mut done = 0;
        for start in memchr::memmem::find_iter(text, from) {
            let end = start + from.len();
            let before = text.get(done..start)?;
            if !before.last().is_some_and(is_in_name) && !text.get(end).is_some_and(is_in_name) {
                moved.extend([before, self.to.as_os_str().as_bytes()].concat());
                done = end;
            }
        }
        moved.extend(text.get(done..)?);
        (done > 0 && !text.contains(&0)).then_some(moved)
    }

    /// The target that the symlink at `path` needs, if that is another. A link into the old tree
    /// leads into the new, and one that climbs out of the tree leads where it did.
    pub fn link(&self, path: &RelPath, target: &[u8]) -> Option<Vec<u8>> {
        let parts = Path::new(std::ffi::OsStr::from_bytes(target)).components();
        let steps_up = parts.clone().take_while(|part| *part == Component::ParentDir).count();
        if steps_up < path.names().count() {
            return self.text(target);
        }
        let mut outside = self.from.join(path.as_path()).ancestors().nth(steps_up + 1)?.to_owned();
        outside.extend(parts.skip(steps_up));
        Some(outside.into_os_string().into_vec())
    }
}

/// The variables that a run in its own worktree needs changed, such as those of an environment that
/// was activated in the main one.
pub fn variables(site: &Site) -> Vec<(OsString, OsString)> {
    let Some((_, from)) = as_own(site) else { return Vec::new() };
    let relocation = Relocation { from, to: &site.root };
    let relocate = |(name, value): (OsString, OsString)| {
        let is_path = name.as_bytes().ends_with(b"PATH") || VARIABLES.iter().any(|it| name == *it);
        let value = relocation.text(value.as_bytes()).filter(|_| is_path)?;
        Some((name, OsString::from_vec(value)))
    };
    search_path::variables_as_given().filter_map(relocate).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_move() {
        let relocation = Relocation { from: Path::new("/w/app"), to: Path::new("/k/a") };
        let text =
            |text: &str| relocation.text(text.as_bytes()).map(|it| String::from_utf8(it).unwrap());
        assert_eq!(
            text("#!/w/app/.venv/bin/python\n'/w/app'").unwrap(),
            "#!/k/a/.venv/bin/python\n'/k/a'"
        );
        assert_eq!(text("file:///w/app").unwrap(), "file:///k/a");
        assert_eq!(text("/w/app2/x /old/w/app/x"), None);
        assert_eq!(text("\0/w/app/x"), None);

        let path = RelPath::new("node_modules/lib").unwrap();
        assert_eq!(relocation.link(&path, b"../packages/lib"), None);
        assert_eq!(relocation.link(&path, b"/w/app/lib").unwrap(), b"/k/a/lib");
        assert_eq!(relocation.link(&path, b"../../lib").unwrap(), b"/w/lib");
    }
}
