//! Free directories that the policy has a run bind as they are on the disk.

use crate::run;
use crate::support::Project;

const FIX: &str = "--scope src/ --scope web/ --scope site/ --purpose Build";

fn project() -> Project {
    let project = Project::unprivileged();
    project.set_policy(
        "free: [target/, web/dist/, gone/out/]\nsandbox: {native: [target/, web/dist, gone/out]}",
    );
    project.sh("mkdir web").ok();
    project
}

#[test]
fn a_native_directory_is_the_disks_own_and_what_leaves_it_meets_the_gates() {
    let project = project();
    let script = "stat -f -c %T . target web/dist; echo '// TODO' > target/bad.rs; echo 'mod a;' > target/good.rs
        mv target/good.rs src/; rmdir web/dist; mv web site; ln target/bad.rs src/; mv target/bad.rs src/";
    let ran = run(&project, FIX, script);
    ran.refused("STUB_DETECTED").says("cross-device");
    assert_eq!(ran.stderr.matches("busy").count(), 2, "{ran:#?}");
    let disk = project.sh("stat -f -c %T .").ok();
    assert_eq!(
        ran.stdout.lines().map(|kind| kind == disk).collect::<Vec<_>>(),
        [false, true, true]
    );
    assert_eq!(project.read("target/bad.rs"), "// TODO\n");
    assert_eq!(
        project.landed().iter().filter(|it| it.starts_with("write")).collect::<Vec<_>>(),
        ["write src/good.rs"]
    );

    run(&project, "--role auditor", "touch target/x").exits(1).says("Read-only");
}

#[test]
fn a_hard_link_leads_from_it_to_no_governed_file() {
    let project = project();
    project
        .sh("mkdir target; ln locked/a.txt target/a; echo x > target/b; ln target/b target/c")
        .ok();
    assert_eq!(run(&project, "", "echo y >> target/a; stat -c %h target/b").ok(), "2");
    assert_eq!(
        (project.read("locked/a.txt"), project.read("target/a")),
        ("locked\n".into(), "locked\ny\n".into())
    );
}

#[test]
fn one_that_cannot_be_walked_is_served_by_the_mount() {
    let deep = "cd target; for i in {1..30}; do mkdir $(printf %0200d 0); cd 0*; done";
    for spoil in ["mkdir -m 0 target/shut", deep] {
        let project = project();
        run(&project, "", spoil).exits(0);
        let ran = run(&project, "", "touch target/x && stat -f -c %T . target web/dist");
        ran.exits(0).says("Warning: the mount serves target");
        let kinds: Vec<_> = ran.stdout.lines().collect();
        assert!(kinds[0] == kinds[1] && kinds[0] != kinds[2], "{ran:#?}");
        project.sh("chmod -R u+rwx target; rm -r target").ok();
    }
}

#[test]
fn no_other_session_moves_it_while_the_run_lasts() {
    let project = project();
    project.mount(FIX);
    let script =
        "kaizafs run -- bash -c 'mkdir target/d; until test -e target/end; do sleep 0.02; done' &
        until test -e target/d; do kill -0 $! || exit 9; sleep 0.02; done
        for from in target target/d web; do mv $M/$from $M/src/moved; done
        touch target/end; wait; mv $M/target/d $M/src/moved";
    assert_eq!(project.sh(script).exits(0).stderr.matches("busy").count(), 3);
    project.unmount();
}

#[test]
fn a_directory_that_is_not_wholly_free_is_refused() {
    let project = Project::new();
    for policy in [
        "sandbox: {native: [src/]}",
        "sandbox: {native: [.git/objects]}",
        "sandbox: {native: ['**/node_modules/']}",
        "{free: [out/, '!out/keep'], sandbox: {native: [out]}}",
        "{free: [out/], protected: ['**/.envrc'], sandbox: {native: [out]}}",
        "{free: [out/], review: [out/legal/], sandbox: {native: [out]}}",
    ] {
        std::fs::write(project.dir.join("policy.yaml"), policy).unwrap();
        project.sh("kaizafs policy set $DIR/policy.yaml").exits(2).says("cannot be native");
    }
}
