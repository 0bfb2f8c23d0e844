//! A shell that waits for commands in a tree, or in some mount of it.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::{Duration, Instant};

use crate::trees::{Bench, User};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Bare,
    Mount(User),
    Run(User),
    Bindfs,
    Overlay,
}

/// Each column's title, and what it times.
pub const COLUMNS: [(&str, Kind); 7] = [
    ("bare", Kind::Bare),
    ("mount", Kind::Mount(User::Same)),
    ("run", Kind::Run(User::Same)),
    ("mount, user", Kind::Mount(User::Nobody)),
    ("run, user", Kind::Run(User::Nobody)),
    ("bindfs", Kind::Bindfs),
    ("fuse-overlayfs", Kind::Overlay),
];

impl Kind {
    /// Who runs kaizafs there.
    pub fn user(self) -> Option<User> {
        match self {
            Self::Mount(user) | Self::Run(user) => Some(user),
            _ => None,
        }
    }
}

pub struct Place {
    shell: Child,
    output: BufReader<ChildStdout>,
}

impl Place {
    /// `$P` is the place's name there. Writes under `work/` are governed, and under `target/` free.
    pub fn enter(bench: &Bench, tree: &str, kind: Kind) -> Self {
        let plan = format!("--plan $(cat plan-{tree})");
        let layers =
            format!("lowerdir={tree},upperdir=overlay-{tree}/upper,workdir=overlay-{tree}/work");
        let mounted = |mount: &str, unmount: &str| {
            format!(
                "mkdir -p at-$P overlay-{tree}/{{upper,work}}; {mount} $PWD/at-$P >&2; (cd at-$P; bash); {unmount} at-$P"
            )
        };
        let (name, script) = match kind {
            Kind::Bare => ("bare", format!("cd {tree}; bash")),
            Kind::Mount(_) => {
                ("mount", mounted(&format!("kaizafs -C {tree} mount {plan}"), "kaizafs unmount"))
            }
            Kind::Run(_) => ("run", format!("kaizafs -C {tree} run {plan} -- bash")),
            Kind::Bindfs => {
                ("bindfs", mounted(&format!("bindfs --no-allow-other {tree}"), "fusermount3 -uz"))
            }
            Kind::Overlay => {
                ("overlay", mounted(&format!("fuse-overlayfs -o {layers}"), "fusermount3 -uz"))
            }
        };
        let log =
            std::fs::File::options().append(true).create(true).open(bench.path("log")).unwrap();
        let script = format!("export P={name}; {script}");
        let mut shell = bench.shell(kind.user().unwrap_or(User::Same), &script);
        let mut shell =
            shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let mut place = Self { output: BufReader::new(shell.stdout.take().unwrap()), shell };
        place.time("true");
        place
    }

    /// The one line that the script prints.
    pub fn ask(&mut self, script: &str) -> String {
        let mut line = String::new();
        writeln!(self.shell.stdin.as_ref().unwrap(), "{script}").unwrap();
        self.output.read_line(&mut line).unwrap();
        line.trim().to_owned()
    }

    pub fn time(&mut self, script: &str) -> Duration {
        let start = Instant::now();
        let status = self.ask(&format!("{{ {script}\n}} > /dev/null < /dev/null; echo $?"));
        assert_eq!(status, "0", "`{script}` failed; see the file `log`");
        start.elapsed()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        drop(self.shell.stdin.take());
        self.shell.wait().unwrap();
    }
}
