//! A tour in a scratch repository, with a real mount and real programs.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use crate::types::{Context, Error, Result};

/// What to say, what to run, and whether it must succeed.
const STEPS: [(&str, &str, bool); 13] = [
    (
        "A small git repository.",
        "git init -q . && mkdir src && echo 'pub fn one() -> u8 { 1 }' > src/lib.rs && echo 'port = 27027' > config.toml",
        true,
    ),
    ("Set kaizafs up in it.", "kaizafs init", true),
    (
        "Propose a plan that covers src/, and approve it.",
        "kaizafs plan approve --yes \"$(kaizafs plan new --purpose 'Add two' --scope src/)\" > ../id",
        true,
    ),
    (
        "Mount the project under that plan.",
        "mkdir ../mount && kaizafs mount ../mount --plan \"$(cat ../id)\"",
        true,
    ),
    ("A change in scope lands.", "echo 'pub fn two() -> u8 { 2 }' >> ../mount/src/lib.rs", true),
    (
        "So does one that sed makes through a temporary file.",
        "sed -i 's/u8/u32/' ../mount/src/lib.rs",
        true,
    ),
    (
        "A change outside the scope is refused.",
        "sed -i 's/27027/27017/' ../mount/config.toml",
        false,
    ),
    (
        "A stub is refused.",
        "echo 'pub fn three() -> u32 { todo!() }' >> ../mount/src/lib.rs",
        false,
    ),
    ("The plan cannot be deleted.", "rm -f \"../mount/docs/plans/$(cat ../id).md\"", false),
    ("Unmount.", "kaizafs unmount ../mount", true),
    (
        "The real files hold only what passed.",
        "cat src/lib.rs config.toml && ! grep -q -e todo -e 27017 src/lib.rs config.toml && grep -q 'two() -> u32' src/lib.rs",
        true,
    ),
    ("Everything is on record.", "kaizafs log", true),
    ("And the record can be checked.", "kaizafs verify", true),
];

/// Runs the tour, and writes each command and its output to `out`.
pub fn demo(out: &mut dyn Write) -> Result<()> {
    let scratch = tempfile::Builder::new().prefix("kaizafs-demo-").tempdir()?;
    let dir = scratch.path().canonicalize()?;
    std::fs::create_dir(dir.join("project"))?;
    std::fs::create_dir(dir.join("bin"))?;
    std::os::unix::fs::symlink(std::env::current_exe()?, dir.join("bin/kaizafs"))?;

    let shown = STEPS.iter().try_for_each(|(story, script, succeeds)| {
        writeln!(out, "\n# {story}\n$ {script}")?;
        let output = shell(&dir, script)?;
        out.write_all(&output.stdout)?;
        if output.status.success() == *succeeds {
            Ok(())
        } else {
            Err(Error::Failed(format!("the demo did not go as it should: {story}")))
        }
    });
    if crate::mount::is_kaizafs(&dir.join("mount"))
        && !shell(&dir, "kaizafs unmount ../mount")?.status.success()
    {
        // Removing the directory would go on into the mount.
        return Err(Error::Failed(format!("cannot unmount {}/mount", scratch.keep().display())));
    }
    shown
}

/// Runs a script in the scratch project, with this program as `kaizafs` and a scratch home.
fn shell(dir: &Path, script: &str) -> Result<std::process::Output> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let path =
        std::env::join_paths([dir.join("bin")].into_iter().chain(std::env::split_paths(&path)))
            .context("cannot set PATH")?;
    let mut shell = Command::new("bash");
    shell.arg("-c").arg(format!("exec 2>&1; {script}")).current_dir(dir.join("project"));
    shell
        .env("KAIZA_HOME", dir.join("home"))
        .env("PATH", path)
        .env_remove(super::bootstrap::SECRET_VARIABLE);
    shell.output().context("cannot run bash")
}
