//! Files that live in the mount only.

use crate::support::Project;

#[test]
fn swap_and_backup_files_survive_a_remount_and_never_land() {
    let (project, plan) = Project::mounted("src/");
    let before = project.tree();
    project.inside("echo swap > locked/.a.txt.swp; cp locked/a.txt locked/a.txt~; mkdir src/d; echo swap > src/d/.b.swp; mv src/d src/e").ok();
    project.unmount();
    project.mount(&format!("--plan {plan}"));
    assert_eq!(project.inside("cat locked/.a.txt.swp locked/a.txt~ src/e/.b.swp; rm locked/.a.txt.swp; rm -r src/e").ok(), "swap\nlocked\nswap");
    project.unmount();
    project.sh("kaizafs status").says("held        locked/a.txt~");
    project.mount("");
    assert_eq!(project.inside("ls -A locked").ok(), "a.txt\na.txt~");
    assert_eq!(project.tree(), before);
}

#[test]
fn a_synced_swap_file_survives_a_crash() {
    let (project, _) = Project::mounted("src/");
    project.inside("echo swap > src/.a.txt.swp; sync src/.a.txt.swp").ok();
    project.signal("m", rustix::process::Signal::KILL);
    project.mount("");
    assert_eq!(project.inside("cat src/.a.txt.swp").ok(), "swap");
}

#[test]
fn other_leftovers_go_through_the_gates_at_the_end() {
    let (project, _) = Project::mounted("src/");
    project
        .inside("echo x | tee src/a.txt.tmp.1.0123456789ab locked/a.txt.tmp.1.0123456789ab")
        .ok();
    assert_eq!(project.landed(), [""; 0]);
    project.unmount().says("refused locked/a.txt.tmp.1.0123456789ab (OUT_OF_SCOPE)");
    assert_eq!(project.landed(), ["write src/a.txt.tmp.1.0123456789ab"]);
    assert_eq!(project.sh("ls -A locked").ok(), "a.txt");
}

#[test]
fn names_that_only_look_temporary_are_governed() {
    let (project, _) = Project::mounted("src/");
    project.sh("echo real > locked/a.txt~").ok();
    for script in [
        "echo x > locked/a.txt~",
        "rm locked/a.txt~",
        "echo x > .env.sample",
        "echo x > locked/sedAbC123",
        "install src/a.txt locked/Makefile",
    ] {
        project.inside(script).refused("OUT_OF_SCOPE");
    }
}

#[test]
fn a_file_that_is_moved_to_a_backups_name_is_deleted_and_kept() {
    let (project, _) = Project::mounted("src/");
    project.inside("mv locked/a.txt locked/a.txt~").refused("OUT_OF_SCOPE");
    assert_eq!(
        project.inside("mv src/a.txt src/a.txt~ && cat src/a.txt~ && ls src").ok(),
        "one\ntwo\na.txt~\nlib.rs\nold.rs"
    );
    assert_eq!(project.landed(), ["delete src/a.txt"]);
}

#[test]
fn a_placeholder_is_held_until_something_is_written_to_it() {
    let (project, _) = Project::mounted(".gitmodules");
    project.inside("(umask 222; : > .gitmodules; : > .mcp.json) && chmod u+w .gitmodules .mcp.json && test ! -e $ROOT/.gitmodules").ok();
    project.inside("echo {} >> .mcp.json").refused("PROTECTED_PATH");
    project.inside("echo '# None.' >> .gitmodules && test ! -s .mcp.json").ok();
    assert_eq!(project.landed(), ["write .gitmodules"]);
}

#[test]
fn an_agents_empty_directories_are_dropped_at_the_end() {
    let (project, _) = Project::mounted("src/");
    project.inside("mkdir -p .claude/.cc-writes .codex").ok();
    project.unmount();
    assert_eq!((project.refusals(), project.landed()), (vec![], vec![]));
}

#[test]
fn rewriting_a_regenerated_file_as_it_was_needs_no_scope() {
    let (project, _) = Project::mounted("src/");
    project.sh("echo '{\"a\": 1}' | tee package-lock.json > ../same").ok();
    let before = project.tree();
    project.inside("cat $DIR/same > package-lock.json && cp $DIR/same package-lock.json").ok();
    project.inside("echo '{\"a\": 2}' > package-lock.json").refused("OUT_OF_SCOPE");
    project.inside("rm package-lock.json").refused("OUT_OF_SCOPE");
    project
        .inside(": > package-lock.json; kaizafs why")
        .says("refused package-lock.json (OUT_OF_SCOPE)");
    assert_eq!((project.tree(), project.landed()), (before, vec![]));
}

#[test]
fn a_closed_file_survives_a_crash_whatever_its_name() {
    let (project, _) = Project::mounted("src/");
    let names = "src/tmpl_header src/CustomUI src/notes~ locked/CustomUI";
    project.inside(&format!("for name in {names}; do cp src/a.txt $name; done")).ok();
    project.signal("m", rustix::process::Signal::KILL);
    project.mount("");
    assert_eq!(
        project.sh("cat src/tmpl_header src/CustomUI $M/src/notes~").ok(),
        "one\ntwo\n".repeat(3).trim()
    );
    assert_eq!(project.refusals(), ["OUT_OF_SCOPE locked/CustomUI"]);
    project.sh("kaizafs verify").ok();
}

#[test]
fn content_that_was_refused_at_its_rename_does_not_land_under_its_temporary_name() {
    let (project, _) = Project::mounted("src/");
    project
        .inside("t=src/w.py.tmp.1.0123456789ab; echo '# TODO' > $t; mv $t src/w.py")
        .refused("STUB_DETECTED");
    project.unmount();
    assert_eq!(project.landed(), [""; 0]);
}
