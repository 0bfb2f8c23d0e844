//! A scratch project with its own store, driven through the real binary and a kernel mount.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::Value;

const NOBODY: &str = "65534";

/// What each project starts with, committed.
pub const FILES: [(&str, &str); 9] = [
    ("src/lib.rs", "pub fn one() -> u8 {\n    1\n}\n"),
    ("src/a.txt", "one\ntwo\n"),
    ("src/old.rs", "// TODO: an old note\npub fn old() -> u8 {\n    1\n}\n"),
    ("locked/a.txt", "locked\n"),
    ("tests/a.py", "assert 1\n"),
    ("tests/b.py", "assert 2\n"),
    ("tests/c.py", "assert 3\n"),
    ("Cargo.toml", "[package]\nname = \"scratch\"\nversion = \"0.1.0\"\nedition = \"2021\"\n"),
    (".gitignore", "/target/\n/data/\n.env\n"),
];

pub struct Project {
    scratch: Option<tempfile::TempDir>,
    /// Holds `project/`, the mountpoint `m/`, and the stores in `kaiza/`.
    pub dir: PathBuf,
    /// The real tree.
    pub root: PathBuf,
    /// Keeps the mount namespace in which an ordinary user can mount.
    namespace: Option<Child>,
    /// Each mountpoint's name, its process, and the descriptors that it had at first.
    mounts: Mutex<BTreeMap<String, (u32, usize)>>,
}

#[derive(Debug)]
pub struct Ran {
    pub script: String,
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// Its output, trimmed.
    #[track_caller]
    pub fn ok(&self) -> String {
        assert_eq!(self.status, 0, "{self:#?}");
        self.stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// It failed, and its standard error has the notice with this code.
    #[track_caller]
    pub fn refused(&self, code: &str) -> &Self {
        assert!(
            self.status != 0 && self.stderr.contains(&format!("({code}")),
            "no {code}: {self:#?}"
        );
        self
    }

    #[track_caller]
    pub fn exits(&self, status: i32) -> &Self {
        assert_eq!(self.status, status, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "no {text:?}: {self:#?}");
        self
    }
}

impl Project {
    /// A git repository that kaizafs has not been set up in.
    pub fn bare() -> Self {
        Self::create(false)
    }

    /// After `init`.
    pub fn new() -> Self {
        Self::bare().init()
    }

    /// After `init`, with every command run by a user who has no privileges.
    pub fn unprivileged() -> Self {
        Self::create(rustix::process::geteuid().is_root()).init()
    }

    /// Mounted at `m`, under a plan with this scope. Returns the plan's id too.
    pub fn mounted(scope: &str) -> (Self, String) {
        let project = Self::new();
        let plan = project.approve(scope);
        project.mount(&format!("--plan {plan}"));
        (project, plan)
    }

    fn init(self) -> Self {
        self.sh("kaizafs init").ok();
        self
    }

    fn create(drop_privileges: bool) -> Self {
        let scratch = tempfile::Builder::new().prefix("kaizafs-test-").tempdir().unwrap();
        let dir = scratch.path().canonicalize().unwrap();
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o755)).unwrap();
        let root = dir.join("project");
        for sub in ["bin", "home", "project"] {
            fs::create_dir(dir.join(sub)).unwrap();
        }
        let identity =
            "[user]\nname = Test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n";
        fs::write(dir.join("home/.gitconfig"), identity).unwrap();
        for (path, text) in FILES {
            fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            fs::write(root.join(path), text).unwrap();
        }
        let namespace = drop_privileges.then(|| namespace_for_nobody(&dir));
        if namespace.is_none() {
            std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_kaizafs"), dir.join("bin/kaizafs"))
                .unwrap();
        }
        let project =
            Self { scratch: Some(scratch), dir, root, namespace, mounts: Mutex::default() };
        project.sh("git init -q && git add -A && git commit -qm First").ok();
        project
    }

    /// bash in the real tree, under a time limit. `$M` is the mount, `$ROOT` the real tree and
    /// `$DIR` the directory that holds both.
    pub fn command(&self, script: &str) -> Command {
        let mut command = Command::new("timeout");
        command.args(["--kill-after=5", "600"]);
        if let Some(holder) = &self.namespace {
            command.args(["nsenter", "--mount", "--target", &holder.id().to_string(), "setpriv"]);
            command.args(["--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"]);
        }
        command.args(["bash", "-c", &format!("cd \"$ROOT\" 2>/dev/null\n{script}")]);
        let real_home = std::env::home_dir().unwrap_or_default();
        let tool = |name: &str, dir: &str| {
            std::env::var_os(name).map_or(real_home.join(dir), PathBuf::from)
        };
        command.env_clear().stdin(Stdio::null()).current_dir(&self.dir);
        command.env(
            "PATH",
            format!("{}:{}", self.dir.join("bin").display(), std::env::var("PATH").unwrap()),
        );
        command.env("HOME", self.dir.join("home")).env("KAIZA_HOME", self.dir.join("kaiza"));
        command.env("DIR", &self.dir).env("ROOT", &self.root).env("M", self.dir.join("m"));
        command.env("RUSTUP_HOME", tool("RUSTUP_HOME", ".rustup")).env("LANG", "C.UTF-8");
        command
    }

    /// Runs a script in the real tree.
    pub fn sh(&self, script: &str) -> Ran {
        let output = self.command(script).output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let status = output.status.code().unwrap_or(-1);
        Ran {
            script: script.into(),
            status,
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// Runs a script in the mount.
    pub fn inside(&self, script: &str) -> Ran {
        self.sh(&format!("cd \"$M\" || exit 99\n{script}"))
    }

    /// Approves a plan, and returns its id. `scope` is as a YAML list has it, without the brackets.
    pub fn approve(&self, scope: &str) -> String {
        self.approve_with(scope, "")
    }

    /// `more` is further lines of the header.
    pub fn approve_with(&self, scope: &str, more: &str) -> String {
        let file = tempfile::Builder::new().suffix(".md").tempfile_in(&self.dir).unwrap();
        let name = file.path().file_name().unwrap().to_str().unwrap();
        fs::write(&file, plan_text(scope, &format!("{more}\nNOTE: {name}"))).unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
        self.sh(&format!("kaizafs plan approve --yes \"$DIR/{name}\"")).ok()
    }

    /// Signs the starting policy with these top-level keys replaced or added.
    pub fn set_policy(&self, yaml: &str) {
        let keys: Vec<_> = yaml
            .lines()
            .filter(|line| !line.starts_with(' '))
            .filter_map(|line| line.split_once(':'))
            .collect();
        let (old, mut keep) = (self.sh("kaizafs policy show").ok(), true);
        let kept = old.lines().filter(|line| {
            if line.starts_with(|c: char| c.is_ascii_alphabetic()) {
                keep = !keys.iter().any(|(key, _)| line.starts_with(&format!("{key}:")));
            }
            keep
        });
        fs::write(
            self.dir.join("policy.yaml"),
            format!("{}\n{yaml}\n", kept.collect::<Vec<_>>().join("\n")),
        )
        .unwrap();
        self.sh("kaizafs policy set \"$DIR/policy.yaml\"").ok();
    }

    pub fn mount(&self, arguments: &str) -> u32 {
        self.mount_at("m", arguments)
    }

    /// Mounts at `$DIR/name`, and returns the process that serves it.
    #[track_caller]
    pub fn mount_at(&self, name: &str, arguments: &str) -> u32 {
        let script = format!(
            "mkdir -p \"$DIR/{name}\" 2>/dev/null; kaizafs mount --json \"$DIR/{name}\" {arguments}"
        );
        let pid = self.sh(&script).json()["pid"].as_u64().unwrap() as u32;
        self.mounts.lock().unwrap().insert(name.into(), (pid, descriptors(pid).len()));
        pid
    }

    pub fn unmount(&self) -> Ran {
        self.unmount_at("m")
    }

    /// Also checks that the mount's process has leaked no descriptor.
    #[track_caller]
    pub fn unmount_at(&self, name: &str) -> Ran {
        let mount = self.mounts.lock().unwrap().get(name).copied();
        if let Some((pid, at_first)) = mount {
            // It keeps its journal files, and what it is holding, for further use.
            let is_lasting =
                |target: &String| target.contains("/sessions/") || target.contains("/held/");
            let open = || {
                descriptors(pid)
                    .into_iter()
                    .filter(|target| !is_lasting(target))
                    .collect::<Vec<_>>()
            };
            assert!(
                eventually(|| open().len() <= at_first + 1),
                "leaked descriptors: {:#?}",
                open()
            );
        }
        let ran = self.sh(&format!("kaizafs unmount \"$DIR/{name}\""));
        ran.ok();
        self.mounts.lock().unwrap().remove(name);
        ran
    }

    /// Sends the mount's process a signal, and waits until it is gone.
    pub fn signal(&self, name: &str, signal: rustix::process::Signal) {
        let (pid, _) = self.mounts.lock().unwrap()[name];
        rustix::process::kill_process(rustix::process::Pid::from_raw(pid as i32).unwrap(), signal)
            .unwrap();
        assert!(eventually(|| descriptors(pid).is_empty()), "process {pid} does not end");
    }

    /// Returns once all that writers have finished is in the real tree.
    pub fn settle(&self) {
        self.sh("kaizafs status").ok();
    }

    /// Returns what sessions have logged, which then does not fail the test.
    pub fn take_log(&self) -> String {
        self.sh("for log in \"$KAIZA_HOME\"/workspaces/*/errors.log; do cat $log; : > $log; done")
            .stdout
    }

    pub fn store(&self) -> PathBuf {
        self.sh("kaizafs status --json").json()["store"].as_str().unwrap().into()
    }

    pub fn ledger_path(&self) -> PathBuf {
        self.sh("kaizafs status --json").json()["ledger"].as_str().unwrap().into()
    }

    pub fn ledger(&self) -> Vec<Value> {
        self.sh("kaizafs log --json")
            .ok()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// `tool path` for each change that landed.
    pub fn landed(&self) -> Vec<String> {
        let is_change = |entry: &Value| {
            entry["result"] == "ok"
                && entry["path"].is_string()
                && !matches!(entry["tool"].as_str(), Some("cite" | "drift"))
        };
        self.ledger()
            .iter()
            .filter(|entry| is_change(entry))
            .map(|entry| describe(entry, "tool"))
            .collect()
    }

    /// `CODE path` for each refusal.
    pub fn refusals(&self) -> Vec<String> {
        self.ledger()
            .iter()
            .filter(|entry| entry["result"] == "refused")
            .map(|entry| describe(entry, "code"))
            .collect()
    }

    /// A real file, once saves have landed.
    pub fn read(&self, path: &str) -> String {
        self.settle();
        fs::read_to_string(self.root.join(path)).unwrap()
    }

    /// The mode and content of everything in the real tree but `.git`, once saves have landed.
    pub fn tree(&self) -> BTreeMap<PathBuf, (u32, String)> {
        self.sh("kaizafs status");
        let (mut found, mut dirs) = (BTreeMap::new(), vec![self.root.clone()]);
        while let Some(dir) = dirs.pop() {
            for path in fs::read_dir(dir)
                .unwrap()
                .map(|entry| entry.unwrap().path())
                .filter(|path| !path.ends_with(".git"))
            {
                let about = path.symlink_metadata().unwrap();
                let content = match about.file_type() {
                    kind if kind.is_file() => {
                        String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned()
                    }
                    kind if kind.is_symlink() => {
                        fs::read_link(&path).unwrap().display().to_string()
                    }
                    _ => String::new(),
                };
                found.insert(
                    path.strip_prefix(&self.root).unwrap().to_owned(),
                    (about.permissions().mode(), content),
                );
                dirs.extend(about.is_dir().then_some(path));
            }
        }
        found
    }
}

impl Drop for Project {
    /// A warning or a panic in a mount's process fails the test.
    fn drop(&mut self) {
        let still_mounted = self.sh(r#"
            for m in $(awk -v dir="$DIR/" '$1 == "kaizafs" && index($2, dir) == 1 { print $2 }' /proc/self/mounts | tac); do
                cd /; kaizafs unmount "$m" || fusermount3 -uz "$m"
            done >/dev/null
            grep -F " $DIR/" /proc/self/mounts | grep ^kaizafs"#);
        let errors = self.sh("cat \"$KAIZA_HOME\"/workspaces/*/errors.log").stdout;
        if let Some(mut holder) = self.namespace.take() {
            drop(holder.stdin.take());
            holder.wait().unwrap();
        }
        if !still_mounted.stdout.is_empty() {
            // Removing it would go on into the mount.
            let _ = self.scratch.take().map(tempfile::TempDir::keep);
        }
        if std::thread::panicking() {
            eprintln!("{errors}");
        } else {
            assert_eq!(errors + &still_mounted.stdout, "");
        }
    }
}

/// A complete plan.
pub fn plan_text(scope: &str, more: &str) -> String {
    format!(
        "---\nSTATUS: APPROVED\nSCOPE: [{scope}]\nVERSION: 1.0.0\nCREATED: 2026-01-04T10:30:00Z\nPURPOSE: Try things out\n{more}\n---\n\nThe plan.\n"
    )
}

/// Whether the condition comes to hold within ten seconds.
pub fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_secs(10);
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    true
}

/// What each of a process's descriptors leads to.
pub fn descriptors(pid: u32) -> Vec<String> {
    let links = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    links
        .filter_map(|link| fs::read_link(link.path()).ok())
        .map(|target| target.display().to_string())
        .collect()
}

fn describe(entry: &Value, field: &str) -> String {
    format!("{} {}", entry[field].as_str().unwrap(), entry["path"].as_str().unwrap_or_default())
}

/// A mount namespace in which anyone may open /dev/fuse and run the binary, whatever the machine
/// allows. It lasts until its process's input is closed.
fn namespace_for_nobody(dir: &Path) -> Child {
    let script = format!(
        "set -e; mkdir devices; mount -t tmpfs tmpfs devices; mknod -m 666 devices/fuse c 10 229
        mount --bind devices/fuse /dev/fuse; umount devices; touch bin/kaizafs; chown -R {NOBODY}:{NOBODY} .
        mount --bind \"$0\" bin/kaizafs
        awk '$1 == \"kaizafs\" {{ print $2 }}' /proc/self/mounts | xargs -r -n1 umount -lci 2>/dev/null || true
        echo ready; exec cat"
    );
    let mut holder = Command::new("unshare");
    holder.args(["--mount", "bash", "-c", &script, env!("CARGO_BIN_EXE_kaizafs")]).current_dir(dir);
    let mut holder = holder.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut said = String::new();
    BufReader::new(holder.stdout.as_mut().unwrap()).read_line(&mut said).unwrap();
    assert_eq!(said, "ready\n", "cannot make a mount namespace for an ordinary user");
    holder
}
