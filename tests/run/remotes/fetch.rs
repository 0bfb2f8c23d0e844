//! Ordinary git commands work unchanged.

use serde_json::json;

use super::{Hosted, Transport};

fn pulls_and_pushes(transport: Transport) {
    let hosted = Hosted::new(transport);
    hosted.mate_pushes("src/lib.rs", "main");
    hosted.sh("cd $DIR/mate; git tag -am One v1; git push -q origin v1");
    let url = format!("{}/origin.git", hosted.url);
    let ran = hosted.agent(
        "git remote get-url origin; git ls-remote --symref origin; git checkout -qb fix/a; work
        git pull -q --no-rebase --no-edit origin main; git push -u origin fix/a; git fetch -q; git describe
        test ! -e ~/.ssh/key; test ! -e $DIR/logins",
    );
    assert_eq!(ran.ok().lines().next(), Some(url.as_str()));
    ran.says("ref: refs/heads/main\tHEAD").says("[new branch]").says("v1-");
    let head = hosted.sh("git fsck --no-dangling; git rev-parse HEAD");
    assert_eq!(hosted.tip("fix/a"), head);
    assert_eq!(hosted.sh("git rev-parse origin/fix/a"), head);
    assert!(!hosted.sh("git log -1").contains("kaizafs:"));

    let fetch = &hosted.recorded("fetch")[0];
    assert_eq!((&fetch["remote"], &fetch["head"]), (&json!("origin"), &json!("refs/heads/main")));
    assert_eq!(fetch["refs"][0]["new"], hosted.tip("main"));
    let moved = json!([{"ref": "refs/heads/fix/a", "old": null, "new": head}]);
    assert_eq!(hosted.recorded("push"), [json!({"url": url, "remote": "origin", "refs": moved})]);
}

#[test]
fn over_ssh() {
    pulls_and_pushes(Transport::Ssh);
}

#[test]
fn over_http() {
    pulls_and_pushes(Transport::Http);
}

#[test]
fn over_gits_own_protocol() {
    pulls_and_pushes(Transport::Git);
}

#[test]
fn on_disk() {
    pulls_and_pushes(Transport::Disk);
}

#[test]
fn old_and_dumb_servers_and_rewritten_urls() {
    let hosted = Hosted::new(Transport::Http);
    let url = &hosted.url;
    hosted.sh(&format!(
        "git config --global url.{url}/.insteadOf work:
        for way in v0 dumb; do git remote add $way work:$way/origin.git; done"
    ));
    for way in ["v0", "dumb"] {
        hosted.mate_pushes("src/lib.rs", "main");
        hosted.sh("git -C $DIR/host/origin.git update-server-info");
        let fetched = hosted.agent(&format!("git fetch -q {way}; git rev-parse {way}/main")).ok();
        assert_eq!(fetched, hosted.tip("main"));
    }
}

#[test]
fn only_what_is_new_is_downloaded() {
    let hosted = Hosted::new(Transport::Http);
    hosted.sh("cd $DIR/mate; head -c 2000000 /dev/urandom > large");
    hosted.mate_pushes("src/lib.rs", "main");
    hosted.sh("git pull -q; : > $DIR/host/requests");
    hosted.mate_pushes("src/lib.rs", "main");
    hosted.agent("git fetch -q; git cat-file -e origin/main:src/lib.rs").ok();
    let sent = hosted.sh("awk '{ sum += $3 } END { print sum }' $DIR/host/requests");
    assert!(sent.parse::<u32>().unwrap() < 10_000, "{sent}");
    assert_eq!(hosted.sh("find $KAIZA_HOME -name '*.pack' ! -name versions.pack"), "");
}

/// Replaces the project with a clone that is made with these options.
fn cloned(options: &str) -> Hosted {
    let hosted = Hosted::new(Transport::Http);
    (0..3).for_each(|_| hosted.mate_pushes("src/lib.rs", "main"));
    let url = &hosted.url;
    hosted.sh(&format!(
        "cd $DIR; rm -rf $ROOT $KAIZA_HOME; git clone -q {options} {url}/origin.git $ROOT; cd $ROOT; kaizafs init"
    ));
    hosted.mate_pushes("src/lib.rs", "main");
    hosted
}

#[test]
fn a_shallow_clone_pushes_and_deepens() {
    let hosted = cloned("--depth 1");
    let ran = hosted.agent(
        "count() { git rev-list --count origin/main; }
        work; git push -q origin HEAD:fix/a; git fetch -q; count; git fetch -q --deepen 1; count
        git fetch -q --depth 1; count; git fetch -q --unshallow; count; git rev-parse --is-shallow-repository",
    );
    assert_eq!(ran.ok(), "2\n3\n1\n5\nfalse");
    assert_eq!(hosted.tip("fix/a"), hosted.sh("git fsck --no-dangling; git rev-parse HEAD"));
}

#[test]
fn a_partial_clone_fetches_what_it_lacks_when_it_needs_it() {
    let hosted = cloned("--filter=blob:none");
    let ran = hosted.agent(
        "missing() { git rev-list --objects --missing=print --all | grep -c '^?'; }
        git fetch -q; missing; git show origin/main~4:src/lib.rs | wc -l; missing
        git checkout -qb fix/a; work; git pull -q --rebase origin main; git push -q origin fix/a",
    );
    assert_eq!(ran.ok(), "4\n3\n3");
    assert_eq!(hosted.tip("fix/a"), hosted.sh("git fsck --no-dangling; git rev-parse HEAD"));
}

/// Gives upstream the submodule `src/outer`, which has `inner`. The person has cloned neither.
fn with_submodules(transport: Transport) -> Hosted {
    let hosted = Hosted::new(transport);
    hosted.sh("git config --global protocol.file.allow always; cd $DIR
        publish() { git add -A; git commit -qm $1; git clone -q --bare . $DIR/host/$1.git; }
        git init -q inner; (cd inner; echo inner > file; publish inner)
        git init -q outer; (cd outer; git remote add origin $DIR/host/outer.git; echo outer > file
            git submodule -q add ../inner.git; publish outer)
        cd mate; git submodule -q add ../outer.git src/outer; git commit -qm Add; git push -q
        cd $ROOT; git pull -q");
    hosted
}

#[test]
fn submodules_are_cloned_at_any_depth_and_pushed() {
    let hosted = with_submodules(Transport::Http);
    let ran = hosted.agent(
        "git submodule -q update --init --recursive; cd src/outer; cat inner/file
        echo more >> file; git commit -qam More; git push -q origin HEAD:refs/heads/fix/a",
    );
    assert_eq!(ran.ok(), "inner");
    assert_eq!(hosted.sh("git -C $DIR/host/outer.git show fix/a:file"), "outer\nmore");
    assert!(hosted.recorded("fetch").iter().all(|fetch| fetch["remote"].is_null()));
}

#[test]
fn a_submodule_on_disk_is_cloned() {
    let hosted = with_submodules(Transport::Disk);
    assert_eq!(hosted.agent("git submodule -q update --init; cat src/outer/file").ok(), "outer");
}

#[test]
fn a_linked_worktree_fetches_and_pushes() {
    let hosted = Hosted::new(Transport::Ssh);
    hosted.mate_pushes("src/lib.rs", "main");
    hosted.sh(&format!(
        "git worktree add -qb fix/a $DIR/side; cd $DIR/side
        kaizafs run {} -- sh -ec 'git fetch -q; echo x >> src/a.txt; git commit -qam X; git push -q origin fix/a'",
        super::PUSHER
    ));
    assert_eq!(hosted.tip("fix/a"), hosted.sh("git rev-parse fix/a"));
    assert_eq!(hosted.tip("main"), hosted.sh("git rev-parse origin/main"));
}
