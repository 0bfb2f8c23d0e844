//! A scratch home with a workspace, a store and a stand-in for the mount.
//!
//! All that a guard must hide is below `~/work`, which is made readable: below `/tmp` it would
//! be out of sight with no guard at all.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use tempfile::TempDir;

use crate::driver::Settings;

const NOBODY: &str = "65534";

pub struct Fixture {
    pub top: TempDir,
    pub home: PathBuf,
    pub settings: Settings,
    /// Whether root runs commands as an ordinary user.
    pub drop_root: bool,
}

pub fn is_root() -> bool {
    rustix::process::getuid().is_root()
}

impl Fixture {
    pub fn new() -> Self {
        let top = tempfile::tempdir_in("/tmp").unwrap();
        fs::set_permissions(&top, fs::Permissions::from_mode(0o755)).unwrap();
        let home = top.path().join("home");
        for directory in ["home/work/app", "home/work/store", "mount", "bin"] {
            fs::create_dir_all(top.path().join(directory)).unwrap();
        }
        // By another process: a descriptor open for writing here would leak into other tests'
        // forks, and the copy could not be run.
        let mut copy = Command::new("cp");
        copy.arg(env::current_exe().unwrap()).arg(top.path().join("bin/kaizafs"));
        assert!(copy.status().unwrap().success());
        let settings = Settings {
            binds: vec![(top.path().join("mount"), home.join("work/app"))],
            secret: vec![home.join("work/store")],
            state: home.join("work/store/sandbox"),
            readable: vec!["~/".into()],
            given: [".claude", ".codex", ".gemini", "work/claude"].map(|it| home.join(it)).into(),
            ..Settings::default()
        };
        let fixture = Self { top, home, settings, drop_root: is_root() };
        fixture.write("work/app/real.txt", "real");
        fixture.write("work/store/key", "key");
        fixture
    }

    pub fn write(&self, path: impl AsRef<Path>, content: &str) {
        let path = self.home.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.home.join(path)).unwrap()
    }

    /// A command outside the sandbox, in the workspace. `$RUN` starts a sandbox.
    pub fn command(&self, words: &[&str]) -> Command {
        let top = self.top.path();
        fs::write(top.join("settings"), serde_json::to_vec(&self.settings).unwrap()).unwrap();
        let mut command = Command::new("setpriv");
        if self.drop_root {
            let owner = format!("{NOBODY}:{NOBODY}");
            assert!(
                Command::new("chown").args(["-hR", &owner]).arg(top).status().unwrap().success()
            );
            command.args(["--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"]);
        }
        command.args(words).current_dir(self.home.join("work/app")).stdin(Stdio::null());
        command.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin").env("HOME", &self.home);
        command.env("SETTINGS", top.join("settings")).env("RUN", top.join("bin/kaizafs"));
        command
    }

    /// What a script outside prints. In it, `inside SCRIPT` runs a script in the sandbox.
    #[track_caller]
    pub fn outside(&self, script: &str) -> String {
        self.outside_with(&[], script)
    }

    #[track_caller]
    pub fn outside_with(&self, wrapper: &[&str], script: &str) -> String {
        let script = format!("inside() {{ $RUN bash -ec \"$1\"; }}\n{script}");
        let words = [&["timeout", "-k5", "120"], wrapper, &["bash", "-ec", &script]].concat();
        let output = self.command(&words).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(output.status.success(), "{}\n{stdout}\n{stderr}", output.status);
        stdout.trim_end().to_owned()
    }

    #[track_caller]
    pub fn inside(&self, script: &str) -> String {
        self.outside(&format!("inside '{}'", script.replace('\'', r"'\''")))
    }

    /// Those of the commands that succeed inside.
    #[track_caller]
    pub fn succeeding(&self, commands: &[&str]) -> Vec<String> {
        let tries = commands.iter().enumerate();
        let script: String =
            tries.map(|(n, c)| format!("if ({c}) >&2; then echo {n}; fi\n")).collect();
        self.inside(&script)
            .lines()
            .map(|n| commands[n.parse::<usize>().unwrap()].to_owned())
            .collect()
    }

    /// The message with which the sandbox refuses to start.
    #[track_caller]
    pub fn refusal(&self) -> String {
        self.outside("$RUN true 2>&1 || test $? = 3")
    }
}

pub const NONE: [&str; 0] = [];
