//! The config that makes git in a sandbox ignore some files of one worktree.
//!
//! Git has one setting for a further list of patterns, so the list starts with the person's own.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::routing::{IGNORING, literal_glob};
use super::{Setting, Settings};
use crate::git::locate::{expand_home, path_line, read_small};
use crate::git::{exclude, output};
use crate::types::{Error, RelPath, Result};

const MAX_LIST_BYTES: u64 = 1 << 20;

/// Has `files` ignored in the worktree at `root`. The sandbox sees `dir` as `seen_at`.
pub fn write((dir, seen_at): (&Path, &Path), root: &Path, files: &[RelPath]) -> Result<()> {
    // Each file is replaced in one step, since another git may be reading it.
    let save = |name: &str, bytes: &[u8]| {
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(bytes)?;
        file.persist(dir.join(name))?;
        Ok::<_, std::io::Error>(seen_at.join(name).to_string_lossy().into_owned())
    };
    let config = |key: &str, value: String| Settings(vec![Setting::new(key, value)]).text();

    let mut patterns = read_small(&persons_list(root)?, MAX_LIST_BYTES).unwrap_or_default();
    for file in files {
        patterns.push(b'\n');
        patterns.extend(exclude::pattern(file.as_path()));
    }
    let list = save("ignored", &patterns)?;
    let setting = save("ignored-setting", config("core.excludesfile", list).as_bytes())?;
    let git_dir = output(root, &["rev-parse", "--absolute-git-dir"])?;
    let condition = format!("includeif.gitdir:{}.path", literal_glob(path_line(&git_dir)));
    save(IGNORING, config(&condition, setting).as_bytes())?;
    Ok(())
}

/// The person's own list of patterns. It fails if a run could have chosen the file, since the run
/// gets to read a copy.
fn persons_list(root: &Path) -> Result<PathBuf> {
    let arguments = ["config", "-z", "--show-scope", "--show-origin", "--get", "core.excludesFile"];
    // Git fails if the setting is absent.
    let printed = output(root, &arguments).unwrap_or_default();
    let fields: Vec<_> = printed.split(|&byte| byte == 0).collect();
    let is_outside = |path: &Path| {
        let mut real = path.ancestors().filter_map(|at| at.canonicalize().ok());
        path.is_absolute() && !real.any(|at| at.starts_with(root))
    };
    let list = match fields.as_slice() {
        [b"global" | b"system", origin, value, ..] => {
            let origin = origin.strip_prefix(b"file:").map(path_line);
            origin.is_some_and(is_outside).then(|| expand_home(value))
        }
        [b""] => {
            let moved = std::env::var_os("XDG_CONFIG_HOME").filter(|dir| !dir.is_empty());
            let config = moved.as_ref().map_or(b"~/.config".as_slice(), |dir| dir.as_bytes());
            Some(expand_home(config).join("git/ignore"))
        }
        _ => None,
    };
    list.filter(|list| is_outside(list))
        .ok_or_else(|| Error::Failed("core.excludesFile is the project's own".into()))
}
