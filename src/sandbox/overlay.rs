//! Makes a read-only directory of the home writable, with the changes kept in the sandbox's memory.
//!
//! bubblewrap can do this only from 0.10 on, and then with no limit on that memory.

use std::ffi::{CStr, CString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, CWD, Mode, OFlags};
use rustix::mount::{self, MountFlags, MoveMountFlags, UnmountFlags};

use super::layout::{Layout, Rule};
use super::paths::name;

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
    directories: [CString; 2],
    options: CString,
    /// The mounts in it, each from the directory and from the root. They move on top of the overlay.
    nested: Vec<(CString, CString)>,
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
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
            all.push(Overlay {
                at: c_path(at)?,
                directories: [CString::new(upper)?, CString::new(work)?],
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
