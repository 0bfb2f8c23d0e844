//! An undo changes all or nothing.

use crate::support::Project;
use crate::{planned, session, verified};

/// Runs a command that is to fail without changing the tree or the branch.
fn changes_nothing(project: &Project, command: &str, why: &str) {
    let state = || (project.tree(), project.sh("git rev-parse HEAD; git status --short").ok());
    let before = state();
    let ran = project.sh(command);
    assert_ne!(ran.says(why).says("Nothing was").status, 0);
    assert_eq!(state(), before);
}

#[test]
fn a_damaged_version_stops_it() {
    let (project, options) = planned("src/");
    session(&project, &options, "head -c 3000000 /dev/urandom > src/big");
    session(&project, &options, "echo x | tee -a src/a.txt src/big src/z; git commit -qam More");
    project
        .sh("dd if=/dev/zero of=$(ls $KAIZA_HOME/workspaces/*/versions.pack) bs=4096 seek=300 count=1 conv=notrunc")
        .ok();
    changes_nothing(&project, "kaizafs undo --last --yes", "src/big");
}

#[test]
fn a_read_only_directory_stops_it() {
    let project = Project::unprivileged();
    project.sh("mkdir src/m; echo x > src/m/f").ok();
    let options = format!("--plan {}", project.approve("src/"));
    let tree = project.tree();
    let script = "echo x | tee -a src/a.txt src/m/new src/z; mkdir src/shut; touch src/shut/f
        chmod 500 src/shut";
    session(&project, &options, script);
    project.sh("chmod 500 src/m").ok();
    changes_nothing(&project, "kaizafs undo --last --yes", "src/m/new");
    project.sh("chmod 755 src/m; kaizafs undo --last --yes").ok();
    assert_eq!(project.tree(), tree);
    verified(&project);
}

#[test]
fn a_change_after_the_listing_stops_it() {
    let (project, options) = planned("src/");
    session(&project, &options, "echo x | tee -a src/a.txt src/lib.rs src/z; git commit -qam More");
    let meanwhile = |change: &str| {
        project.sh(&format!(
            "rm -f ../said; (until grep -qs 'Undo it' ../said; do sleep .1; done; {change}; echo y) |
                kaizafs undo --last 2> ../said; status=$?; cat ../said >&2; exit $status"
        ))
    };
    meanwhile("echo mine >> src/lib.rs").refused("WRITE_CONFLICT").says("Nothing was undone");
    project.sh("test -e src/z && tail -1 src/a.txt | grep x && git checkout src/lib.rs").ok();
    meanwhile("git commit -qm Mine --allow-empty").says("branch main has just changed").exits(1);
    project.sh("test -e src/z && tail -1 src/a.txt | grep x && ! ls -A src | grep kaiza").ok();
    verified(&project);
}
