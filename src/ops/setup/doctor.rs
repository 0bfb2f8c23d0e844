//! Checks what kaizafs needs, and says how to mend each fault.

use std::fs;

use crate::ops::team::handoff;
use crate::ops::{Invocation, status, task};
use crate::sandbox::{self, Check};
use crate::types::RelPath;
use crate::workspace::Workspace;
use crate::{gate, mount};

fn check(name: &'static str, fault: Option<(String, String)>) -> Check {
    let (problem, fix) = fault.unzip();
    Check { name, problem, fix }
}

fn machine() -> Vec<Check> {
    let mut checks: Vec<_> =
        mount::problems().into_iter().map(|it| check("FUSE", Some((it.cause, it.fix)))).collect();
    if checks.is_empty() {
        checks.push(check("FUSE", None));
    }
    checks.extend(sandbox::checks());
    checks
}

pub fn doctor(invocation: &Invocation) -> Vec<Check> {
    // A sandbox that is running shows that the machine is fit, and hides it.
    let mut checks = if invocation.is_sandboxed() { Vec::new() } else { machine() };
    if invocation.is_outside() {
        return checks;
    }

    let status = match invocation.ask(status::Ask) {
        Ok(status) => status,
        Err(crate::types::Error::Input(fault)) => {
            checks.push(check("store", Some((fault.cause, fault.hint.unwrap_or_default()))));
            return checks;
        }
        Err(error) => {
            checks.push(check(
                "store",
                Some((error.to_string(), "Check KAIZA_HOME, then run `kaizafs recover`.".into())),
            ));
            return checks;
        }
    };
    let recover = |problems: &[String]| {
        (!problems.is_empty()).then(|| (problems.join("; "), "Run `kaizafs recover`.".into()))
    };
    checks.push(check("plans", recover(&status.problems)));
    if let Ok(workspace) = invocation.workspace() {
        checks.extend([
            check("store", store(invocation)),
            check("policy", policy(workspace)),
            check("tasks", task::health::tasks(workspace)),
            check("checkpoints", task::health::checkpoints(workspace)),
            check("handoffs", handoff::health::fault(workspace)),
            check("watch limit", watches(workspace)),
        ]);
    }
    checks
}

fn store(invocation: &Invocation) -> Option<(String, String)> {
    use std::os::unix::fs::PermissionsExt;
    let (home, shown) = (invocation.home.path(), invocation.home.path().display());
    let open = ["keys", "workspaces"].into_iter().any(|dir| {
        fs::metadata(home.join(dir)).is_ok_and(|it| it.permissions().mode() & 0o077 != 0)
    });
    let room = rustix::fs::statvfs(home)
        .map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
    if open {
        Some((
            format!("other users can read what is in {shown}"),
            format!("Run `chmod -R go= {shown}`."),
        ))
    } else {
        (room < 100 << 20)
            .then(|| (format!("{shown} has less than 100 MB free"), "Make room there.".into()))
    }
}

fn policy(workspace: &Workspace) -> Option<(String, String)> {
    let law = workspace.law().ok()?;
    if let Err(refusal) = gate::open_for_writes(&law) {
        return Some((refusal.reason, refusal.hint));
    }
    let program = law.state.policy.notify.first()?;
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).any(|dir| dir.join(program).is_file());
    (!found).then(|| {
        (
            format!("the notify command `{program}` is not installed"),
            "Install it, or run `kaizafs policy edit`.".into(),
        )
    })
}

/// A mount takes up to half of the user's watches, one for each directory.
fn watches(workspace: &Workspace) -> Option<(String, String)> {
    let limit: usize =
        fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").ok()?.trim().parse().ok()?;
    let (tree, mut dirs, mut count) = (&workspace.tree, vec![RelPath::ROOT], 0);
    while let Some(dir) = dirs.pop().filter(|_| count <= limit / 2) {
        count += 1;
        let below = fs::read_dir(tree.via().join(dir.as_path())).into_iter().flatten().flatten();
        dirs.extend(
            below
                .filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|it| dir.join(it.file_name().as_encoded_bytes())),
        );
    }
    (count > limit / 2).then(|| {
        let fix = format!("Run `sudo sysctl fs.inotify.max_user_watches={}`.", (limit * 4).max(524_288));
        (format!("the tree has more than {} directories, and those beyond are not cached, which is slow", limit / 2), fix)
    })
}
