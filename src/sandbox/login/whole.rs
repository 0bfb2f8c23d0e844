//! Copies a file of tokens both ways.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use super::file::read_small;
use crate::sandbox::paths::{create, modified, replace};

pub struct Whole {
    real: PathBuf,
    copy: PathBuf,
    /// What both files contained when they were last the same.
    agreed: Option<Vec<u8>>,
}

impl Whole {
    pub(super) fn new(real: PathBuf, copy: PathBuf) -> Self {
        let outside = modified(&real);
        let inside = modified(&copy);
        // A newer copy is a renewal by a run that is still going, or was killed. With no real
        // file the user has logged out.
        let renewed = outside.is_some() && inside > outside && inside <= Some(SystemTime::now());
        let agreed = read(if renewed { &real } else { &copy });
        Self { agreed, real, copy }
    }

    pub(super) fn reconcile(&mut self) -> io::Result<()> {
        self.agreed = match (read(&self.real), read(&self.copy)) {
            (outside, inside) if outside == inside => outside,
            (None, _) if self.real.exists() => return Ok(()),
            (None, _) if self.agreed.is_some() => fs::remove_file(&self.copy).map(|()| None)?,
            (Some(outside), _) if Some(&outside) != self.agreed.as_ref() => {
                write(&self.copy, outside)?
            }
            (_, Some(inside)) => write(&self.real, inside)?,
            (_, None) => return Ok(()),
        };
        Ok(())
    }
}

/// Reads a token file, if it is a whole JSON object, and not a save in progress.
fn read(path: &Path) -> Option<Vec<u8>> {
    read_small(path).filter(|bytes| serde_json::from_slice::<serde_json::Map<_, _>>(bytes).is_ok())
}

fn write(path: &Path, content: Vec<u8>) -> io::Result<Option<Vec<u8>>> {
    create(path.parent().unwrap_or(path))?;
    replace(path, &mut content.as_slice(), SystemTime::now())?;
    Ok(Some(content))
}
