//! The inputs: Debian's Linux source, and the source of this project's dependencies.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use kaizafs::inspect::{Action, Change, Progress, Rules};
use kaizafs::types::RelPath;

pub struct Bench {
    /// Holds the trees `small` and `large`, the other inputs, and the stores.
    pub dir: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum User {
    /// Whoever started the benchmark.
    Same,
    /// An ordinary user, where that was root. It works in `user/`, on a copy of the small tree.
    Nobody,
}

/// Runs `$0` as nobody, where anyone may open /dev/fuse and use root's Rust toolchain.
const AS_NOBODY: &str = r#"
    mkdir -p devices rust; mount -t tmpfs tmpfs devices; mknod -m 666 devices/fuse c 10 229
    mount --bind devices/fuse /dev/fuse; umount devices; mount --bind "$(rustc --print sysroot)" rust
    awk -v at="$BENCH/" '$3 ~ /^fuse/ && index($2, at) == 1 { print $2 }' /proc/self/mounts | xargs -r -n1 umount -lci
    cd user; exec setpriv --reuid 65534 --regid 65534 --clear-groups env -i BENCH="$BENCH" HOME="$PWD" \
        KAIZA_HOME="$PWD/home" PATH="$BENCH/bin:$BENCH/rust/bin:$BENCH/rust:/usr/local/bin:/usr/bin:/bin" bash -ec "$0""#;

const UNPACK: &str = r#"
    rm -rf large small; mkdir large small
    tar -xf "$(ls /usr/src/linux-source-*.tar.xz | tail -1)" -C large --strip-components 1
    (cd "$PROJECT" && cargo vendor --locked --quiet "$BENCH/large/vendor" > /dev/null)
    cp -a large/{fs,include,kernel,mm} small/; mkdir small/vendor; cp -a large/vendor/{regex-syntax,zstd-sys} small/vendor/
    for tree in small large; do (
        cd $tree; mkdir src; echo 'pub use regex_syntax;' > src/lib.rs; echo /target/ > .gitignore
        printf '[package]\nname = "bench"\nedition = "2021"\n[dependencies]\nregex-syntax = { path = "vendor/regex-syntax" }\n' > Cargo.toml
        cargo generate-lockfile --quiet
        git init -q; git config gc.auto 0; git config core.compression 0; git add -Af
        git -c user.name=Bench -c user.email=bench@example.invalid commit -qm Tree; git repack -adq --window=0
    ); done"#;

impl Bench {
    pub fn new(dir: PathBuf) -> Self {
        fs::create_dir_all(dir.join("bin")).unwrap();
        let bench = Self { dir: dir.canonicalize().unwrap() };
        let binary = std::env::var_os("BENCH_KAIZAFS")
            .map_or(env!("CARGO_BIN_EXE_kaizafs").into(), PathBuf::from);
        fs::copy(binary, bench.dir.join("bin/kaizafs")).unwrap();
        fs::copy(std::env::current_exe().unwrap(), bench.dir.join("bin/worker")).unwrap();
        bench
    }

    /// Unpacks the trees if need be, and makes each a new workspace.
    pub fn prepare(&self) {
        if !self.dir.join("large/.git/index").exists() {
            eprintln!("Unpacking the trees in {}", self.dir.display());
            self.sh(UNPACK);
        }
        if !self.dir.join("bin/files.tar").exists() {
            self.choose_sources();
        }
        self.sh("rm -rf home user {small,large}/{.kaiza,docs/plans,docs/planning,target,work,node_modules} overlay-*");
        if self.has(User::Nobody, "small") {
            self.sh("chmod a+rx . bin; mkdir user; cp -a small user/; chown -R 65534:65534 user");
        }
        for (user, tree) in [(User::Same, "small"), (User::Same, "large"), (User::Nobody, "small")]
        {
            if self.has(user, tree) {
                let approve = "kaizafs plan approve --yes $(kaizafs plan new --purpose Benchmark --scope work/)";
                self.sh_as(
                    user,
                    &format!("cd {tree}; kaizafs init; {approve} > ../plan-{tree}; git status"),
                );
            }
        }
        self.sh("sync");
    }

    pub fn has(&self, user: User, tree: &str) -> bool {
        user == User::Same || tree == "small" && rustix::process::geteuid().is_root()
    }

    /// A shell in the directory that holds the user's trees. `$BENCH` names the benchmark's.
    pub fn shell(&self, user: User, script: &str) -> Command {
        let mut shell = Command::new(if user == User::Same { "bash" } else { "unshare" });
        match user {
            User::Same => shell.args(["-ec", script]),
            User::Nobody => shell.args(["--mount", "bash", "-ec", AS_NOBODY, script]),
        };
        let path = format!("{}:{}", self.dir.join("bin").display(), std::env::var("PATH").unwrap());
        shell.current_dir(&self.dir).env("BENCH", &self.dir).env("PATH", path);
        shell.env("PROJECT", env!("CARGO_MANIFEST_DIR"));
        shell.env("KAIZA_HOME", self.dir.join("home")).env_remove("CARGO_TARGET_DIR");
        shell
    }

    pub fn sh(&self, script: &str) -> String {
        self.sh_as(User::Same, script)
    }

    pub fn sh_as(&self, user: User, script: &str) -> String {
        let output = self.shell(user, script).output().unwrap();
        assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    /// Real files that the default rules let pass: 2,400 in an archive, and the first 4 KB of 2,000.
    /// They lie in `bin`, which a sandbox shows.
    fn choose_sources(&self) {
        let rules = Rules::compile(&Default::default()).unwrap();
        let passes = |name: &str, text: &[u8]| {
            let path = &RelPath::new(name).unwrap();
            let change = Change { path, old_path: path, old: &Vec::new(), new: &text };
            rules
                .judge(&change, &mut Progress::default())
                .unwrap()
                .iter()
                .all(|it| it.action != Action::Refuse)
        };
        let mut archive = Vec::new();
        let mut pieces = Vec::new();
        for name in self.sh("cd large; git ls-files 'drivers/*.[ch]' | awk 'NR % 5 == 0'").lines() {
            let text = fs::read(self.dir.join("large").join(name)).unwrap();
            if archive.len() < 2_400 && text.len() < 64 << 10 && passes(name, &text) {
                archive.push(name.to_owned());
            }
            if pieces.len() < 2_000 * 4096
                && name.ends_with(".c")
                && text.len() > 4096
                && passes("f.c", &text[..4096])
            {
                pieces.extend_from_slice(&text[..4096]);
            }
        }
        assert_eq!((archive.len(), pieces.len()), (2_400, 2_000 * 4096));
        fs::write(self.dir.join("bin/pieces"), pieces).unwrap();
        fs::write(self.dir.join("list"), archive.join("\n")).unwrap();
        self.sh("tar -cf bin/files.tar -C large -T list");
    }

    pub fn files(&self, tree: &str) -> String {
        self.sh(&format!("git -C {tree} ls-files | wc -l"))
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.join(name)
    }
}
