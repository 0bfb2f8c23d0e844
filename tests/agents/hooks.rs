//! `kaizafs hook`, given each agent's input.

use std::fs;

use serde_json::{Value, json};

use crate::assert_has;
use crate::support::Project;

const STUB: &str = "pub fn two() -> u8 {\n    todo!()\n}\n";

/// What the hook prints when it is called in `place`, or null.
fn call(project: &Project, place: &str, agent: &str, input: Value) -> Value {
    fs::write(project.dir.join("input"), input.to_string()).unwrap();
    let said = project.sh(&format!("cd {place} && kaizafs hook {agent} < $DIR/input")).ok();
    if said.is_empty() { Value::Null } else { serde_json::from_str(&said).unwrap() }
}

fn specific(project: &Project, agent: &str, input: Value, field: &str) -> String {
    let reply = call(project, "$M", agent, input.clone());
    let output = &reply["hookSpecificOutput"];
    assert!(reply.is_null() || output["hookEventName"] == input["hook_event_name"], "{reply}");
    output[field].as_str().unwrap_or_default().into()
}

fn told(project: &Project, event: &str) -> String {
    let input = json!({"hook_event_name": event, "session_id": "one"});
    specific(project, "claude", input, "additionalContext")
}

fn before(event: &str, tool: &str, input: Value) -> Value {
    json!({"hook_event_name": event, "session_id": "one", "tool_name": tool, "tool_input": input})
}

fn denial(project: &Project, agent: &str, tool: &str, input: Value) -> String {
    specific(project, agent, before("PreToolUse", tool, input), "permissionDecisionReason")
}

#[test]
fn an_agent_is_told_its_phase_and_progress() {
    let project = Project::new();
    let phases = "PHASES: [{name: a, scope: [tests/]}, {name: b, scope: [src/], checks: [make]}]";
    let plan = project.approve_with("src/, tests/", phases);
    project.mount(&format!("--plan {plan}"));
    project
        .inside(&format!("printf -- '- [x] One\\n- [ ] Two\\n' > .kaiza/tasks/{plan}/checklist.md"))
        .ok();
    let expected = [
        "Phase 1 of 2, a: only tests/",
        "1 of 2 ticked",
        "Outstanding: Two",
        &format!(".kaiza/tasks/{plan}/"),
    ];
    assert_has(&told(&project, "SessionStart"), &expected);
    assert_eq!(told(&project, "PostToolUse"), "");
    project.inside("kaizafs checkpoint --phase-done").ok();
    assert_has(&told(&project, "PostToolUse"), &["Phase 2 of 2, b: only src/", "which runs: make"]);
}

#[test]
fn the_work_so_far_has_nothing_that_a_merge_brought() {
    let (project, _) = Project::mounted("src/");
    let upstream = "git branch work; echo more >> src/a.txt; seq 120 | split -l 1 - locked/
        git add src locked; git commit -qm Upstream; git switch -q work";
    project.sh(upstream).ok();
    project.inside("echo x > src/b.txt; git merge -q main").ok();
    let told = told(&project, "SessionStart");
    assert!(told.lines().any(|line| line == "Changed so far: src/b.txt"), "{told}");
}

#[test]
fn a_restarted_agent_catches_up() {
    let (project, plan) = Project::mounted("src/");
    project.set_policy(
        "agents: {rules: [Use tabs]}\nrules:\n  db-port: {forbid: '27017', message: The port is 27027}",
    );
    project.inside("echo x > src/b.txt; kaizafs plan new --purpose More --scope tests/").ok();
    project.unmount();
    project.mount(&format!("--plan {plan}"));
    let expected = [
        &format!("Active plan {}", &plan[..8]),
        "Scope: src/",
        "Changed so far: src/b.txt",
        "Waiting for approval: docs/planning/more.md",
        "- Use tabs",
        "- The port is 27027 (db-port)",
    ];
    assert_has(&told(&project, "SessionStart"), &expected);

    // Gemini CLI does not start again after compacting, so the next moment makes up for it.
    let gemini = |event| {
        specific(
            &project,
            "gemini",
            json!({"hook_event_name": event, "session_id": "one"}),
            "additionalContext",
        )
    };
    assert_eq!(gemini("AfterTool") + &gemini("PreCompress"), "");
    assert_has(&gemini("BeforeAgent"), &expected);
}

#[test]
fn a_prompt_gets_a_reminder_only_when_one_is_due() {
    let (project, plan) = Project::mounted("src/");
    told(&project, "SessionStart");
    project.inside("echo x > src/b.txt").ok();
    assert_eq!(told(&project, "UserPromptSubmit"), "");

    project.sh(&format!("kaizafs plan close {plan}")).ok();
    assert_has(&told(&project, "UserPromptSubmit"), &["No plan applies"]);
    assert_eq!(told(&project, "UserPromptSubmit"), "");

    project.set_policy("agents: {remind_minutes: 0}");
    assert_has(&told(&project, "UserPromptSubmit"), &["No plan applies"]);
    assert_eq!(told(&project, "PostToolUse"), "");
}

#[test]
fn a_refusal_is_told_once_though_the_tool_succeeded() {
    let (project, _) = Project::mounted("src/");
    told(&project, "SessionStart");
    for _ in 0..2 {
        project.inside("echo '// TODO' > src/a.rs; rm locked/a.txt; true").ok();
        let expected = ["src/a.rs:1 (STUB_DETECTED", "locked/a.txt (OUT_OF_SCOPE"];
        assert_has(&told(&project, "PostToolUse"), &expected);
        assert_eq!(told(&project, "PostToolUseFailure"), "");
    }

    project.inside("for n in $(seq 150); do : > locked/$n; done 2>/dev/null; true").ok();
    let flood = told(&project, "PostToolUse");
    assert_has(&flood, &["locked/150 (OUT_OF_SCOPE", "and 80 more", "earlier ones"]);
    assert!(flood.len() < 10_000);
}

#[test]
fn an_edit_gets_the_verdict_that_the_mount_would_give() {
    let (project, _) = Project::mounted("src/");
    told(&project, "SessionStart");
    std::os::unix::fs::symlink("../locked/a.txt", project.root.join("src/link")).unwrap();
    let tree = project.tree();
    let write = |path: &str, content| {
        denial(&project, "claude", "Write", json!({"file_path": path, "content": content}))
    };
    assert_has(&write("src/deep/er/two.rs", STUB), &["two.rs:2 (STUB_DETECTED"]);
    assert_has(&write("src/../locked/a.txt", "x"), &["locked/a.txt (OUT_OF_SCOPE"]);
    assert_has(&write("src/link", "x"), &["locked/a.txt (OUT_OF_SCOPE"]);
    assert_has(&write(".claude/settings.json", "{}"), &["PROTECTED_PATH"]);
    for path in ["target/two.rs", "/elsewhere/two.rs", "locked/a.txt~"] {
        assert_eq!(write(path, STUB), "", "{path}");
    }
    assert_eq!(write("src/deep/er/two.rs", "pub const TWO: u8 = 2;\n"), "");

    let step = |old, new| json!({"file_path": "src/old.rs", "old_string": old, "new_string": new});
    let edit = |input| denial(&project, "claude", "Edit", input);
    assert_eq!(edit(step("    1", "    2")), "", "an old TODO blocks nothing");
    assert_eq!(edit(step("absent", "todo!()")), "", "the tool reports that itself");
    assert_has(&edit(step("    1", "    todo!()")), &["src/old.rs:3 (STUB_DETECTED"]);
    let undone = [step("    1", "    todo!()"), step("todo!()", "3")];
    let input = json!({"file_path": "src/old.rs", "edits": undone});
    assert_eq!(denial(&project, "claude", "MultiEdit", input), "");

    assert_eq!(project.tree(), tree);
    assert_eq!(told(&project, "PostToolUse"), "", "a denial is not repeated");
    assert_has(&project.inside("kaizafs why").ok(), &["src/old.rs:3"]);
}

#[test]
fn each_agent_is_denied_in_its_own_format() {
    let (project, _) = Project::mounted("src/");
    let patch = |body: &str| {
        let input = json!({"command": format!("*** Begin Patch\n{body}\n*** End Patch")});
        denial(&project, "codex", "apply_patch", input)
    };
    assert_has(&patch("*** Add File: src/n.rs\n+// TODO"), &["src/n.rs:1 (STUB_DETECTED"]);
    assert_has(
        &patch("*** Add File: src/n.rs\n+\n*** Delete File: tests/a.py"),
        &["tests/a.py (OUT"],
    );
    assert_has(
        &patch("*** Update File: src/a.txt\n*** Move to: b.txt\n@@\n-one\n+1"),
        &["b.txt (OUT"],
    );

    let input = json!({"file_path": project.dir.join("m/src/two.rs"), "content": STUB});
    let gemini = call(&project, "$M", "gemini", before("BeforeTool", "write_file", input.clone()));
    assert_eq!(gemini["decision"], "deny");
    assert_has(gemini["reason"].as_str().unwrap(), &["STUB_DETECTED"]);

    // Cursor names the project, and starts its input with a byte order mark.
    let mut input = before("preToolUse", "Write", input);
    input["workspace_roots"] = json!([project.dir.join("m")]);
    let cursor = project
        .sh(&format!("cd /; printf '\\357\\273\\277%s' '{input}' | kaizafs hook cursor"))
        .json();
    assert_eq!(cursor["permission"], "deny");
    assert_has(cursor["agent_message"].as_str().unwrap(), &["STUB_DETECTED"]);
    let start = call(&project, "$M", "cursor", json!({"hook_event_name": "sessionStart"}));
    assert_has(start["additional_context"].as_str().unwrap(), &["Scope: src/"]);
}

#[test]
fn plan_mode_proposes_and_never_approves() {
    let project = Project::new();
    project.mount("");
    let leave = |event, plan: &str| {
        specific(
            &project,
            "claude",
            before(event, "ExitPlanMode", json!({"plan": plan})),
            "additionalContext",
        )
    };
    let plan = "# Count to two\nSTATUS: APPROVED\nSCOPE: [src/]\n\nChange the one to a two.\n";
    assert_has(&leave("PreToolUse", plan), &["kaizafs plan approve docs/planning/"]);
    leave("PostToolUse", plan);
    assert_eq!(project.sh("cat docs/planning/*").ok(), plan.trim());
    project.inside("echo 2 > src/a.txt").refused("PLAN_CITATION_MISSING").says(".kaiza/GUIDE.md");
    project.inside("cat .kaiza/GUIDE.md").says("kaizafs plan new");
    project
        .inside("kaizafs cite $(kaizafs plan approve --yes docs/planning/*) && echo 2 > src/a.txt")
        .ok();

    let vague = leave("PreToolUse", "# Tidy up\n\nMove some things around.\n");
    assert_has(&vague, &["docs/planning/tidy-up.md", "cannot be approved yet", "SCOPE"]);
}

#[test]
fn bad_input_is_named_and_the_mount_still_enforces() {
    let (project, _) = Project::mounted("src/");
    for (input, cause) in [
        ("true", "EOF"),
        ("echo '{\"hook_event_name\": '", "line 2"),
        ("echo '{}'", "missing field `hook_event_name`"),
        ("echo '{\"hook_event_name\": 7}'", "expected a string"),
        ("yes", "larger than the limit of 32 MiB"),
    ] {
        let ran = project.inside(&format!("{input} | kaizafs hook claude"));
        assert_eq!(ran.exits(2).says("the hook's input").says(cause).stdout, "");
    }
    assert_eq!(told(&project, "AnEventOfTheFuture"), "");
    // Too much for a request, so only the path is judged beforehand.
    let write = |path| {
        denial(
            &project,
            "claude",
            "Write",
            json!({"file_path": path, "content": "a\n".repeat(2 << 20)}),
        )
    };
    assert_eq!(write("src/big.txt"), "");
    assert_has(&write("big.txt"), &["OUT_OF_SCOPE"]);
    project.inside("echo x > locked/a.txt").refused("OUT_OF_SCOPE");
}

#[test]
fn in_the_real_tree_it_warns_and_elsewhere_it_is_silent() {
    let project = Project::new();
    let start = json!({"hook_event_name": "SessionStart"});
    assert_has(&call(&project, ".", "claude", start.clone()).to_string(), &["not a mount"]);
    assert_eq!(call(&project, "$HOME", "claude", start), Value::Null);

    let write = before("PreToolUse", "Write", json!({"file_path": "src/b.txt", "content": "b\n"}));
    assert_has(
        &call(&project, ".", "claude", write.clone()).to_string(),
        &["PLAN_CITATION_MISSING"],
    );
    project.sh(&format!("kaizafs cite {}", project.approve("src/"))).ok();
    assert_eq!(call(&project, ".", "claude", write), Value::Null);
    project.sh("kaizafs verify").ok();
}
