//! What a push may name, replace and carry.

use super::{Hosted, Transport};

const CODE: &str = "PUSH_NOT_ALLOWED";
/// In two parts, so that no scanner takes this file for a leak.
const TOKEN: [&str; 2] = ["ghp_", "Zx8Qm2Lk9Vb4Nr7Tc1Wy6Hd3Fj5Gs0Pa8Ue2"];

#[test]
fn only_what_a_plan_names_is_pushed() {
    let hosted = Hosted::new(Transport::Disk);
    let main = hosted.tip("main");
    let ran = hosted.agent("work; git tag v1; git push origin HEAD:main HEAD:fix/a v1");
    ran.refused(CODE).says("--allow-push main").says("--allow-push refs/tags/v1");
    assert_eq!((hosted.tip("main"), hosted.tip("v1")), (main, String::new()));
    assert_eq!(hosted.tip("fix/a"), hosted.sh("git rev-parse HEAD"));

    hosted.agent("git push --atomic origin HEAD:main HEAD:fix/b").refused(CODE);
    hosted.agent("git push -o merge_request.auto_merge origin HEAD:fix/b").refused(CODE);
    hosted.agent("git push --dry-run origin HEAD:fix/b").ok();
    let auditor = hosted.run("--role auditor", "git ls-remote origin; git push origin HEAD:fix/b");
    auditor.refused(CODE).says("auditor role may not push").says("refs/heads/fix/a");
    let everything = "--scope src/ --purpose Work --allow-push 'refs/*'";
    hosted.run(everything, "git push origin HEAD:refs/kaiza/x").refused(CODE);
    assert_eq!(hosted.tip("fix/b"), "");
    assert_eq!(hosted.recorded("push").len(), 1);
}

#[test]
fn a_task_rewrites_and_deletes_only_what_it_pushed() {
    let hosted = Hosted::new(Transport::Disk);
    let plan = hosted.project.approve_with("src/", "PUSH: [fix/*]");
    let task = |script: &str| hosted.run(&format!("--plan {plan}"), script);
    task("git checkout -qb fix/a; work; git push -qu origin fix/a; work; git push -q").ok();
    task("git reset -q --hard main; work; git push").exits(1).says("non-fast-forward");
    task("git push --force-with-lease").says("forced update").ok();
    hosted.agent("git push origin :fix/a").refused(CODE);
    task("git push -q origin :fix/a; git push -q origin fix/a").ok();

    hosted.sh("cd $DIR/mate; git pull -q origin fix/a");
    hosted.mate_pushes("src/lib.rs", "fix/a");
    let theirs = hosted.tip("fix/a");
    task("work; git push").exits(1).says("fetch first");
    for script in
        ["git push -f", "git push origin :fix/a", "git fetch; git push --force-with-lease"]
    {
        task(script).refused(CODE).says("did not push");
    }
    assert_eq!(hosted.tip("fix/a"), theirs);

    task("git pull -q --rebase; git push -q; git commit -q --amend -m Better; git push -qf").ok();
    task("git push -f origin HEAD~2:fix/a").refused(CODE);
    assert_eq!(hosted.tip("fix/a^"), theirs);
}

/// Commits a file outside the scope, without writing it.
const PLUMB: &str = "plumb() {
    git update-index --add --cacheinfo 100644,$(echo $2 | git hash-object -w --stdin),$1; git commit -qm Plumbed; }";

#[test]
fn every_commit_must_be_explained() {
    let hosted = Hosted::new(Transport::Disk);
    let push = "git push origin HEAD:refs/heads/fix/a";
    let taken_back = "plumb locked/new x; git rm -q --cached locked/new; git commit -qm Back; work";
    hosted.agent(&format!("{PLUMB}; {taken_back}; {push}")).refused(CODE).says("locked/new");
    for lie in [
        "git update-ref refs/remotes/origin/main HEAD",
        "git replace --graft HEAD HEAD~3",
        "git rev-parse HEAD > .git/shallow",
    ] {
        hosted.agent(&format!("{lie}; {push}")).refused(CODE);
    }
    let blob = "git push origin $(echo x | git hash-object -w --stdin):refs/tags/x";
    hosted.run("--scope src/ --purpose W --allow-push refs/tags/x", blob).refused(CODE);
    assert_eq!(hosted.sh("git -C $DIR/host/origin.git for-each-ref | wc -l"), "1");
}

#[test]
fn a_swapped_object_hides_nothing() {
    let hosted = Hosted::new(Transport::Disk);
    // The remote's tip is made to look like a child of the commit that nothing explains.
    let script = format!(
        "{PLUMB}; plumb locked/new x; git commit -q --allow-empty -m Child
        file() {{ echo .git/objects/$(git rev-parse $1 | sed 's,..,&/,'); }}
        tip=$(file origin/main); git update-ref --no-deref HEAD $(git commit-tree -m Child -p HEAD~ HEAD:)
        cp -f $(file HEAD) $tip; git push --no-verify origin $(git rev-parse HEAD~):refs/heads/fix/a"
    );
    hosted.agent(&script).refused(CODE);
    assert_eq!(hosted.tip("fix/a"), "");
}

#[test]
fn no_commit_and_no_message_may_have_a_secret() {
    let hosted = Hosted::new(Transport::Disk);
    let token = TOKEN.concat();
    let push = "git push origin HEAD:fix/a";
    hosted.sh(&format!(
        "echo token={token} > src/key; git add src; git commit -qm Key; git rm -q src/key; git commit -qm Oops"
    ));
    let ran = hosted.agent(push);
    ran.refused(CODE).says("adds a secret at src/key:1");
    assert!(!ran.stderr.contains(&token));
    let in_message =
        format!("git reset -q origin/main; work; git commit -q --amend -m {token}; {push}");
    hosted.agent(&in_message).refused(CODE).says("The message of");
    let tags = "--scope src/ --purpose Work --allow-push 'refs/tags/*'";
    hosted
        .run(tags, &format!("git tag -am {token} v1 origin/main; git push origin v1"))
        .refused(CODE);
    hosted.run(tags, "git tag -am Fine v2 origin/main; git push origin v2").ok();
}

#[test]
fn upstreams_commits_need_no_explanation_here_or_in_a_fork() {
    let hosted = Hosted::new(Transport::Disk);
    hosted.sh("git clone -q --bare . $DIR/host/fork.git; git remote add fork ../host/fork.git");
    hosted.mate_pushes("locked/a.txt", "main");
    hosted.sh("git pull -q");
    hosted.mate_pushes("locked/a.txt", "main");
    hosted
        .agent("work; git push -q origin HEAD:fix/a; git fetch -q; git push -q fork HEAD:fix/a")
        .ok();
    assert_eq!(hosted.sh("git -C $DIR/host/fork.git rev-parse fix/a"), hosted.tip("fix/a"));
}

#[test]
fn the_hosts_refusal_is_passed_on() {
    let hosted = Hosted::new(Transport::Disk);
    hosted.sh("cd $DIR/host/origin.git/hooks; printf '#!/bin/sh\\necho Closed today; exit 1' > update; chmod +x update");
    let ran = hosted.agent("work; git push origin HEAD:fix/a");
    ran.exits(1).says("remote: Closed today").says("hook declined");
    assert_eq!(hosted.recorded("push").len(), 0);
}

#[test]
fn a_branch_that_follows_upstream_can_still_be_pushed() {
    let hosted = Hosted::new(Transport::Disk);
    let plan = hosted.project.approve_with("src/", "PUSH: [fix/*]");
    let task = |script: &str| hosted.run(&format!("--plan {plan}"), script).ok();
    task(
        "git checkout -qb fix/a; sed -i 1s/one/first/ src/lib.rs; work; work; git push -qu origin fix/a",
    );
    hosted.sh("cd $DIR/mate; echo >> locked/a.txt");
    hosted.mate_pushes("src/lib.rs", "main");
    task("git pull -q --no-rebase --no-edit origin main; git push -q");
    hosted.sh("cd $DIR/mate; git mv src/lib.rs src/moved.rs");
    hosted.mate_pushes("locked/a.txt", "main");
    task("git pull -q --rebase origin main; git push -q --force-with-lease");
    assert_eq!(hosted.tip("fix/a~2"), hosted.tip("main"));
}
