//! Saving files as a careful program does, and comparing trees with the ledger.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::support::Project;

pub const STUB: &str = "fn f() { todo!() }\n";

/// Dropping a `File` ignores the verdict.
#[expect(unsafe_code, reason = "std has no close that reports")]
pub fn close(file: File) -> io::Result<()> {
    // SAFETY: `into_raw_fd` gave up the only owner.
    match unsafe { libc::close(file.into_raw_fd()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn finish(mut file: File, text: &str) -> io::Result<()> {
    file.write_all(text.as_bytes())?;
    close(file)
}

pub fn save(path: &Path, text: &str) -> io::Result<()> {
    finish(File::create(path)?, text)
}

pub fn append(path: &Path, text: &str) -> io::Result<()> {
    finish(File::options().append(true).open(path)?, text)
}

pub fn save_durably(path: &Path, text: &str) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    close(file)
}

/// Through a temporary file, as Claude Code saves.
pub fn replace(path: &Path, text: &str) -> io::Result<()> {
    let thread = rustix::thread::gettid().as_raw_nonzero();
    let temporary = path.with_added_extension(format!("tmp.{thread}.0123456789ab"));
    let replaced = save(&temporary, text).and_then(|()| fs::rename(&temporary, path));
    replaced.inspect_err(|_| drop(fs::remove_file(&temporary)))
}

/// Text whose every line names its version, and whose length follows from that.
pub fn version(number: usize) -> String {
    format!("version {number:09}\n").repeat(1 + number * 7919 % 701)
}

/// The number, if the text is all of one version.
pub fn version_of(text: &str) -> Option<usize> {
    text.get(8..17)?.parse().ok().filter(|number| version(*number) == text)
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// For each path, its mode and the hash of its content.
pub type Listing = BTreeMap<String, (u32, Option<String>)>;

/// What is below `root/dir`, by its path from `root`.
pub fn list(root: &Path, dir: &str) -> io::Result<Listing> {
    let mut found = Listing::new();
    for entry in fs::read_dir(root.join(dir))? {
        let path = format!("{dir}/{}", entry?.file_name().display());
        let (full, about) = (root.join(&path), root.join(&path).symlink_metadata()?);
        let content = if about.is_dir() {
            found.extend(list(root, &path)?);
            None
        } else if about.is_symlink() {
            Some(sha256(fs::read_link(full)?.as_os_str().as_encoded_bytes()))
        } else {
            let bytes = fs::read(full)?;
            if bytes.len() as u64 != about.len() {
                return Err(io::Error::other(format!("{path} is not as long as stat says")));
            }
            Some(sha256(bytes))
        };
        found.insert(path, (about.mode(), content));
    }
    Ok(found)
}

/// Follows the ledger from where it was at first. Read it only while nothing is landing.
pub struct Replay(BufReader<File>);

impl Replay {
    pub fn from_now(project: &Project) -> Self {
        let mut replay = Self(BufReader::new(File::open(project.ledger_path()).unwrap()));
        replay.entries().count();
        replay
    }

    /// Those that are new. A line that is still being written is left for the next time.
    pub fn entries(&mut self) -> impl Iterator<Item = Value> {
        std::iter::from_fn(|| {
            let mut line = String::new();
            let len = self.0.read_line(&mut line).unwrap();
            if !line.ends_with('\n') {
                self.0.seek_relative(-(len as i64)).unwrap();
                return None;
            }
            Some(serde_json::from_str(&line).unwrap())
        })
    }

    /// Makes the new changes to `tree`, checking that each starts from what is there. Counts them.
    pub fn apply(&mut self, tree: &mut Listing) -> usize {
        let is_change = |entry: &Value| {
            entry["result"] == "ok"
                && entry["path"].is_string()
                && !matches!(entry["tool"].as_str(), Some("cite" | "drift"))
        };
        let change = |entry: Value| {
            let side = |mode: &str, content: &str| {
                let mode = u32::from_str_radix(entry[mode].as_str()?, 8).unwrap();
                Some((mode, entry[content].as_str().map(str::to_owned)))
            };
            let (path, after) = (entry["path"].as_str().unwrap(), side("mode", "after"));
            if let Some(from) = entry["from"].as_str() {
                assert_eq!(tree.remove(from), after, "{entry}");
            }
            assert_eq!(tree.remove(path), side("before_mode", "before"), "{entry}");
            tree.extend(after.map(|after| (path.to_owned(), after)));
        };
        self.entries().filter(is_change).map(change).count()
    }
}
