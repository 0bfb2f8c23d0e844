//! Ordinary work needs no flags.

use std::net::TcpListener;

use crate::fixture::{Fixture, NONE};

#[test]
fn the_mount_is_at_the_workspaces_own_path() {
    let f = Fixture::new();
    let said = f.inside("echo new > new.txt; pwd; ls; echo $GIVEN");
    assert_eq!(said, format!("{}/work/app\nnew.txt\nby the caller", f.home.display()));
    assert_eq!(f.read("../mount/new.txt"), "new\n");
    assert!(!f.home.join("work/app/new.txt").exists());
}

#[test]
fn exit_status_is_a_shells() {
    let said = Fixture::new().outside(
        "set +e; for script in 'exit 0' 'exit 1' 'exit 42' 'kill -9 $$'; do inside \"$script\"; echo $?; done
         $RUN no-such-program; echo $?; $RUN /etc/passwd; echo $?",
    );
    assert_eq!(said, "0\n1\n42\n137\n127\n126");
}

#[test]
fn pipes_carry_data_and_break_as_usual() {
    let said = Fixture::new().outside(
        "seq 100000 | $RUN wc -l
         $RUN yes | head -1; echo ${PIPESTATUS[0]}
         inside 'echo out; echo err >&2' 2>&1 >/dev/null",
    );
    assert_eq!(said, "100000\ny\n141\nerr");
}

#[test]
fn a_file_on_stdin_is_left_where_the_command_stopped_reading() {
    let said = Fixture::new().outside(
        "seq 200000 > list; $RUN wc -l < list; { read a; inside 'read b; echo $b'; read c; echo $c; } < list",
    );
    assert_eq!(said, "200000\n2\n3");
}

#[test]
fn tmp_is_private_and_does_not_last() {
    let f = Fixture::new();
    f.inside("touch /tmp/a /var/tmp/a /dev/shm/a ~/.new-tool");
    assert_eq!(
        f.succeeding(&["ls /tmp/a", "ls /var/tmp/a", "ls ~/.new-tool", "ls $SETTINGS"]),
        NONE
    );
    f.outside(
        "mkdir ~/work/tmp ~/../t; for t in ~/work/tmp ${HOME%/*}/t; do TMPDIR=$t $RUN mktemp; done",
    );
}

#[test]
fn the_directories_in_memory_cannot_exhaust_it_together() {
    let said = Fixture::new().inside(
        "awk '/^MemTotal/ { print $2 }' /proc/meminfo
         for dir in $(findmnt -rnt tmpfs -O rw -o TARGET); do
             test ! -d $dir || test ! -w $dir || df -k --output=size $dir | tail -1
         done",
    );
    let sizes: Vec<u64> = said.split_whitespace().map(|size| size.parse().unwrap()).collect();
    let (memory, sizes) = sizes.split_first().unwrap();
    assert!(sizes.len() == 5 && sizes.iter().sum::<u64>() < *memory, "{said}");
}

#[test]
fn the_network_is_shared_unless_turned_off() {
    let mut f = Fixture::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = format!(": </dev/tcp/localhost/{}", server.local_addr().unwrap().port());
    assert_eq!(f.succeeding(&[&connect]), [connect.as_str()]);
    let resolver = "cat /etc/resolv.conf || :";
    assert_eq!(f.inside(resolver), f.outside(resolver));
    f.settings.offline = true;
    assert_eq!(f.succeeding(&[&connect]), NONE);
}

#[test]
fn the_resolvers_settings_below_run_stay_visible() {
    let said = Fixture::new().outside_with(
        &["unshare", "--map-root-user", "--mount"],
        "mount -t tmpfs none /run; mount -t tmpfs none /etc; mkdir /run/resolve; touch /run/other
         echo 'nameserver 127.0.0.53' > /run/resolve/stub; ln -s ../run/resolve/stub /etc/resolv.conf
         inside 'cat /etc/resolv.conf; ls /run'",
    );
    assert_eq!(said, "nameserver 127.0.0.53\nkaizafs\nresolve");
}

#[test]
fn kaizafs_is_callable_and_path_changes_only_if_it_must() {
    let f = Fixture::new();
    assert_eq!(f.inside("kaizafs doctor | head -c 1"), "[");
    f.outside("cp $RUN ~/work; PATH=~/work:$PATH; test $(kaizafs printenv PATH) = $PATH");
    f.outside("cp $RUN .; PATH=$PWD:$PATH ./kaizafs bash -c 'kaizafs doctor'");
}

#[test]
fn git_commits_as_the_user_and_unsigned() {
    let f = Fixture::new();
    f.write(
        "work/dotfiles/git",
        "[user]\nname = A User\nemail = a@example.com\n[commit]\ngpgSign = true\n",
    );
    f.outside("ln -s work/dotfiles/git ~/.gitconfig");
    let said =
        f.inside("git init -q; git commit -q --allow-empty -m one; git log --format='%an %G?'");
    assert_eq!(said, "A User N");
}

#[test]
fn naming_the_agents_socket_allows_signed_commits() {
    let mut f = Fixture::new();
    f.write(".gitconfig", "[user]\nname = A\nemail = a@example.com\nsigningKey = ~/.ssh/id.pub\n[gpg]\nformat = ssh\n[commit]\ngpgSign = true\n");
    f.settings.writable = vec!["$SSH_AUTH_SOCK".into()];
    let said = f.outside(
        r#"mkdir ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id
        ssh-agent -a ${HOME%/*}/agent bash -ec 'ssh-add -q ~/.ssh/id; $RUN bash -ec "ls ~/.ssh; git init -q
            git commit -q --allow-empty -m one; git cat-file commit HEAD | grep -c ^gpgsig"'"#,
    );
    assert_eq!(said, "id.pub\n1");
}

#[test]
fn ssh_accepts_its_configuration() {
    assert_eq!(Fixture::new().inside("ssh -G localhost | grep '^hostname '"), "hostname localhost");
}

#[test]
fn a_sandbox_nests() {
    let mut f = Fixture::new();
    for old_kernel in [false, true] {
        f.settings.old_kernel = old_kernel;
        let nested = "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc --bind . $PWD";
        assert_eq!(f.inside(&format!("{nested} sh -c 'echo nested > f'; cat f")), "nested");
    }
}

#[test]
fn unix_sockets_work_within_the_sandbox() {
    let mut f = Fixture::new();
    for old_kernel in [false, true] {
        f.settings.old_kernel = old_kernel;
        let said = f.inside(
            r#"python3 -c 'from socket import *
for name in "/tmp/s", "\0kaizafs-test-inner":
    server, client = socket(AF_UNIX), socket(AF_UNIX)
    server.bind(name); server.listen(); client.connect(name); client.send(b"hi")
    print(server.accept()[0].recv(2).decode(), client.get_inheritable())'"#,
        );
        assert_eq!(said, "hi False\nhi False");
    }
}

#[test]
fn a_linked_worktree_sees_its_main_checkout_below_tmp() {
    let mut f = Fixture::new();
    let (main, git) = (f.top.path().join("main"), f.top.path().join("git"));
    f.write(main.join("a"), "a");
    f.write(main.join(".git/HEAD"), "real");
    f.write(git.join("HEAD"), "mounted");
    f.settings.read_only = vec![main.clone()];
    f.settings.binds.push((git, main.join(".git")));
    let said =
        f.inside("cd ~/../main; cat a .git/HEAD; touch .git/index; touch b || echo ' refused'");
    assert_eq!(said, "amounted refused");
}

#[test]
fn a_workspace_may_lie_in_a_private_or_hidden_directory() {
    for place in [".codex/worktrees/a", ".cache/a", ".docker/a"] {
        let mut f = Fixture::new();
        f.write(format!("{place}/real.txt"), "real");
        f.settings.binds[0].1 = f.home.join(place);
        assert_eq!(f.outside(&format!("cd ~/{place}; inside 'touch a; ls'")), "a", "{place}");
    }
}

#[test]
fn home_may_be_a_link_missing_or_the_workspace() {
    let mut f = Fixture::new();
    f.write(".profile", "mine");
    assert_eq!(
        f.outside("ln -s home ~/../link; HOME=${HOME%/*}/link inside 'cat ~/.profile'"),
        "mine"
    );
    f.outside("HOME=/nonexistent $RUN true; HOME=/ $RUN true; env -u HOME $RUN true");
    f.settings.secret.clear();
    f.settings.state = f.top.path().join("state");
    f.settings.binds[0].1 = f.home.clone();
    assert_eq!(f.outside("cd; inside 'touch a; ls -A'"), "a");
}

#[test]
fn a_crowded_home_shows_less_and_then_refuses() {
    let f = Fixture::new();
    let count = "inside 'cd; ls -d f* d* 2>&- | wc -l'";
    assert_eq!(
        f.outside(&format!("touch ~/f{{1..400}}; {count}; mkdir ~/d{{1..1100}}; {count}")),
        "400\n1100"
    );
    f.outside("touch ~/.f{1..4000}");
    assert!(f.refusal().contains("can show 5000"));
}

#[test]
fn the_policy_adds_writable_and_hidden_paths() {
    let mut f = Fixture::new();
    f.write("work/out/private/a", "a");
    f.write("work/notes", "a");
    f.write(".docker/config.json", "{}");
    f.settings.writable =
        ["~/work/out", "~/made/", "~/.docker", "~/absent", "$UNSET/a"].map(Into::into).into();
    f.settings.hidden = ["~/work/out/private", "~/work/notes", "~/absent"].map(Into::into).into();
    f.inside("echo 1 > ~/work/out/a; echo 2 > ~/made/a; cat ~/.docker/config.json");
    assert_eq!(f.read("work/out/a") + &f.read("made/a"), "1\n2\n");
    let tries = ["cat ~/work/out/private/a", "touch ~/work/out/private/b", "cat ~/work/notes"];
    assert_eq!(f.succeeding(&tries), NONE);
}

#[test]
fn runs_that_start_together_all_work() {
    let f = Fixture::new();
    f.write(".claude/settings.json", "{}");
    f.write(".claude.json", "{}");
    let said =
        f.outside("for n in 1 2 3 4 5 6; do inside 'cat ~/.claude/settings.json' & done; wait");
    assert_eq!(said, "{}".repeat(6));
}

#[test]
fn a_failure_to_set_up_names_cause_and_fix() {
    let mut f = Fixture::new();
    let namespace = ["unshare", "--map-root-user", "--mount"];
    let said = f.outside_with(
        &namespace,
        "echo 0 > /proc/sys/user/max_user_namespaces; $RUN echo ran 2>&1 || :",
    );
    assert!(said.contains("user namespaces are off") && said.contains("sysctl"), "{said}");
    let said = f
        .outside_with(&namespace, "mount --bind /dev/null $(which bwrap); $RUN echo ran 2>&1 || :");
    assert!(said.contains("not installed") && said.contains("apt install bubblewrap"), "{said}");
    f.write("old", "#!/bin/sh\necho bubblewrap 0.6.1; exit 1");
    let said = f.outside_with(
        &namespace,
        "chmod +x ~/old; mount --bind ~/old $(which bwrap); $RUN true 2>&1 || :",
    );
    assert!(said.contains("0.8 or later"), "{said}");
    assert!(f.outside("mkdir gone; cd gone; $RUN true 2>&1 || :").contains("cannot enter"));
    f.settings.hidden = vec!["~/*.pem".into()];
    assert!(f.refusal().contains("no wildcard"));
    assert_eq!(f.outside("$RUN doctor").matches(r#""problem":null"#).count(), 3);
}
