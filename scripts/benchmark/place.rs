//! A shell that waits for commands in a tree, or in some mount of it.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::{Duration, Instant};

use crate::trees::Bench;

pub const PLACES: [&str; 5] = ["bare", "mount", "run", "bindfs", "fuse-overlayfs"];

pub struct Place {
    shell: Child,
    output: BufReader<ChildStdout>,
}

impl Place {
    /// `$P` is the place's name there. Writes under `work/` are governed, and under `target/` free.
    pub fn enter(bench: &Bench, tree: &str, name: &str) -> Self {
        let plan = "--scope work/ --purpose Benchmark";
        let layers =
            format!("lowerdir={tree},upperdir=overlay-{tree}/upper,workdir=overlay-{tree}/work");
        let mounted = |mount: &str, unmount: &str| {
            format!(
                "mkdir -p at-$P overlay-{tree}/{{upper,work}}; {mount} $PWD/at-$P >&2; (cd at-$P; bash); {unmount} at-$P"
            )
        };
        let script = match name {
            "bare" => format!("cd {tree}; bash"),
            "mount" => {
                mounted(&format!("kaizafs -C {tree} mount {plan} --role agent"), "kaizafs unmount")
            }
            "run" => format!("kaizafs -C {tree} run {plan} -- bash"),
            "bindfs" => mounted(&format!("bindfs --no-allow-other {tree}"), "fusermount3 -uz"),
            _ => mounted(&format!("fuse-overlayfs -o {layers}"), "fusermount3 -uz"),
        };
        let log =
            std::fs::File::options().append(true).create(true).open(bench.path("log")).unwrap();
        let mut shell = bench.shell();
        shell
            .args(["-ec", &script])
            .env("P", name)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log);
        let mut shell = shell.spawn().unwrap();
        let mut place = Self { output: BufReader::new(shell.stdout.take().unwrap()), shell };
        place.time("true");
        place
    }

    pub fn time(&mut self, script: &str) -> Duration {
        let (start, mut status) = (Instant::now(), String::new());
        writeln!(
            self.shell.stdin.as_ref().unwrap(),
            "{{ {script}\n}} > /dev/null < /dev/null; echo $?"
        )
        .unwrap();
        self.output.read_line(&mut status).unwrap();
        assert_eq!(status, "0\n", "`{script}` failed; see the file `log`");
        start.elapsed()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        drop(self.shell.stdin.take());
        self.shell.wait().unwrap();
    }
}
