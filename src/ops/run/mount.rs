//! `mount` and `unmount`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::session::MountedSession;
use crate::ledger::{Filter, Home, Outcome};
use crate::mount;
use crate::ops::invocation::tidy;
use crate::ops::{Grant, Invocation};
use crate::types::{Context, Error, InputError, Protection, Refusal, Result, printable};
use crate::workspace::{MountInfo, Site, Workspace, processes_inside};

/// The canonical path of a mountpoint, found without asking the mount, which may be dead.
fn canonical(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let beside = path
        .parent()
        .zip(path.file_name())
        .and_then(|(dir, name)| Some(dir.canonicalize().ok()?.join(name)));
    match beside.filter(|beside| mount::is_kaizafs(beside)) {
        Some(mounted) => Ok(mounted),
        None => Ok(path
            .canonicalize()
            .map_err(|cause| InputError::new(cause.to_string()).in_file(path.display()))?),
    }
}

/// The processes that are inside a directory, as a list for a person.
fn users_of(dir: &Path) -> Option<String> {
    let inside = processes_inside(dir);
    let names = inside.iter().map(|it| format!("{} ({})", printable(&it.program), it.pid));
    (!inside.is_empty()).then(|| names.collect::<Vec<_>>().join(", "))
}

/// Checks the mountpoint, and returns its canonical path. With none, the mount goes over the root
/// itself.
pub fn place(invocation: &Invocation, mountpoint: Option<&Path>) -> Result<PathBuf> {
    mount::require_usable()?;
    let root = invocation.site().map(|site| site.root).or_else(|_| invocation.root())?;
    let at = mountpoint.map_or(Ok(root.clone()), |path| canonical(&invocation.dir.join(path)))?;
    mount::clear_stale(&at)?;
    let unfit = |cause: &str, hint: &str| {
        Err(InputError::new(cause).in_file(at.display()).hint(hint).into())
    };
    if mount::is_kaizafs(&at) {
        return unfit("it is mounted already", "Unmount it first with `kaizafs unmount`.");
    } else if !at.is_dir() {
        return unfit("it is not a directory", "Name an empty directory outside the workspace.");
    } else if mountpoint.is_some()
        && (at.starts_with(&root)
            || root.starts_with(&at)
            || invocation.home.path().starts_with(&at))
    {
        return unfit(
            "a mountpoint must lie apart from the workspace and KAIZA_HOME",
            "Name another directory, or use --in-place.",
        );
    }
    if mountpoint.is_none()
        && let Some(users) = users_of(&root)
    {
        return unfit(
            &format!("these processes are inside it, and would keep the real tree: {users}"),
            "End them or move them out. From a shell elsewhere, use `kaizafs -C DIR mount --in-place`.",
        );
    }
    Ok(at)
}

/// Opens the workspace that is to be mounted.
pub fn prepare(invocation: &Invocation) -> Result<()> {
    // Before bootstrap there is a store too, for the refusals.
    let site = invocation.site().or_else(|error| match invocation.root()? {
        root if root.join(".kaiza/governance.json").exists() => Err(error),
        root => Site::create(&invocation.home, &root),
    })?;
    crate::git::exclude(&invocation.open(site)?.site.via)
}

/// Serves a mount until it is unmounted or this process is told to end.
pub fn serve(
    workspace: Arc<Workspace>,
    grant: Grant,
    mountpoint: PathBuf,
    allow_other: bool,
    ready: impl FnOnce(&MountedSession) -> Result<()>,
) -> Result<()> {
    let is_system =
        mountpoint == workspace.site.root && allow_other && rustix::process::geteuid().is_root();
    let protection = if is_system { Protection::System } else { Protection::Mount };
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    // A working directory would keep its filesystem busy.
    std::env::set_current_dir("/")?;
    let mounted = grant.start_at(mountpoint, protection);
    let live = Arc::new(MountedSession::start(workspace, mounted, allow_other)?);
    live.mount.warm(std::time::Duration::ZERO);

    let (ended, ending) = crossbeam_channel::bounded(2);
    let waiting = live.clone();
    let unmounted = ended.clone();
    thread::Builder::new().spawn(move || unmounted.send(waiting.mount.wait()))?;
    let stopping = live.clone();
    thread::Builder::new()
        .spawn(move || signals.forever().next().map(|_| ended.send(stopping.mount.stop())))?;
    let served = match ready(&live) {
        Ok(()) => ending.recv().context("the mount's threads failed").and_then(|ended| ended),
        Err(error) => live.mount.stop().and(Err(error)),
    };
    live.finish().and(served)
}

/// Unmounts, and waits until everything has landed. Returns the refusals of temporary files that
/// were left in the mount.
pub fn unmount(home: &Home, path: &Path) -> Result<Vec<Refusal>> {
    let at = canonical(path)?;
    // Asking from inside would keep it busy.
    std::env::set_current_dir("/")?;
    let info = MountInfo::of(&at);
    let site = info.as_ref().and_then(|info| Site::at(home, &info.root).ok().flatten());
    let Some((info, site)) = info.zip(site) else {
        return if mount::clear_stale(&at)? {
            Ok(Vec::new())
        } else {
            mount::unmount(&at).map(|()| Vec::new())
        };
    };

    let workspace = Arc::new(Workspace::open(site)?);
    let session = workspace
        .peers
        .list()?
        .into_iter()
        .find(|peer| peer.about.id == info.session && !peer.dead);
    if let Some(session) = &session {
        session.prepare_to_unmount().context("the mount's process does not answer")?;
    }
    let after_seq = Some(workspace.ledger.lock()?.head().seq);
    mount::unmount(&at).map_err(|error| match users_of(&at) {
        Some(users) => {
            InputError::new(format!("it is in use by {users}")).in_file(at.display()).into()
        }
        None => error,
    })?;
    if !session.map_or(Ok(true), |session| session.end())? {
        tidy(&workspace)?;
        if let Some(cause) = workspace.health.failures().first() {
            return Err(Error::Failed(format!(
                "some saves have not landed: {cause}\n  They are kept in the store, and land at \
                 the next kaizafs command."
            )));
        }
    }
    let filter = Filter {
        session: Some(info.session),
        result: Some(Outcome::Refused),
        after_seq,
        ..Filter::default()
    };
    Ok(workspace
        .query
        .entries(&filter)?
        .iter()
        .filter_map(|entry| workspace.query.refusal(entry))
        .collect())
}
