//! The operations, and the paths that they work on.

pub const MOUNTS: [&str; 2] = ["m", "n"];
/// `src` is governed, `target` is free, and `locked` is outside the scope. The policy changes
/// whether `out` is free, and whether `src/d` is a review zone.
pub const TOPS: [&str; 4] = ["src", "target", "out", "locked"];
/// A governed file that is only ever appended to.
pub const LOG: &str = "src/log.rs";
/// A file in a review zone that is only ever appended to.
pub const REVIEWED: &str = "src/reviewed/log.rs";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum How {
    Truncate,
    Append,
    Update,
    Read,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Write,
    WriteStub,
    Read,
    CloseDuplicate,
    Sync,
    Close,
}

#[derive(Clone, Debug)]
pub enum Op {
    /// A watched save starts from a settled tree, so that what it must leave behind is known.
    Open {
        actor: usize,
        mount: &'static str,
        path: String,
        how: How,
        watched: bool,
    },
    Call(usize, Call),
    /// Both sessions write the file and close it, the second before the first can have landed.
    Race(String, How),
    SyncAsReader(&'static str, String),
    /// Sets the times and this mode, through a descriptor that writes nothing.
    Touch(&'static str, String, u32),
    Rename(&'static str, String, String),
    Unlink(&'static str, String),
    Mkdir(&'static str, String),
    AppendOutside(String),
    ReplaceOutside(String),
    Policy {
        free: bool,
        review: bool,
    },
    Status,
    Crash(&'static str),
}

/// Every path that a file can have.
pub fn all_files() -> Vec<String> {
    let names = ["a.rs", "b.rs", "d/a.rs", "d/b.rs"];
    let files = TOPS.iter().flat_map(|top| names.map(|name| format!("{top}/{name}")));
    files.chain([LOG.into(), REVIEWED.into()]).collect()
}

pub fn is_within(path: &str, dir: &str) -> bool {
    std::path::Path::new(path).starts_with(dir)
}

/// Whether a file is governed, and outside every review zone, under each of the policies.
pub fn is_plain(path: &str) -> bool {
    path.rsplit_once('/').is_some_and(|(dir, _)| dir == "src")
}
