//! Makes a read-only directory of the home writable, with the changes kept in the sandbox's memory.
//!
//! bubblewrap can do this only from 0.10 on, and then with no limit on that memory.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, CWD, FileType, Mode, OFlags};
use rustix::mount::{self, MountFlags, MoveMountFlags, UnmountFlags};

use super::layout::{Layout, Rule};
use super::paths::name;
use super::{catalog, credentials};

/// Where the home's own filesystem is shown for a moment, without what is mounted in it. Each
/// overlay keeps its changes there, in the directory that it covers.
const UNDERNEATH: &CStr = c"/run/kaizafs/home";

/// The overlays of one sandbox, with every string ready for a process that cannot allocate.
#[derive(Default)]
pub struct Overlays {
    home: CString,
    all: Vec<Overlay>,
}

struct Overlay {
    at: CString,
    /// Those of the upper layer and the work directory, each after its parent.
    directories: Vec<CString>,
    /// The upper layer's whiteouts.
    whiteouts: Vec<CString>,
    options: CString,
    /// The mounts in it, each from the directory and from the root. They move on top of the overlay.
    nested: Vec<(CString, CString)>,
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

/// Where a dot-directory lacks a known credential store, or a directory on the way to one. Nothing
/// can be mounted there, so a whiteout hides what the person's next login would put in that place.
fn absent_stores(home: &Path, directory: &Path) -> BTreeSet<PathBuf> {
    let first_absent = |store: &Path| {
        let mut way = PathBuf::new();
        for name in store {
            way.push(name);
            match directory.join(&way).symlink_metadata() {
                Ok(found) if found.is_dir() => {}
                found => return found.is_err().then_some(way),
            }
        }
        None
    };
    let Ok(top) = directory.strip_prefix(home) else { return BTreeSet::new() };
    let stores = catalog::HOME_HIDDEN.iter().chain(credentials::STORES);
    stores.flat_map(|store| Path::new(store).strip_prefix(top)).filter_map(first_absent).collect()
}

impl Overlays {
    /// One overlay for each dot-directory that is shown in the home directory.
    pub fn of(layout: &Layout, home: Option<&Path>) -> io::Result<Self> {
        let Some(home) = home.filter(|home| matches!(layout.rule(home), Some(Rule::Scratch(_))))
        else {
            return Ok(Self::default());
        };
        let mut all = Vec::new();
        for (at, rule) in layout.rules().filter(|(at, _)| at.parent() == Some(home)) {
            let name = name(at);
            let fits_in_options = !name.contains([',', ':', '\\', '"', '\u{fffd}']);
            if *rule != Rule::Shown || !name.starts_with('.') || !fits_in_options || !at.is_dir() {
                continue;
            }
            let underneath = UNDERNEATH.to_string_lossy();
            let [upper, work] = ["upper", "work"].map(|dir| format!("{underneath}/{name}/{dir}"));
            let options = format!("userxattr,lowerdir=.,upperdir={upper},workdir={work}");
            let nested = layout
                .mounts_in(at)
                .into_iter()
                .map(|path| Ok((c_path(path.strip_prefix(at).unwrap_or(path))?, c_path(path)?)));
            let absent = absent_stores(home, at);
            let in_upper = |path: &Path| c_path(&Path::new(&upper).join(path));
            let parents: BTreeSet<_> =
                absent.iter().flat_map(|it| it.ancestors().skip(1)).collect();
            let parents = parents.into_iter().filter(|parent| parent.parent().is_some());
            let tops = [&upper, &work].map(|dir| c_path(Path::new(dir)));
            all.push(Overlay {
                at: c_path(at)?,
                directories: tops
                    .into_iter()
                    .chain(parents.map(in_upper))
                    .collect::<io::Result<_>>()?,
                whiteouts: absent.iter().map(|it| in_upper(it)).collect::<io::Result<_>>()?,
                options: CString::new(options)?,
                nested: nested.collect::<io::Result<_>>()?,
            });
        }
        Ok(Self { home: c_path(home)?, all })
    }

    /// Mounts them, in the sandbox's mount namespace. It allocates nothing.
    pub fn mount(&self) -> io::Result<()> {
        if self.all.is_empty() {
            return Ok(());
        }
        fs::mkdir(UNDERNEATH, Mode::RWXU)?;
        mount::mount_bind(&*self.home, UNDERNEATH)?;
        self.all.iter().try_for_each(Overlay::mount)?;
        mount::unmount(UNDERNEATH, UnmountFlags::DETACH)?;
        Ok(fs::rmdir(UNDERNEATH)?)
    }
}

impl Overlay {
    fn mount(&self) -> io::Result<()> {
        let cover = || {
            let lower = fs::open(&*self.at, OFlags::PATH | OFlags::DIRECTORY, Mode::empty())?;
            rustix::process::fchdir(&lower)?;
            self.directories.iter().try_for_each(|dir| fs::mkdir(&**dir, Mode::RWXU))?;
            for path in &self.whiteouts {
                fs::mknodat(CWD, &**path, FileType::CharacterDevice, Mode::empty(), 0)?;
            }
            let flags = MountFlags::NOSUID | MountFlags::NODEV;
            mount::mount(c"overlay", &*self.at, c"overlay", flags, &*self.options).map(|()| lower)
        };
        // The kernel declines some, such as a directory in which the host has a mount. Those stay
        // read-only.
        let Ok(lower) = cover() else { return Ok(()) };
        // These hide keys, so a failure here stops the run.
        for (inside, whole) in &self.nested {
            mount::move_mount(&lower, &**inside, CWD, &**whole, MoveMountFlags::empty())?;
        }
        Ok(())
    }
}
