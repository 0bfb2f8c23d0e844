//! Each guard holds, on files and sockets that the test makes.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use crate::fixture::{Fixture, NONE, is_root};

/// Lets a script mount, and then start the sandbox as an ordinary user.
const NAMESPACE: [&str; 4] = ["unshare", "--map-current-user", "--keep-caps", "--mount"];
const UNPRIVILEGED: &str =
    "inside() { setpriv --inh-caps -all --ambient-caps -all $RUN bash -ec \"$1\"; }";

fn connect(address: &str) -> String {
    format!("python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"{address}\")'")
}

#[test]
fn what_later_runs_as_the_user_does_not_change() {
    let f = Fixture::new();
    let files = [
        ".bashrc",
        ".gitconfig",
        ".config/git/config",
        ".local/bin/tool",
        ".cargo/bin/tool",
        ".cargo/config.toml",
        ".cargo/registry/src/r/a/lib.rs",
        ".npm/_npx/a/index.js",
        ".cache/pip/wheels/a.whl",
        ".claude/settings.json",
        ".claude/hooks/a.sh",
        ".claude.json",
        ".claude/shell-snapshots/a.sh",
        ".codex/config.toml",
        ".gemini/settings.json",
    ];
    let absent = [".zshenv", ".claude/settings.local.json", ".config/autostart/a.desktop"];
    files.iter().for_each(|file| f.write(file, "mine"));
    for file in files.iter().chain(&absent) {
        f.inside(&format!(
            "set +e; f=~/{file}; mkdir -p ${{f%/*}}; echo x >> $f; echo x > $f.n; mv $f.n $f; :"
        ));
    }
    assert!(files.iter().all(|file| f.read(file) == "mine"));
    assert!(absent.iter().all(|file| !f.home.join(file).exists()));
    assert_eq!(
        f.inside("cat ~/.bashrc ~/.claude/settings.json ~/.cargo/bin/tool"),
        "mine".repeat(3)
    );
}

#[test]
fn keys_and_secrets_are_out_of_sight() {
    let mut f = Fixture::new();
    for file in [
        ".ssh/id",
        ".ssh/known_hosts",
        ".gnupg/key",
        "work/linked",
        "work/gpg/key",
        "work/approver",
    ] {
        f.write(file, "x");
    }
    f.outside("ln -s ../work/linked ~/.ssh/id_linked");
    f.settings.secret.push(f.home.join("work/approver"));
    f.settings.read_only = vec![f.home.join("work/store/key"), f.home.join("work/approver")];
    f.settings.given = f.settings.read_only.clone();
    let tries = [
        "cat ~/.ssh/id",
        "cat ~/.gnupg/key",
        "cat ~/work/linked",
        "cat ~/work/approver",
        "cat ~/work/store/key",
    ];
    assert_eq!(f.succeeding(&tries), NONE);
    let said = f.outside(
        "export KAIZA_BOOTSTRAP_SECRET=hush GNUPGHOME=~/work/gpg DISPLAY=:77
         inside 'ls ~/.ssh; ls ~/work/gpg; cat /proc/*/environ | grep -ac -e hus[h] -e DISPLA[Y] || :'",
    );
    assert_eq!(said, "known_hosts\n0");
}

#[test]
fn other_mounts_of_the_tree_and_the_store_are_covered() {
    let f = Fixture::new();
    f.write("work/app/src/a", "real");
    let script = format!(
        "{UNPRIVILEGED}; mkdir -p ~/m/{{parent,'a tree',part}}; touch ~/m/file; ln -s ~/work/app ~/m/link
         echo seen > ~/work/other
         mount --bind ~/work ~/m/parent; mount --bind . ~/m/'a tree'; mount --bind src ~/m/part
         mount --bind real.txt ~/m/file
         grep -RlE 'real|key' ~/m | wc -l; inside 'grep -RhsE \"real|key|seen\" ~/m || :'"
    );
    assert_eq!(f.outside_with(&NAMESPACE, &script), "9\nseen");
}

#[test]
fn other_kaizafs_mounts_are_not_writable() {
    let mut f = Fixture::new();
    f.settings.writable = vec!["~/out/".into()];
    let script = format!(
        "{UNPRIVILEGED}; for m in ~/out/m ~/work/m; do mkdir -p $m; mount -t tmpfs kaizafs $m; done
         inside 'touch ~/out/a; touch ~/out/m/a || echo refused; touch ~/work/m/a || echo refused'"
    );
    assert_eq!(f.outside_with(&NAMESPACE, &script), "refused\nrefused");
}

#[test]
fn a_mount_made_later_does_not_appear() {
    let script = format!(
        "{UNPRIVILEGED}; mount --make-rshared /; mkdir ~/work/later
         coproc inside 'echo ready; read; touch ~/work/later/a || echo refused; read'
         read <&$COPROC; mount -t tmpfs kaizafs ~/work/later; echo >&${{COPROC[1]}}
         read -t 20 said <&$COPROC; echo $said; echo >&${{COPROC[1]}}; wait"
    );
    assert_eq!(Fixture::new().outside_with(&NAMESPACE, &script), "refused");
}

#[test]
fn an_entry_of_home_stays_read_only_with_all_that_is_mounted_in_it() {
    let script = format!(
        "{UNPRIVILEGED}; mount --make-rshared /; mkdir -p ~/data/{{early,late}}; mount -t tmpfs none ~/data/early
         coproc inside 'echo; read; cd ~/data; for d in . early late; do touch $d/a || printf refused,; done
             unshare -rm mount -o remount,bind,rw ~/data || echo refused; read'
         read <&$COPROC; mount -t tmpfs none ~/data/late; echo >&${{COPROC[1]}}
         read -t 20 said <&$COPROC; echo $said; echo >&${{COPROC[1]}}; wait"
    );
    assert_eq!(Fixture::new().outside_with(&NAMESPACE, &script), "refused,refused,refused,refused");
}

#[test]
fn descriptors_do_not_lead_back_to_the_real_tree() {
    let f = Fixture::new();
    assert_eq!(f.outside("inside 'ls /proc/$$/fd; :' 3<. 9>>real.txt"), "0\n1\n2");
    f.outside(
        "inside 'cat; chmod 0 /dev/stdin; echo x > /dev/stdin || :' < real.txt; test -w real.txt",
    );
    assert_eq!(f.read("work/app/real.txt"), "real");
    assert!(f.outside("$RUN true 2>&1 <. || :").contains("standard input is a directory"));
    assert!(f.outside("$RUN true 2>&1 1<real.txt || :").contains("not open for writing"));
    assert_eq!(f.succeeding(&["ls /proc/1/fd/", "ls /proc/1/root/", "umount -l ."]), NONE);
}

#[test]
fn a_writable_path_may_not_expose_the_tree_or_the_store() {
    let mut f = Fixture::new();
    for (path, cause) in
        [("~/", "real tree"), ("~/work", "real tree"), ("~/work/store/key", "secret path")]
    {
        f.settings.writable = vec![path.into()];
        assert!(f.refusal().contains(cause), "{path}");
    }
    f.write(".bashrc", "mine");
    f.outside("ln -s ~/.bashrc link; mkdir ~/out; ln -s ~/.bashrc ~/out/link");
    f.settings.writable = vec!["link".into(), "~/work/app".into()];
    assert_eq!(f.succeeding(&["echo x > ~/.bashrc", "cat real.txt"]), NONE);
    f.settings.writable = vec!["~/out".into(), "~/out/link".into()];
    assert!(f.refusal().contains("could redirect"));
}

#[test]
fn a_secret_that_the_mount_shows_is_refused() {
    let mut f = Fixture::new();
    f.settings.secret.push(f.home.join("work/app/real.txt"));
    f.inside("true");
    f.write("../mount/real.txt", "real");
    assert!(f.refusal().contains("Move it out of the workspace"));
}

#[test]
fn a_listening_socket_is_out_of_reach_unless_named() {
    let mut f = Fixture::new();
    let paths =
        [f.home.join("work/editor.sock"), f.home.join("top.sock"), f.top.path().join("tmux")];
    let _servers = paths.each_ref().map(|path| UnixListener::bind(path).unwrap());
    let tries = paths.each_ref().map(|path| connect(path.to_str().unwrap()));
    let tries = tries.each_ref().map(String::as_str);
    f.outside(&tries.join("\n"));
    assert_eq!(f.succeeding(&tries), NONE);
    f.settings.writable = paths.iter().map(|path| path.display().to_string()).collect();
    for old_kernel in [false, true] {
        f.settings.old_kernel = old_kernel;
        assert_eq!(f.succeeding(&tries), tries);
    }
}

#[test]
fn an_abstract_socket_is_out_of_reach_on_old_kernels_too() {
    let mut f = Fixture::new();
    let name = f.top.path().to_str().unwrap().to_owned();
    let _server = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let attempt = connect(&format!("\\0{name}"));
    f.outside(&attempt);
    for old_kernel in [false, true] {
        f.settings.old_kernel = old_kernel;
        assert_eq!(f.succeeding(&[&attempt]), NONE);
    }
}

#[test]
fn signals_stay_inside() {
    let mut f = Fixture::new();
    for old_kernel in [false, true] {
        f.settings.old_kernel = old_kernel;
        let script = "trap 'echo reached' INT; inside 'trap : INT; kill -INT 0 1; kill -9 1; kill -9 0' || echo $?";
        assert_eq!(f.outside_with(&["setsid", "--wait"], script), "137");
    }
}

#[test]
fn everything_inside_ends_with_the_command_or_with_kaizafs() {
    let mut f = Fixture::new();
    for old_kernel in [false, true] {
        f.settings.old_kernel = old_kernel;
        // `cat` ends only when no process holds the pipe, and the script has less time than `sleep`.
        assert_eq!(f.outside("inside 'setsid sleep 999 & echo left' | cat"), "left");
        let script = "mkfifo p; $RUN sh -c 'setsid sleep 999 & echo; wait' > p & { read; kill -9 $!; cat; } < p; rm p";
        f.outside(script);
    }
}

#[test]
fn root_holds_no_capabilities() {
    let mut f = Fixture::new();
    f.drop_root = false;
    let wrapper: &[&str] = if is_root() { &[] } else { &["unshare", "--map-root-user"] };
    let said = f.outside_with(
        wrapper,
        "inside 'id -u; grep ^Cap /proc/self/status | cut -f2 | sort -u; findmnt -no VFS-OPTIONS /proc/sys | tail -1 | cut -d, -f1
         unshare --user true || echo refused; mount -o remount,rw ~/work || echo refused'",
    );
    assert_eq!(said, "0\n0000000000000000\nro\nrefused\nrefused");
}

#[test]
fn links_left_in_a_private_directory_lead_nowhere() {
    let f = Fixture::new();
    f.write("work/victim/file", "mine");
    f.inside(
        "ln -s ~/work/victim ~/.cache/pypoetry; ln -s ~/work/victim ~/.codex/skills
         ln -s ~/work/victim/file ~/.codex/config.toml; ln -s /oldroot$HOME/work/victim/new ~/.claude/settings.json
         ln -s ~/work/store/token ~/.codex/auth.json",
    );
    f.write("work/store/token", "{}");
    for file in [
        ".cache/pypoetry/virtualenvs/a",
        ".codex/skills/a",
        ".codex/config.toml",
        ".claude/settings.json",
    ] {
        f.write(file, "1");
    }
    let said = f.inside(
        "cat ~/.cache/pypoetry/*/a ~/.codex/{skills/a,config.toml} ~/.claude/settings.json",
    );
    assert_eq!(said, "1111");
    // Poetry can make an environment of its own beside the person's.
    assert_eq!(f.inside("cd ~/.cache/pypoetry/virtualenvs; mkdir b; echo *"), "a b");
    assert_eq!(f.outside("ls ~/work/victim; cat ~/work/victim/file"), "file\nmine");
    assert!(!f.home.join(".codex/auth.json").exists());
}
