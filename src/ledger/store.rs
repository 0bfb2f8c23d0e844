//! Where a workspace's store is, and what it holds.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Chain, Head, lock_file};
use crate::sign::{self, Secret, Signer};
use crate::types::{Context, Error, Result};

const FORMAT: &str = "1";

/// `$KAIZA_HOME`: the approver's key, and a store for each workspace.
#[derive(Clone)]
pub struct Home(PathBuf);

impl Home {
    pub fn from_env() -> Result<Self> {
        let var = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let dir = var("KAIZA_HOME")
            .map(PathBuf::from)
            .or_else(|| var("XDG_STATE_HOME").map(|state| Path::new(&state).join("kaizafs")))
            .or_else(|| std::env::home_dir().map(|home| home.join(".local/state/kaizafs")))
            .ok_or_else(|| Error::input("there is no home directory; set KAIZA_HOME"))?;
        Ok(Self::at(std::path::absolute(dir)?))
    }

    pub fn at(dir: PathBuf) -> Self {
        Self(dir)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The key that approves when none is named.
    pub fn approver(&self) -> Result<Signer> {
        private_dir(&self.0.join("keys"))?;
        Signer::open_or_generate(&self.0.join("keys/approver"))
    }

    /// The store of this name, if there is one.
    pub fn store(&self, name: &str) -> Option<Store> {
        let dir = self.0.join("workspaces").join(name);
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric());
        (plain && dir.join("format").exists()).then(|| Store {
            home: self.clone(),
            name: name.to_owned(),
            dir,
        })
    }

    pub fn stores(&self) -> impl Iterator<Item = Store> {
        let names = list_dir(&self.0.join("workspaces"));
        names.into_iter().filter_map(|name| self.store(&name))
    }

    /// Locks the list of stores, so that no one else makes or moves one until the file is dropped.
    pub fn lock(&self) -> Result<File> {
        private_dir(&self.0.join("workspaces"))?;
        let dir = File::open(self.0.join("workspaces"))?;
        lock_file(&dir, "the list of stores")?;
        Ok(dir)
    }

    pub fn create_store(&self, binding: &Binding) -> Result<Store> {
        let name = hex::encode(sign::random::<8>()?);
        let store = Store { home: self.clone(), dir: self.0.join("workspaces").join(&name), name };
        for dir in [
            store.ledger_dir(),
            store.documents_dir(),
            store.sessions_dir(),
            store.swap_files_dir(),
            store.locks_dir(),
            store.git_changes_dir(),
        ] {
            private_dir(&dir)?;
        }
        let device = Signer::open_or_generate(&store.path("device-key"))?;
        Chain::open(&store.ledger(&device.public().device_id()))?.pin(&Head::default())?;
        write_atomically(&store.path("hash-key"), Secret::generate()?.as_bytes())?;
        store.bind(binding)?;
        write_atomically(&store.path("format"), FORMAT.as_bytes())?;
        Ok(store)
    }
}

/// The directory that a store belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    #[serde(with = "crate::types::os_path")]
    pub path: PathBuf,
    pub device: u64,
    pub ino: u64,
    pub born: i64,
}

/// One workspace's directory in [`Home`]. The `layout` module names what is in it.
#[derive(Clone)]
pub struct Store {
    home: Home,
    name: String,
    dir: PathBuf,
}

impl Store {
    pub fn home(&self) -> &Home {
        &self.home
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The path of a file in the store. The `layout` module has a method for each file.
    pub(super) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.join(name)
    }

    /// Fails if this release cannot read the store's format.
    pub fn check_format(&self) -> Result<()> {
        match self.text("format")?.trim() {
            FORMAT => Ok(()),
            other => Err(Error::Failed(format!(
                "the store {} has format {other}, which needs a newer kaizafs",
                self.dir.display()
            ))),
        }
    }

    fn text(&self, name: &str) -> Result<String> {
        let path = self.path(name);
        fs::read_to_string(&path).context(format_args!("cannot read {}", path.display()))
    }

    pub fn binding(&self) -> Result<Binding> {
        serde_json::from_str(&self.text("binding")?).context("the store's binding is damaged")
    }

    pub fn bind(&self, binding: &Binding) -> Result<()> {
        let text = serde_json::to_vec(binding).map_err(io::Error::from)?;
        Ok(write_atomically(&self.path("binding"), &text)?)
    }

    /// This device's signing key.
    pub fn device(&self) -> Result<Signer> {
        Signer::open(&self.path("device-key"))
    }

    /// The key of the hashes that must not give their content away.
    pub fn hash_key(&self) -> Result<Secret> {
        Secret::new(&self.text("hash-key")?)
    }
}

/// The names in a directory that need not exist. Any other failure is logged.
pub(super) fn list_dir(dir: &Path) -> Vec<String> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into());
    let names = fs::read_dir(dir).and_then(|entries| entries.map(name).collect());
    names.unwrap_or_else(|error| {
        if error.kind() != io::ErrorKind::NotFound {
            log::warn!("cannot list {}: {error}", dir.display());
        }
        Vec::new()
    })
}

/// Makes a directory, and those above it, that only its owner may enter.
fn private_dir(path: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.context(format_args!("cannot make {}", path.display()))
}

/// Replaces a private file so that a power cut leaves the old bytes or the new.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let dir = path.parent().unwrap_or(path);
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(dir)?.sync_all()
}
