//! Keeps an agent's token file the same inside and outside.
//!
//! Renewing a token ends the old one, so a private copy would log the other side out. A mount of the
//! real file would not do either: agents save by renaming over it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{Mode, OFlags};

use super::paths::{create, modified, replace};

const MAX_BYTES: u64 = 1 << 20;

pub struct Login {
    real: PathBuf,
    /// The sandbox's copy. It lies directly in a private directory, so no link can come before its
    /// name.
    copy: PathBuf,
    /// What both files contained when they were last the same.
    agreed: Option<Vec<u8>>,
    /// The last attempt failed, and that has been logged.
    is_failing: bool,
}

impl Login {
    /// Brings the two files into step for the first time.
    pub fn start(real: PathBuf, copy: PathBuf) -> Self {
        let real = real.canonicalize().unwrap_or(real);
        let outside = modified(&real);
        let inside = modified(&copy);
        // A newer copy is a renewal by a run that is still going, or was killed. With no real
        // file the user has logged out.
        let renewed = outside.is_some() && inside > outside && inside <= Some(SystemTime::now());
        let agreed = read(if renewed { &real } else { &copy });
        let mut login = Self { agreed, real, copy, is_failing: false };
        login.reconcile();
        login
    }

    /// Carries a change on either side to the other. After a failure the next call tries again;
    /// at worst the agent asks for a new login.
    pub fn reconcile(&mut self) {
        let carried = match (read(&self.real), read(&self.copy)) {
            (outside, inside) if outside == inside => Ok(outside),
            (None, _) if self.real.exists() => return,
            (None, _) if self.agreed.is_some() => fs::remove_file(&self.copy).map(|()| None),
            (Some(outside), _) if Some(&outside) != self.agreed.as_ref() => {
                write(&self.copy, outside)
            }
            (_, Some(inside)) => write(&self.real, inside),
            (_, None) => return,
        };
        match &carried {
            Ok(content) => self.agreed.clone_from(content),
            Err(error) if !self.is_failing => {
                log::warn!(
                    "cannot bring {} and its copy in the sandbox into step: {error}",
                    self.real.display()
                );
            }
            Err(_) => {}
        }
        self.is_failing = carried.is_err();
    }
}

/// Reads a token file, if it is a small, whole JSON object: not a link, a pipe or a save in
/// progress.
fn read(path: &Path) -> Option<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    let mut content = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut content).ok()?;
    serde_json::from_slice::<serde_json::Map<_, _>>(&content).is_ok().then_some(content)
}

fn write(path: &Path, content: Vec<u8>) -> io::Result<Option<Vec<u8>>> {
    create(path.parent().unwrap_or(path))?;
    replace(path, &mut content.as_slice(), SystemTime::now())?;
    Ok(Some(content))
}
