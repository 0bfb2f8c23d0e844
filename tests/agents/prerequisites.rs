//! The policy's checks before a run.

use std::net::TcpListener;

use crate::support::Project;

#[test]
fn a_run_waits_for_its_server() {
    let project = Project::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    project.set_policy(&format!(
        "prerequisites:\n  - run: 'true'\n  - run: bash -c 'exec 3<>/dev/tcp/127.0.0.1/{}'\n    message: Start the database.",
        server.local_addr().unwrap().port()
    ));
    let run = "kaizafs run --scope src/ --purpose Try -- echo started";
    assert_eq!(project.sh(run).ok(), "started");

    drop(server);
    let entries = project.ledger().len();
    let ran = project.sh(run);
    ran.exits(1).refused("PREREQUISITE_FAILED").says("`bash -c").says("Connection refused");
    assert_eq!(ran.says("Start the database.").stdout, "");
    assert_eq!(project.ledger().len(), entries, "no plan was signed");

    project.set_policy("prerequisites: [{run: sleep 60, timeout_seconds: 1}]");
    project.sh(run).exits(1).says("did not end within 1 s");
}

#[test]
fn nothing_leads_a_prerequisite_to_an_agents_code() {
    let project = Project::new();
    let plant = r#"mkdir target; printf '#!/bin/sh\ntouch "$DIR/ran"\n' > target/true; chmod +x target/true
        echo 'import os; open(os.environ["DIR"] + "/ran", "w")' > target/sitecustomize.py
        ln -s "$ROOT/target/true" "$DIR/bin/linked"; ln -s "$ROOT/target" "$DIR/alias""#;
    project.sh(plant).ok();
    let run = |prerequisite: &str| {
        project.set_policy(&format!("prerequisites:\n  - run: >-\n      {prerequisite}"));
        project.sh(r#"cd target; PATH=".:$ROOT/target:$DIR/alias:$PATH" PYTHONPATH="$DIR/alias" kaizafs run -- /bin/true"#)
    };
    let planted = project.root.join("target/true").display().to_string();
    for harmless in ["true", "env true", "python3 -c pass"] {
        run(harmless).ok();
    }
    for reaching in ["linked", &planted, &format!("sh {planted}"), &format!("sh -c '. {planted}'")]
    {
        run(reaching).exits(1).says("would use the workspace");
    }
    run("./true").exits(1).says("names no program");
    run("sh -c '$ROOT/target/true'").exits(1);
    assert!(!project.dir.join("ran").exists());
}

#[test]
fn shell_syntax_is_an_error_with_its_line() {
    let project = Project::new();
    let ran = project.sh(
        "printf 'prerequisites:\\n  - run: true && false\\n' > $DIR/p; kaizafs policy set $DIR/p",
    );
    ran.exits(2).says("p:2").says("no shell runs this command");
}
