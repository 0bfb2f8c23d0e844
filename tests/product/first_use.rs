//! What a new user does first.

use crate::pty::Terminal;
use crate::support::Project;

fn govern_a_repository(project: &Project) {
    let script = r#"set -e
        kaizafs init
        id=$(kaizafs plan approve --yes "$(kaizafs plan new --purpose 'Try it' --scope src/)")
        mkdir ../m && kaizafs mount ../m && setfattr -n user.kaiza.plan -v $id ../m
        echo 'pub fn one() -> u8 { 1 }' > ../m/src/one.rs
        (cd ../m && git add -A && git commit -qm One && test -z "$(git status --porcelain)")
        kaizafs unmount ../m && kaizafs verify"#;
    project.sh(script).ok();
    assert_eq!(project.read("src/one.rs"), "pub fn one() -> u8 { 1 }\n");
    assert_eq!(
        project.sh("git status --porcelain; git show --format=%s --name-only -- src").ok(),
        "One\n\nsrc/one.rs"
    );
}

#[test]
fn five_commands_govern_a_repository() {
    govern_a_repository(&Project::bare());
}

#[test]
fn they_need_no_privileges() {
    let project = Project::unprivileged();
    assert_ne!(project.sh("id -u").ok(), "0");
    govern_a_repository(&project);
}

#[test]
fn the_projects_own_build_works_in_the_mount() {
    let (project, _) = Project::mounted("src/, Cargo.toml");
    project.inside("cargo build --offline -q && ls target/debug/libscratch.rlib").ok();
    assert_eq!(project.landed(), ["write Cargo.lock"]);
    assert_eq!(project.refusals(), [""; 0]);
}

#[test]
fn the_demo_runs_and_cleans_up() {
    let project = Project::bare();
    let demo = project.sh("mkdir ../tmp && TMPDIR=$DIR/tmp kaizafs demo");
    demo.exits(0)
        .says("(OUT_OF_SCOPE)")
        .says("(STUB_DETECTED")
        .says("(IMMUTABLE)")
        .says("Verified");
    assert_eq!(
        project.sh("ls -A ../tmp; ls -A $KAIZA_HOME 2>/dev/null; git status --porcelain").stdout,
        ""
    );
}

#[test]
fn exit_statuses_tell_refusals_from_bad_input() {
    let project = Project::new();
    project.sh("kaizafs plan show abcdef").exits(1).refused("PLAN_NOT_FOUND");
    project.sh("kaizafs plan show abc").exits(2).says("not a plan id");
    project.sh("kaizafs frobnicate").exits(2);
    project.sh("kaizafs -C / status").exits(2).says("kaizafs init");
    project
        .sh("echo 2 > \"$(kaizafs status --json | jq -r .store)/format\"; kaizafs status")
        .exits(3)
        .says("newer kaizafs");
}

#[test]
fn commands_find_the_root_from_below_and_from_a_mount() {
    let (project, _) = Project::mounted("src/");
    for script in [
        "cd src && kaizafs status --json",
        "cd / && kaizafs -C $ROOT/src status --json",
        "cd $M/src && kaizafs status --json",
    ] {
        let status = project.sh(script).json();
        assert_eq!(status["workspace"], project.root.to_str().unwrap());
        assert_eq!(status["protection"], "mount");
        assert_eq!(status["trust"].as_str().unwrap().len(), 64);
        assert!(status["ledger"].as_str().unwrap().starts_with(status["store"].as_str().unwrap()));
    }
    project.inside("kaizafs plan approve --yes \"$(kaizafs plan new --purpose More --scope tests/)\" && kaizafs verify").ok();
}

#[test]
fn a_scope_counts_from_the_root_and_is_suggested_in_a_form_that_works() {
    let (project, plan) = Project::mounted("src/");
    project.sh("cd src; kaizafs plan new --purpose Try --scope .").exits(2).says("Write `src`");
    project
        .sh("cd src; kaizafs run --purpose Try --scope a.txt -- true")
        .exits(2)
        .says("Write `src/a.txt`");
    project.inside("echo x > THINGS").says(&format!("plan extend {} ./THINGS", &plan[..12]));
    project.inside(&format!("kaizafs review --extend {plan} && echo x > THINGS")).ok();
}

#[test]
fn init_needs_docs_to_be_a_directory() {
    let project = Project::bare();
    project.sh("ln -s src docs; kaizafs init").exits(2).says("docs: ");
    project.sh("rm docs; kaizafs init && kaizafs verify").ok();
}

#[test]
fn a_moved_workspace_keeps_its_store_and_a_copy_gets_none() {
    let project = Project::new();
    let trust = project.sh("kaizafs status --json").json()["trust"].clone();
    project
        .sh("cp -a . ../copy && kaizafs -C ../copy plan list")
        .exits(2)
        .says("copy of a workspace");
    let of_copy = project.sh("kaizafs -C ../copy init --json").json()["trust"].clone();
    assert_ne!(of_copy, trust);
    assert_eq!(
        project.sh("cd .. && mv project moved && kaizafs -C moved status --json").json()["trust"],
        trust
    );
    project.sh("cd $DIR && kaizafs -C moved verify && kaizafs -C copy verify").ok();
}

#[test]
fn git_clean_erases_no_history_and_a_start_restores_the_files() {
    let project = Project::new();
    let plan = project.approve("src/");
    let before = project.tree();
    project.sh("git clean -fdxq && test ! -e .kaiza").ok();
    project.mount(&format!("--plan {plan}"));
    assert_eq!(project.tree(), before);
    project.inside("echo more >> src/a.txt && kaizafs verify").ok();
}

#[test]
fn deinit_leaves_the_project_as_it_was_and_keeps_the_store() {
    let project = Project::bare();
    let (before, exclude) = (project.tree(), project.sh("cat .git/info/exclude").ok());
    let trust = project.sh("kaizafs init --json").json()["trust"].clone();
    project.mount(&format!("--plan {}", project.approve("src/")));
    project.sh("kaizafs deinit").exits(2).says("still running");
    project.unmount();
    project.sh("kaizafs deinit").ok();
    assert_eq!(project.tree(), before);
    assert_eq!(project.sh("cat .git/info/exclude").ok(), exclude);
    for command in ["status", "verify", "plan list", "recover", "deinit", "run -- true"] {
        let said = project.sh(&format!("kaizafs {command}"));
        assert!(!said.exits(2).says("`kaizafs init`").stderr.contains("recover"), "{said:#?}");
    }
    let hook = r#"echo '{"hook_event_name": "SessionStart"}' | kaizafs hook claude"#;
    assert_eq!(project.sh(hook).ok(), "");
    assert_eq!(project.tree(), before);
    assert_eq!(project.sh("kaizafs init --json").json()["trust"], trust);
    project.sh("kaizafs verify").ok();
}

#[test]
fn doctor_checks_the_machine_alone_before_init_but_not_in_a_copy() {
    let project = Project::bare();
    project.sh("kaizafs doctor").exits(0).says("ok    FUSE").says("no workspace here");
    project
        .sh("kaizafs init && cp -a . ../copy && kaizafs -C ../copy doctor")
        .exits(1)
        .says("FAULT store");
}

#[test]
fn run_points_out_a_mistyped_scope_and_a_forgotten_separator() {
    let project = Project::new();
    let run = "SHELL=true kaizafs run --purpose Try --scope src/ scr/ '*.md' '!src/x' DOCUMENTATION claude";
    let said = Terminal::start(project.command(run)).finish();
    let absent = said.lines().filter(|line| line.contains("not there yet"));
    assert_eq!(
        absent.map(|line| line.split('`').nth(1).unwrap()).collect::<Vec<_>>(),
        ["scr/", "claude"]
    );
    assert!(said.contains("your shell starts"), "{said}");
}
