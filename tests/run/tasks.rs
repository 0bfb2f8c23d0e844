//! Phases, checks, levels, checkpoints and notes.

use serde_json::{Value, json};

use crate::run;
use crate::support::{Project, Ran, eventually};

const PHASES: &str = "CHECKS: [test -s src/b.txt]
PHASES:
  - {name: tests, scope: [tests/], checks: ['grep -q new tests/a.py || { echo SEEN-$((6 * 7)); exit 4; }']}
  - {name: code, scope: [src/]}";

fn task(project: &Project, id: &str) -> Value {
    project.sh(&format!("kaizafs plan show --json {id}")).json()["task"].clone()
}

fn checkpoints(project: &Project, id: &str) -> Vec<Value> {
    project.sh(&format!("kaizafs checkpoint --list --json {id}")).json().as_array().unwrap().clone()
}

fn occasions(project: &Project, id: &str) -> String {
    let all = checkpoints(project, id);
    all.iter().map(|it| it["occasion"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

/// The paths that a checkpoint adds to the one before it.
fn paths(project: &Project, checkpoint: &Value) -> String {
    let id = checkpoint["id"].as_str().unwrap();
    project.sh(&format!("kaizafs checkpoint --show {id} --json | jq -r .steps[].path | xargs")).ok()
}

#[test]
fn an_agent_takes_a_task_through_its_phases() {
    let project = Project::unprivileged();
    let id = project.approve_with("src/, tests/", PHASES);
    let agent = |script| run(&project, &format!("--plan {id}"), script);

    agent("echo x > src/b.txt").refused("OUT_OF_SCOPE").says("opens in the phase `code`");
    agent("kaizafs plan close").exits(1).refused("PHASE_NOT_DONE");
    agent("kaizafs checkpoint --phase-done")
        .exits(1)
        .refused("CHECK_FAILED")
        .says("| SEEN-42")
        .says("status 4");
    assert_eq!(task(&project, "")["phase"], "tests");
    agent("echo new >> tests/a.py && kaizafs checkpoint --phase-done && touch src/c.txt && ! rm tests/a.py")
        .says("The phase `code` is open")
        .says("(OUT_OF_SCOPE")
        .ok();
    // What the next phase has opened no longer waits for a wider plan.
    assert_eq!(project.sh("kaizafs review --json | jq -r .[].path").ok(), "tests/a.py");
    project.sh("kaizafs status").says("L1, phase 2 of 2 (code)");
    // Nothing could be mended after the last phase, so the plan's checks count for it.
    agent("kaizafs checkpoint --phase-done").refused("CHECK_FAILED").says("test -s src/b.txt");
    agent("echo x > src/b.txt && kaizafs checkpoint --phase-done && echo y > src/b.txt")
        .refused("OUT_OF_SCOPE")
        .says("Every phase of the plan is done");
    agent("kaizafs checkpoint --phase-done").exits(2).says("every phase");
    agent("kaizafs plan close && echo y > src/b.txt").says("is closed").refused("PLAN_NOT_ACTIVE");

    let all = checkpoints(&project, &id);
    assert_eq!(occasions(&project, &id), "phase phase phase phase close");
    assert!(all.windows(2).all(|pair| pair[1]["predecessor"] == pair[0]["id"]));
    assert_eq!(
        all.iter().map(|it| paths(&project, it)).collect::<Vec<_>>(),
        ["", "tests/a.py", "src/c.txt", "src/b.txt", ""]
    );
    assert_eq!(task(&project, &id)["phases"][0]["checkpoint"], all[1]["id"]);
    // Its id is its line's hash, and what a check printed is in the store alone.
    let ledger = project.ledger_path().display().to_string();
    let hash = project
        .sh(&format!("sed -n {}p {ledger} | tr -d '\\n' | sha256sum | cut -c-64", all[0]["seq"]));
    assert_eq!(all[0]["id"], hash.ok());
    project.sh("kaizafs export ../out && bash ../out/verify.sh ../out/audit-log.jsonl $(kaizafs status --json | jq -r .trust)").ok();
    project.sh(&format!("grep SEEN-42 {ledger}")).exits(1);
    let show = format!("kaizafs checkpoint --show {}", all[0]["id"]);
    project.sh(&show).says("SEEN-42");
    assert!(!run(&project, "", &show).says("failed with status 4").ok().contains("SEEN-42"));
    project
        .sh(&format!("kaizafs report {id}"))
        .says("Ledger: verified")
        .says("`tests` done, `code` done")
        .says("| `test -s src/b.txt` | `code` | passed | 2 |");
}

#[test]
fn a_check_has_a_sandbox_and_the_gates() {
    let project = Project::unprivileged();
    let check = "echo x >> locked/a.txt; echo x >> src/a.txt; echo x >> tests/a.py; mkdir target; \
                 echo x > $DIR/outside; cat $KAIZA_HOME/keys/approver $HOME/named; kaizafs checkpoint --phase-done; true";
    let phases = format!(
        "PHASES: [{{name: a, scope: [tests/], checks: ['{check}']}}, {{name: b, scope: [src/]}}]"
    );
    let id = project.approve_with("src/, tests/", &phases);
    project.sh("ssh-keygen -q -N '' -t ed25519 -f $HOME/named").ok();
    let id = format!("--plan {id} --key $HOME/named");
    let done = run(&project, &id, "kaizafs checkpoint --phase-done --json").json();

    let output = done["checks"][0]["output"].as_str().unwrap();
    assert!(output.contains("running already") && !output.contains("PRIVATE KEY"), "{output}");
    assert_eq!(project.landed(), ["write tests/a.py"]);
    assert_eq!(project.refusals(), ["OUT_OF_SCOPE locked/a.txt", "OUT_OF_SCOPE src/a.txt"]);
    assert_eq!(done["task"]["phase"], "b");
    project.sh("test -d target && test ! -e $DIR/outside && kaizafs verify").ok();
}

#[test]
fn checks_that_hang_or_are_overtaken_end_nothing() {
    let project = Project::new();
    let check = "touch target/began; until test -e target/go; do sleep 0.02; done";
    let id = project.approve_with("src/", &format!("CHECKS: ['{check}']"));
    project.mount(&format!("--plan {id}"));
    let begin = "mkdir -p target; rm -f target/*; kaizafs plan close & until test -e target/began; do kill -0 $! || exit 9; sleep 0.02; done";

    project
        .inside(&format!("{begin}; echo x >> src/a.txt; touch target/go; wait $!"))
        .refused("WRITE_CONFLICT");
    // One who is interrupted takes the checks along.
    project.inside(&format!("{begin}; kill $!")).ok();
    let turn = format!("flock -n {}/locks/checks-{id} true", project.store().display());
    assert!(eventually(|| project.sh(&turn).status == 0));
    assert_eq!(project.sh("kaizafs status --json | jq '.sessions | length'").ok(), "1");

    project.set_policy("check_timeout_seconds: 1");
    project.sh("kaizafs plan close").exits(1).refused("CHECK_FAILED").says("ran out of time");
    assert_eq!(occasions(&project, &id), "close close");
    project.set_policy("check_timeout_seconds: 600");
    project.sh("touch target/go; kaizafs plan close && kaizafs verify").says("is closed").ok();
}

const TWO_PHASES: &str =
    "PHASES: [{name: a, scope: [tests/], checks: [test -s tests/a.py]}, {name: b, scope: [src/]}]";

/// Runs Python in the mount. No command that it starts with `sh` shares its descriptors.
fn python(project: &Project, script: &str) -> Ran {
    let start = "import os, subprocess\ndef sh(line): subprocess.run(line, shell=True)\n";
    std::fs::write(project.dir.join("script.py"), format!("{start}{script}")).unwrap();
    let ran = project.inside("python3 $DIR/script.py");
    project.settle();
    ran
}

#[test]
fn a_truncation_that_is_held_open_does_not_outlast_its_phase_or_plan() {
    for (more, end, code) in [
        (TWO_PHASES, "checkpoint --phase-done", "OUT_OF_SCOPE"),
        ("CHECKS: [test -s tests/a.py]", "plan close", "PLAN_NOT_ACTIVE"),
        ("", "-C $ROOT plan revoke ID", "PLAN_NOT_ACTIVE"),
    ] {
        let project = Project::new();
        project.sh("echo assert 2 > tests/b.py").ok();
        let (id, before) = (project.approve_with("src/, tests/", more), project.read("tests/a.py"));
        project.mount(&format!("--plan {id}"));
        let script = format!(
            "exec 3> tests/a.py 4> tests/new.py 5<> tests/b.py
            python3 -c 'import os; os.ftruncate(5, 3)'
            kaizafs {} || exit; exec 3>&- 4>&- 5>&-",
            end.replace("ID", &id)
        );
        project.inside(&script).exits(0);
        let refused = ["a", "b", "new"].map(|name| format!("{code} tests/{name}.py"));
        assert!(eventually(|| refused.iter().all(|it| project.refusals().contains(it))), "{end}");
        project.unmount();
        assert_eq!((project.read("tests/a.py"), project.landed()), (before, vec![]), "{end}");
    }
}

#[test]
fn a_redirection_outlasts_a_statement_that_leaves_it_in_scope() {
    let (project, id) = Project::mounted("src/");
    let script = format!(
        "exec 3> src/a.txt 4> src/lib.rs 5> src/new.txt
        kaizafs -C $ROOT plan extend {id} tests/ && echo x >&3"
    );
    project.inside(&script).ok();
    assert!(eventually(|| project.landed().len() == 3));
    assert_eq!(
        ["a.txt", "lib.rs", "new.txt"].map(|it| project.read(&format!("src/{it}"))),
        ["x\n", "", ""]
    );
}

#[test]
fn a_save_between_the_checks_and_the_signature_refuses_the_statement() {
    let project = Project::new();
    let id = project.approve_with("src/", "CHECKS: [grep -q one src/a.txt]");
    project.mount(&format!("--plan {id}"));
    // A key that is named by its public half signs through ssh-keygen, after the checks.
    let script = r##"key=$KAIZA_HOME/keys/approver; real=$(command -v ssh-keygen)
        ssh-keygen -y -f $key > $DIR/key.pub
        echo "#!/bin/bash
        echo broken > $M/src/a.txt; exec $real \"\${@:1:6}\" $key \$8" > $DIR/bin/ssh-keygen
        chmod +x $DIR/bin/ssh-keygen; kaizafs plan close --key $DIR/key.pub"##;
    project.sh(script).exits(1).refused("WRITE_CONFLICT").says("src/a.txt");
    assert_eq!(task(&project, &id)["status"], "active");
    assert_eq!(project.read("src/a.txt"), "broken\n");
}

#[test]
fn nothing_that_the_checks_missed_lands_under_a_phase_that_is_done() {
    let project = Project::new();
    let id = project.approve_with("src/, tests/", TWO_PHASES);
    project.mount(&format!("--plan {id}"));
    // What the first close accepted cannot land while more is written, but would after a crash.
    let script = "fd = os.open('tests/b.py', os.O_WRONLY | os.O_CREAT)
child = subprocess.Popen('read go; kaizafs checkpoint --phase-done', shell=True, stdin=subprocess.PIPE)
os.write(fd, b'a = 1\\n'); os.close(os.dup(fd)); os.write(fd, b'b = 2\\n')
child.communicate(b'\\n'); os.close(fd); exit(child.returncode)";
    python(&project, script).refused("WRITE_CONFLICT").says("has not landed");
    assert_eq!(task(&project, &id)["phase"], "a");
    assert_eq!(project.read("tests/b.py"), "a = 1\nb = 2\n");

    // The checks see a removal, and a refusal of the rest of a save does not undo what they saw.
    let script = "os.unlink('tests/b.py')
fd = os.open('tests/a.py', os.O_WRONLY | os.O_TRUNC); os.write(fd, b'assert 9\\n')
sh('kaizafs checkpoint --phase-done'); os.write(fd, b'more')";
    python(&project, script).refused("OUT_OF_SCOPE").says("The phase `b` is open");
    assert_eq!(project.read("tests/a.py"), "assert 9\n");
    project.sh("test ! -e tests/b.py && kaizafs verify").ok();
}

#[test]
fn phases_checkpoints_and_notes_follow_a_wider_plan() {
    let project = Project::new();
    let first = project.approve_with(
        "src/, tests/",
        "PHASES: [{name: a, scope: [tests/]}, {name: b, scope: [src/]}]",
    );
    project.mount(&format!("--plan {first}"));
    project.inside("echo x >> tests/a.py; kaizafs checkpoint --phase-done").ok();
    project.sh(&format!("kaizafs plan extend {first} src/")).exits(2).says("already has");
    let wider = project.sh(&format!("kaizafs plan extend {first} locked/a.txt tests/b.py")).ok();

    let now = task(&project, "");
    assert_eq!(
        (&now["id"], &now["plan"], &now["phase"]),
        (&json!(first), &json!(wider), &json!("b"))
    );
    project.inside("echo x >> tests/a.py").refused("OUT_OF_SCOPE");
    let notes = format!("echo x >> .kaiza/tasks/{first}/status.md");
    project.inside(&format!("set -e; echo x | tee -a locked/a.txt tests/b.py src/a.txt; {notes}; kaizafs checkpoint --phase-done")).ok();
    let all = checkpoints(&project, &first);
    assert_eq!(all[1]["predecessor"], all[0]["id"]);

    // With every phase done, what is added gets one of its own.
    project.sh(&format!("kaizafs plan extend {first} src/lib.rs")).ok();
    project
        .inside("echo >> src/lib.rs && echo >> src/a.txt")
        .refused("OUT_OF_SCOPE")
        .says("refused src/a.txt");
    project.inside("kaizafs plan close && kaizafs verify").ok();
    assert!(
        task(&project, &first)["phases"].as_array().unwrap().iter().all(|it| it["state"] == "done")
    );
}

#[test]
fn with_several_tasks_a_command_lists_them_and_asks() {
    let project = Project::new();
    project.sh("kaizafs checkpoint").exits(2).says("no task is open");
    let (one, two) = (project.approve("src/"), project.approve("tests/"));
    for command in ["checkpoint", "plan close", "plan show", "report", "undo --checkpoint"] {
        project
            .sh(&format!("kaizafs {command}"))
            .exits(2)
            .says(&one[..8])
            .says(&two[..8])
            .says("Which one?");
    }
    project.sh("echo 2 | script -qec 'kaizafs checkpoint' /dev/null").says("Which task?").ok();
    assert_eq!(
        (occasions(&project, &one).as_str(), occasions(&project, &two).as_str()),
        ("", "request")
    );

    // A session means its own, and may touch no other.
    run(&project, &format!("--plan {one}"), "kaizafs checkpoint").ok();
    assert_eq!(occasions(&project, &one), "request");
    for command in ["checkpoint", "plan close"] {
        let script = format!("kaizafs {command} {two}");
        run(&project, &format!("--plan {one}"), &script).refused("ROLE_VIOLATION");
        run(&project, &format!("--plan {two} --role auditor"), &script).refused("ROLE_VIOLATION");
    }
    project.sh(&format!("kaizafs checkpoint {one} --phase-done")).exits(2).says("has no phases");
    project.sh("kaizafs checkpoint abcdef").refused("PLAN_NOT_FOUND");
    project.sh("kaizafs undo --checkpoint abcdef").exits(2).says("is not a checkpoint");
    project
        .sh(&format!("kaizafs plan close {two} && kaizafs checkpoint {two}"))
        .refused("PLAN_NOT_ACTIVE");
    assert_eq!(task(&project, "")["plan"], one);
}

#[test]
fn notes_start_from_the_plan_and_are_recorded() {
    let project = Project::new();
    let text = "---\\r\\nSCOPE: src/\\r\\n---\\r\\n# Count\\r\\n- [ ] Add it\\r\\n- [ ] Say: \"so\"\\r\\n```\\r\\n- [ ] code\\r\\n```\\r\\n";
    let id = project
        .sh(&format!("printf -- '{text}' > $DIR/p.md; kaizafs plan approve --yes $DIR/p.md"))
        .ok();
    let (other, dir) = (project.approve("tests/"), format!(".kaiza/tasks/{id}"));
    let agent = |script: &str| {
        run(&project, &format!("--plan {id}"), &format!("set -e; N={dir}; {script}"))
    };

    agent("sed -i 's/\\[ \\] Add/[x] Add/' $N/checklist.md; echo 'TODO: the rest' > $N/next.md; rm $N/findings.md; git clean -qfdx || true").ok();
    let index = agent("cat .kaiza/task-index.yaml").ok();
    let index: Value = serde_saphyr::from_str(&index).unwrap();
    let own = &index["tasks"][0];
    assert_eq!(
        (&own["outstanding"], &own["ticked"], &own["notes"]),
        (&json!(["Say: \"so\""]), &json!(1), &json!(dir))
    );
    assert_eq!(index["tasks"][1]["id"], other);
    assert!(project.landed().contains(&format!("write {dir}/checklist.md")));

    agent(&format!("echo x >> .kaiza/tasks/{other}/status.md")).refused("ROLE_VIOLATION");
    agent("printf 'ghp_%s\\n' Zx8Kq2Lm9Pw4Rt7Yv1Bn6Cd3Fg5Hj0Sa2De4 > $N/status.md")
        .refused("SECRET_DETECTED");
    for target in ["$N/next.md", "$N", ".kaiza"] {
        agent(&format!("ln -s ../{target} src/l")).refused("OUT_OF_SCOPE").says("in any phase");
    }
    project.set_policy("protected: ['**/run.toml']");
    for script in [
        "mkdir $N/d",
        "ln -s /etc $N/l",
        "echo x > $N/.envrc",
        "echo x > $N/CLAUDE.md",
        "echo x > $N/agents.md",
        "mv $N/next.md $N/GEMINI.md",
        "echo x > $N/run.toml",
        "mv $N .kaiza/tasks/x",
        "echo x > .kaiza/tasks/x",
        "rm -f .kaiza/task-index.yaml",
    ] {
        agent(script).refused("IMMUTABLE");
    }
    // Or a move would carry it into the scope as something old.
    agent("echo '// TODO' > $N/a.rs").refused("STUB_DETECTED");
    project.mount("");
    project.inside(&format!("echo x >> {dir}/status.md")).refused("PLAN_CITATION_MISSING");
    project.inside(&format!("kaizafs cite {id} src && echo x >> {dir}/status.md")).ok();
    project.unmount();
    assert_eq!(project.sh(&format!("kaizafs diff --plan {id}")).ok(), "");

    // They outlive the tree's copy, and only an ended task's untouched ones are cleared away.
    let before = project.tree();
    project.sh("rm -r .kaiza/tasks; kaizafs run -- true").ok();
    assert_eq!(project.tree(), before);
    project
        .sh(&format!("kaizafs plan close {id} && kaizafs plan close {other} && kaizafs verify"))
        .ok();
    assert_eq!(project.sh("ls .kaiza/tasks").ok(), id);
    project.sh("kaizafs deinit && test ! -e .kaiza").ok();
}

#[test]
fn undo_returns_to_a_checkpoint() {
    let (project, id) = Project::mounted("src/, .env");
    project.sh("kaizafs undo --checkpoint").exits(2).says("has no checkpoint");
    let first = project
        .inside("echo 1 > src/a.txt; echo 1 > src/b.txt; echo PIN=1 > .env; kaizafs checkpoint")
        .ok();
    let at_first = project.tree();
    let second = project.inside(&format!("echo 2 > src/a.txt; mkdir src/d; mv src/b.txt src/d/; rm src/lib.rs; echo x >> .kaiza/tasks/{id}/status.md; kaizafs checkpoint")).ok();
    let at_second = project.tree();
    project.inside("echo 3 > src/a.txt").ok();

    project.sh("kaizafs undo --checkpoint --yes").ok();
    assert_eq!(project.tree(), at_second);
    project.sh(&format!("kaizafs undo --checkpoint {} --yes", &first[..6])).ok();
    assert_eq!(project.tree(), at_first);
    // The next checkpoint knows what the undo did.
    assert!(
        paths(&project, &project.sh("kaizafs checkpoint --json").json()).contains("src/lib.rs")
    );
    project.sh(&format!("kaizafs undo --checkpoint {second} --yes")).ok();
    assert_eq!(project.tree(), at_second);

    project
        .sh(&format!("echo mine > .env; kaizafs undo --checkpoint {second} --yes"))
        .refused("WRITE_CONFLICT");
    project.sh(&format!("kaizafs undo --checkpoint {second} --yes --force && kaizafs verify")).ok();
    assert_eq!(project.tree(), at_second);
    // Git ignores it, so nothing that may be published has its plain hash.
    let store = project.store().display().to_string();
    let has = |file| {
        project
            .sh(&format!(
                "grep -rq $(sha256sum < {file} | cut -c-64) {store}/documents {store}/ledger"
            ))
            .status
    };
    assert_eq!((has("src/a.txt"), has(".env")), (0, 1));
}

#[test]
fn at_l0_a_failed_check_only_warns() {
    let project = Project::new();
    let id = project.approve_with("src/, tests/", &format!("LEVEL: light_fast\n{PHASES}"));
    project.sh("kaizafs checkpoint --phase-done").says("Warning: a check failed").ok();
    project.sh("kaizafs plan close").says("Warning: a check failed").says("is closed").ok();
    project.sh(&format!("kaizafs report {id}")).says("**failed** (4)");
}

#[test]
fn at_l2_drift_locks_the_task_and_only_an_approver_closes_it() {
    let project = Project::unprivileged();
    project.sh("echo earlier >> src/lib.rs").ok();
    let id = project.approve_with("src/", "LEVEL: L2");
    let agent = |script: &str| run(&project, &format!("--plan {id}"), script);
    agent("echo x >> src/a.txt").ok();
    assert_eq!(occasions(&project, &id), "start session_end");

    project.sh("echo x >> locked/a.txt").ok();
    agent("echo x >> src/a.txt").ok();
    project.sh("echo around >> src/a.txt; echo around > src/new.txt").ok();
    agent("echo x > src/b.txt").refused("SESSION_LOCKED").says("src/a.txt and 1 more");
    agent(&format!("echo Locked. >> .kaiza/tasks/{id}/status.md")).ok();
    for command in ["checkpoint", "plan close"] {
        project.sh(&format!("kaizafs {command}")).refused("SESSION_LOCKED");
    }
    project.sh("kaizafs doctor").exits(1).says("drift in src/a.txt locks it");
    project
        .sh("kaizafs adopt --yes src/a.txt; kaizafs status")
        .says("LOCKED by drift in src/new.txt");
    project.sh("kaizafs adopt --yes src/new.txt").ok();

    agent("echo x > src/b.txt && kaizafs plan close")
        .refused("ROLE_VIOLATION")
        .says("needs an approver");
    project.sh("kaizafs plan close && kaizafs verify").says("is closed").ok();
}

#[test]
fn at_l3_each_change_is_a_sealed_checkpoint_when_close_returns() {
    let project = Project::new();
    let id = project.approve_with("src/", "LEVEL: L3");
    project.mount(&format!("--plan {id}"));
    // No command comes between, and a second descriptor keeps the file from being released.
    let ledger = project.ledger_path().display().to_string();
    let script = format!(
        "import os, subprocess; fd = os.open('src/a.txt', os.O_WRONLY | os.O_APPEND); kept = os.dup(fd); os.write(fd, b'x'); os.close(fd); \
         subprocess.run('tail -1 $ROOT/src/a.txt; tail -3 {ledger} | jq -r .tool', shell=True)"
    );
    assert_eq!(
        project.inside(&format!("python3 -c {}", shlex::try_quote(&script).unwrap())).ok(),
        "xwrite\ncheckpoint\nseal"
    );

    project.inside("echo '// TODO' >> src/lib.rs").refused("STUB_DETECTED");
    project
        .inside("echo y > src/b.txt; mv src/b.txt src/c.txt; kaizafs status; rm src/old.rs")
        .ok();
    let all = checkpoints(&project, &id);
    assert!(all.windows(2).all(|pair| pair[1]["predecessor"] == pair[0]["id"]));
    let listed: Vec<_> = all.iter().map(|it| paths(&project, it)).collect();
    assert_eq!(listed, ["", "src/a.txt", "src/b.txt", "src/b.txt src/c.txt", "src/old.rs"]);
    project.sh("kaizafs verify && kaizafs doctor").ok();
}

#[test]
fn the_policy_gives_paths_a_least_level() {
    let project = Project::new();
    for (levels, fault) in [
        ("L4: [src/]", "not a LEVEL"),
        ("L2: [a/], standard: [b/]", "given twice"),
        ("L2: [../a]", "../a"),
    ] {
        project
            .sh(&format!("echo 'levels: {{{levels}}}' > $DIR/p; kaizafs policy set $DIR/p"))
            .exits(2)
            .says(fault);
    }
    let early = project.approve("src/auth/login.rs");
    project.set_policy(
        "levels: {L1: [locked/], standard: [src/auth/, '!src/auth/README'], L3: ['**/*.sql']}",
    );
    assert_eq!(task(&project, &early)["level"], "L2");
    for (scope, level) in [
        ("tests/", "L0"),
        ("'**/*.md'", "L0"),
        ("src/auth/README", "L0"),
        ("src/, '!src/auth/'", "L0"),
        ("locked/a.txt", "L1"),
        ("src/", "L2"),
        ("'src/**/*.rs'", "L2"),
        ("'**'", "L2"),
        ("db/a.sql", "L3"),
    ] {
        assert_eq!(
            task(&project, &project.approve_with(scope, "LEVEL: L0"))["level"],
            level,
            "{scope}"
        );
    }

    // What no entry made evident is refused, until the plan names it.
    let id = project.approve("tests/");
    project.mount(&format!("--plan {id}"));
    project.inside("echo x > tests/a.sql").refused("OUT_OF_SCOPE").says("demands L3");
    project.sh(&format!("kaizafs plan extend {id} tests/a.sql")).says("Its level is L3").ok();
    project.inside("echo x > tests/a.sql").ok();
    assert_eq!(occasions(&project, &id), "start change");
}

#[test]
fn doctor_finds_stale_tasks_and_damaged_checkpoints() {
    let (project, id) = Project::mounted("src/");
    let made = project.inside("echo x >> src/a.txt; kaizafs checkpoint --json").json();
    project.sh("kaizafs doctor").says("checkpoints").ok();
    project.set_policy("stale_task_days: 0");
    project.sh("kaizafs doctor").exits(1).says(&format!("task {}", &id[..8])).says("it is stale");
    project.set_policy("stale_task_days: 1");
    std::fs::write(project.store().join("documents").join(made["changes"].as_str().unwrap()), "[]")
        .unwrap();
    project.sh("kaizafs doctor").exits(1).says("has lost its list of changes");
}

#[test]
fn checks_run_in_a_linked_worktree_and_under_a_mount_in_place() {
    let project = Project::new();
    let phases = "PHASES: [{name: a, scope: [src/], checks: [test -e src/there]}, {name: b, scope: [src/], checks: [test -e src/here]}]";
    let id = project.approve_with("src/", phases);
    let script = format!(
        "touch src/there && echo x >> .kaiza/tasks/{id}/status.md && kaizafs checkpoint --phase-done"
    );
    project.sh(&format!("git worktree add -q ../linked; cd ../linked; kaizafs run --plan {id} -- sh -c '{script}'")).ok();
    project.sh(&format!("cd /; kaizafs -C $ROOT mount --in-place --plan {id}")).ok();
    project.sh("kaizafs plan close").refused("CHECK_FAILED");
    project
        .sh("touch src/here; kaizafs plan close && kaizafs verify && cd / && kaizafs unmount $ROOT")
        .ok();
}
