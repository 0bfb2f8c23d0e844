//! Each program's way of saving, under each kind of plan and with each kind of content.

use std::fs;

use crate::support::Project;

const CLEAN: &str = "pub fn one() -> u8 {\n    1\n}\n";
const WITH_NOTE: &str = "// TODO: an old note\npub fn one() -> u8 {\n    1\n}\n";

/// What a program does to the file first. A removal lands at once, and is repaired after a refusal.
#[derive(Clone, Copy)]
enum First {
    Writes,
    Removes,
    RemovesAndSetsTheModeLast,
}

/// Runs a program that makes `$F` hold what `$NEW` does, which is `$F` with the line `$LINE` added.
/// `$SAVE` is a directory outside the workspace for its other files. `prepare` runs in the real tree.
fn saves(prepare: &str, save: &str, first: First) {
    for (scope, file, old, line, code) in [
        ("src/", "src/f.rs", CLEAN, "pub const TWO: u8 = 2;", None),
        ("src/f.rs", "src/f.rs", CLEAN, "pub const TWO: u8 = 2;", None),
        ("src/", "src/f.rs", WITH_NOTE, "pub const TWO: u8 = 2;", None),
        ("src/", "src/f.rs", CLEAN, "// TODO: finish this", Some("STUB_DETECTED")),
        ("src/", "locked/f.rs", CLEAN, "pub const TWO: u8 = 2;", Some("OUT_OF_SCOPE")),
    ] {
        let (project, _) = Project::mounted(scope);
        let new = format!("{old}{line}\n");
        fs::write(project.root.join(file), old).unwrap();
        fs::write(project.dir.join("new"), &new).unwrap();
        let names =
            format!("export F={file} NEW=$DIR/new LINE='{line}' SAVE=$DIR/save; mkdir -p $SAVE");
        project.sh(&format!("set -e; {names}; chmod 755 $F $NEW; git add -A; git commit -qm Old\n{prepare}\nsetfattr -n user.note -v kept $F")).ok();
        let mut expected = project.tree();

        let ran = project.inside(&format!("{names}\n{save}"));
        let context = format!("scope {scope}, {ran:#?}\n{}", project.sh("kaizafs log").stdout);
        match code {
            None => {
                assert!(ran.status == 0 && !ran.stderr.contains("kaizafs"), "{context}");
                expected.get_mut(std::path::Path::new(file)).unwrap().1 = new.clone();
            }
            Some(code) => assert!(
                ran.stderr.contains(&format!("kaizafs: refused {file}"))
                    && ran.stderr.contains(code),
                "{context}"
            ),
        }
        let now = if code.is_none() { &new } else { old };
        assert_eq!(project.inside(&format!("cat {file}")).stdout, now, "{context}");
        project.unmount();
        assert_eq!(project.tree(), expected, "{context}");
        assert_eq!(
            project.sh(&format!("getfattr --only-values -n user.note {file}")).stdout,
            "kept",
            "{context}"
        );
        let tools: &[&str] = match (code, first) {
            (None, First::Writes) => &["write"],
            (None, First::Removes) => &["delete", "write"],
            (None, First::RemovesAndSetsTheModeLast) => &["delete", "write", "chmod"],
            (Some("STUB_DETECTED"), First::Removes | First::RemovesAndSetsTheModeLast) => {
                &["delete", "restore"]
            }
            (Some(_), _) => &[],
        };
        let entries: Vec<_> = tools.iter().map(|tool| format!("{tool} {file}")).collect();
        assert_eq!(project.landed(), entries, "{context}");
    }
}

macro_rules! programs {
    ($first:expr; $($name:ident: $save:expr $(, after $prepare:expr)?;)*) => {$(
        #[test]
        fn $name() {
            saves(concat!($($prepare)?), $save, $first);
        }
    )*};
}

programs! {
    First::Writes;
    bash_replacing: r#"printf '%s\n' "$(< $NEW)" > $F"#;
    bash_appending: r#"echo "$LINE" >> $F"#;
    bash_with_a_child: "cat $NEW > $F";
    dash: r#"dash -c 'while IFS= read -r line; do echo "$line"; done < $NEW > $F'"#;
    tee: "tee $F < $NEW";
    cp: "cp $NEW $F";
    cp_preserving: "cp -p $NEW $F";
    mv_from_a_free_zone: "mkdir .git/scratch && cp $NEW .git/scratch/new && mv .git/scratch/new $F";
    sed: r#"sed -i "\$a $LINE" $F"#;
    perl: r#"perl -i -pe '$_ .= "$ENV{LINE}\n" if eof' $F"#;
    patch: "diff -u $F $NEW > $SAVE/diff; patch -s $F $SAVE/diff";
    rsync: "rsync -pI $NEW $F";
    git_checkout: "git checkout -q new -- $F", after "git switch -qc new; cp $NEW $F; git commit -qam New; git switch -q main";
    git_stash: "git stash pop -q", after "cp $NEW $F; git stash -q";
    vim: r#"vim -u NONE -N -es --cmd 'set writebackup backupcopy=no backupskip= swapfile updatecount=1' -c "\$put =\$LINE" -c wq $F"#;
    vim_by_default: r#"vim -u NONE -N -es --cmd 'set backupskip=' -c "\$put =\$LINE" -c wq $F"#;
    nvim: r#"nvim --clean --headless --cmd 'set backupskip= directory=.' -c "\$put =\$LINE" -c w -c 'q!' $F"#;
    emacs: r#"emacs -Q --batch --eval '(progn (setq backup-enable-predicate (lambda (_) t) make-backup-files t noninteractive nil) (find-file (getenv "F")) (goto-char (point-max)) (insert (getenv "LINE") "\n") (setq noninteractive t) (do-auto-save t) (save-buffer))'"#;
    nano: include_str!("nano.sh");
    python: r#"python3 -c 'import os, pathlib; pathlib.Path(os.environ["F"]).write_text(open(os.environ["NEW"]).read())'"#;
    python_replacing: r#"python3 -c '
import os, shutil, tempfile
path = os.environ["F"]
with tempfile.NamedTemporaryFile("w", dir=os.path.dirname(path), delete=False) as file:
    file.write(open(os.environ["NEW"]).read())
shutil.copymode(path, file.name)
try: os.replace(file.name, path)
except OSError: os.remove(file.name); raise'"#;
    node: r#"node -e 'const { F, NEW } = process.env; fs.writeFileSync(F, fs.readFileSync(NEW))'"#;
    claude_code: r#"node -e '
const { F, NEW } = process.env, temporary = `${F}.tmp.${process.pid}.0123456789ab`, fd = fs.openSync(temporary, "w");
fs.writeSync(fd, fs.readFileSync(NEW)); fs.fchmodSync(fd, fs.statSync(F).mode); fs.fsyncSync(fd); fs.closeSync(fd);
try { fs.renameSync(temporary, F) } catch (error) { fs.unlinkSync(temporary); throw error }'"#;
    codex: r#"python3 -c '
import os
fd = os.open(os.environ["F"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC); os.write(fd, open(os.environ["NEW"], "rb").read()); os._exit(0)'"#;
    vs_code: r#"node -e '
const { F, NEW } = process.env, fd = fs.openSync(F, "r+");
fs.ftruncateSync(fd, 0); fs.writeSync(fd, fs.readFileSync(NEW)); try { fs.fdatasyncSync(fd) } catch {} fs.closeSync(fd)'"#;
    o_tmpfile: r#"python3 -c '
import os
path = os.environ["F"]; fd = os.open(os.path.dirname(path), os.O_TMPFILE | os.O_WRONLY, 0o755); os.write(fd, open(os.environ["NEW"], "rb").read())
os.link(f"/proc/self/fd/{fd}", path + ".tmp.1.0123456789ab", src_dir_fd=fd, follow_symlinks=True)
try: os.rename(path + ".tmp.1.0123456789ab", path)
except OSError: os.remove(path + ".tmp.1.0123456789ab"); raise'"#;
}

programs! {
    First::Removes;
    cp_removing_first: "cp --remove-destination $NEW $F";
    mv: "mv $NEW $F";
    tar: "tar -xf $SAVE/tar", after "tar -cf $SAVE/tar -C $DIR --transform s,new,$F, new";
    git_apply: "git apply $SAVE/diff", after "cp $NEW $F; git diff > $SAVE/diff; git checkout -q $F";
}

programs! {
    First::RemovesAndSetsTheModeLast;
    install: "install -m 755 $NEW $F";
}

/// rustfmt cannot be made to add a stub, so the stub comes through its standard input.
#[test]
fn rustfmt() {
    for scope in ["src/", "src/old.rs"] {
        let (project, _) = Project::mounted(scope);
        project
            .sh("echo 'const  A:u8=1;' | tee -a src/old.rs > locked/f.rs; chmod 755 src/old.rs")
            .ok();
        project
            .inside(
                "rustfmt src/old.rs && test -x src/old.rs && grep -q 'const A: u8 = 1;' src/old.rs",
            )
            .ok();
        let before = project.tree();
        project.inside("rustfmt locked/f.rs").refused("OUT_OF_SCOPE");
        project.inside("echo 'fn f(){todo!()}' | rustfmt > src/old.rs").refused("STUB_DETECTED");
        assert_eq!(
            (project.tree(), project.landed()),
            (before, vec!["write src/old.rs".to_owned()])
        );
    }
}

#[test]
fn git_mv() {
    for scope in ["src/", "src/old.rs, src/new.rs"] {
        let (project, _) = Project::mounted(scope);
        project.sh("chmod 755 src/old.rs; setfattr -n user.note -v kept src/old.rs; echo '// TODO: prose' > src/new.txt; git add -A").ok();
        let before = project.tree();
        project.inside("git mv src/old.rs locked/").refused("OUT_OF_SCOPE");
        project.inside("git mv src/new.txt src/new.rs").refused(if scope == "src/" {
            "STUB_DETECTED"
        } else {
            "OUT_OF_SCOPE"
        });
        assert_eq!(project.tree(), before);
        project.inside("git mv src/old.rs src/new.rs && test -x src/new.rs && getfattr -n user.note src/new.rs").ok();
        assert_eq!(project.landed(), ["rename src/new.rs"]);
    }
}
