//! Drift, and `adopt`.

use crate::support::{Project, eventually};
use crate::{planned, session, verified};

fn drift(project: &Project) -> Vec<String> {
    let drift = project.ledger().into_iter().filter(|entry| entry["tool"] == "drift");
    let mut paths: Vec<_> = drift.map(|entry| entry["path"].as_str().unwrap().to_owned()).collect();
    paths.sort();
    paths
}

#[test]
fn a_mount_notices_what_goes_around_it_and_not_its_own_work() {
    let (project, _) = Project::mounted("src/");
    project.inside("echo x >> src/a.txt; echo x > src/b.txt; mv src/old.rs src/older.rs; mkdir target; echo x > target/x").ok();
    project.settle();
    project.sh("echo y >> src/lib.rs; rm src/b.txt; mkdir src/d; echo y > src/d/f; echo y > target/y; touch src/a.txt src/.a.txt.swp").ok();
    assert!(eventually(|| drift(&project).len() >= 3), "{:?}", drift(&project));
    project.inside("echo z >> src/lib.rs").ok();
    project.unmount();
    assert_eq!(drift(&project), ["src/b.txt", "src/d/f", "src/lib.rs"]);
    verified(&project);
}

#[test]
fn drift_between_sessions_is_found_by_the_next_change_or_by_adopt() {
    let (project, options) = planned("src/, .env");
    session(&project, &options, "echo x >> src/a.txt; echo x > src/b.txt; echo A=1 > .env");
    project.sh("echo y >> src/a.txt; rm src/b.txt; echo y >> locked/a.txt; echo A=2 > .env").ok();
    session(&project, &options, "echo z >> src/a.txt");
    assert_eq!(drift(&project), ["src/a.txt"]);

    let listed =
        "changed  .env\n  changed  locked/a.txt\n  changed  src/a.txt\n  removed  src/b.txt";
    assert_eq!(project.sh("kaizafs adopt --dry-run").ok(), listed);
    project.sh("kaizafs log --json | grep $(sha256sum < .env | cut -c-64)").exits(1);
    project.sh("kaizafs adopt").exits(1);
    project.sh("kaizafs adopt --yes src").says("Adopted 2 paths").ok();
    project.sh("kaizafs adopt --yes").says("Adopted 2 paths").ok();
    project.sh("kaizafs recover; kaizafs adopt").says("nothing to adopt").ok();
    assert_eq!(drift(&project).len(), 4);
    verified(&project);
}
