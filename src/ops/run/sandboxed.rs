//! `run`: a command in a sandbox, with the mount in the real tree's place.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;

use super::session::Live;
use super::summary::Summary;
use crate::ops::invocation::APPROVER_FILE;
use crate::ops::plans::Options;
use crate::ops::{Grant, Invocation};
use crate::sandbox::{self, Bind, Spec};
use crate::types::{Error, RelPath, Result, Role, printable};
use crate::workspace::{Protection, Site, Workspace};
use crate::{gate, mount};

fn start(workspace: Arc<Workspace>, grant: Grant) -> Result<Live> {
    let mountpoint = workspace.store().home().path().join("mounts").join(workspace.id());
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&mountpoint)?;
    let live =
        Live::start(workspace, grant, mountpoint.canonicalize()?, Protection::Sandbox, false);
    live.inspect_err(|_| drop(fs::remove_dir(&mountpoint)))
}

fn stop(live: &Live) -> Result<Vec<RelPath>> {
    let stopped = live.mount.stop();
    let finished = live.finish();
    stopped.and(finished)
}

pub fn run(invocation: &Invocation, options: &Options, command: Vec<OsString>) -> Result<Summary> {
    let workspace = invocation.workspace()?.clone();
    let (site, law) = (workspace.site.clone(), workspace.law()?);
    if law.state.trust.is_none() {
        gate::open_for_writes(&law)?;
    }
    if invocation.mount.is_some() {
        return Err(Error::input(format!(
            "this is a mount already; start `kaizafs run` in {}",
            site.root.display()
        )));
    }
    mount::require_usable()?;

    super::prerequisites::require(&site, &law.state.policy.prerequisites)?;
    let (status, leftovers) = confine(invocation, options.grant(invocation)?, command, true)?;
    Summary::of(&workspace, status, leftovers, options.observe)
}

/// Returns the command's status, and the leftovers that the gates refused.
pub(crate) fn confine(
    invocation: &Invocation,
    grant: Grant,
    command: Vec<OsString>,
    warms: bool,
) -> Result<(u8, Vec<RelPath>)> {
    let workspace = invocation.workspace()?;
    let site = &workspace.site;
    let live = start(workspace.clone(), grant.clone())?;
    if warms {
        // The sandbox starts first, and a command that ends at once pays nothing.
        live.mount.warm(std::time::Duration::from_millis(40));
    }
    // A linked worktree keeps its index and refs in the main one's `.git`, whose hooks and config
    // need a guard too. A second session is that guard.
    let main = site.worktree.as_ref().map(|(_, root)| {
        let site = Site::find(&invocation.home, root)?;
        start(Arc::new(Workspace::open(site)?), Grant { own_plan: None, ..grant })
    });
    let status = main
        .as_ref()
        .map(Result::as_ref)
        .transpose()
        .map_err(|cause| Error::Failed(cause.to_string()));
    let status = status.and_then(|main| {
        let suspend = |stop: &dyn Fn()| {
            live.mount.at_rest(&|| main.map_or_else(stop, |main| main.mount.at_rest(stop)))
        };
        let spec = spec(invocation, &live, main, command)?;
        // The terminal is the command's while it runs.
        let _redirection = crate::diagnostics::log_to_file(&workspace.store().error_log());
        sandbox::run(&spec, &suspend)
    });

    let main_stopped = main.and_then(Result::ok).map(|main| stop(&main)).transpose();
    let leftovers = stop(&live)?;
    let status = status?;
    main_stopped.map(|_| (status, leftovers))
}

fn spec(
    invocation: &Invocation,
    live: &Live,
    main: Option<&Live>,
    command: Vec<OsString>,
) -> Result<Spec> {
    let workspace = &live.session.workspace;
    let settings = workspace.law()?.state.policy.sandbox.clone();
    let mountpoint = |live: &Live| live.session.mounted.mountpoint.clone();
    let main_root = main.map(|main| main.session.workspace.site.root.clone());
    let mut binds = vec![Bind { source: mountpoint(live), at: workspace.site.root.clone() }];
    let warn = |dir: &RelPath, cause: Error| {
        let cause = printable(cause.to_string());
        let _ = writeln!(
            io::stderr(),
            "Warning: the mount serves {dir}, which cannot be bound natively: {cause}"
        );
    };
    let native = live.session.claim_native(&warn)?.into_iter();
    let native = native.map(|dir| workspace.site.root.join(dir.as_path()));
    binds.extend(native.map(|dir| Bind { source: dir.clone(), at: dir }));
    binds.extend(
        main.zip(main_root.as_ref()).map(|(main, root)| Bind {
            source: mountpoint(main).join(".git"),
            at: root.join(".git"),
        }),
    );

    let approver =
        fs::read_to_string(workspace.store().path(APPROVER_FILE)).ok().map(PathBuf::from);
    let named = invocation.key.as_ref().map(|key| invocation.dir.join(key));
    // A key that an agent holds is named by its public half, which has the private one beside it.
    let keys = approver
        .into_iter()
        .chain(named)
        .flat_map(|key| [key.with_extension(""), key])
        .filter(|key| key.is_file());
    let main_secret = main_root
        .iter()
        .map(|root| root.join(crate::workspace::SECRET_FILE))
        .filter(|file| file.exists());
    Ok(Spec {
        secret: [invocation.home.path().to_owned()]
            .into_iter()
            .chain(keys)
            .chain(main_secret)
            .collect(),
        read_only: main_root.into_iter().collect(),
        writable: settings.writable,
        hidden: settings.hidden,
        network: settings.network,
        // Runs can influence each other through their caches, and an operator's may do more.
        state: workspace.store().path(match live.session.mounted.role {
            Role::Operator => "sandbox-operator",
            _ => "sandbox",
        }),
        env: vec![("KAIZA_SESSION".into(), workspace.id().into())],
        cwd: invocation.dir.clone(),
        binds,
        command,
    })
}
