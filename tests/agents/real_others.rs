//! Gemini CLI, OpenCode and aider under `kaizafs run`, as an ordinary user. The scripted model is
//! outside the run, on a machine that has only a loopback.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Project, Ran};
use crate::{assert_has, install_tools};

const RUN: &str = "kaizafs run --scope src/lib.rs --purpose Count --";
const TWO: &str = "pub fn one() -> u8 {\n    2\n}\n";

fn project(setup: &str) -> Project {
    let project = Project::unprivileged();
    install_tools(&project);
    project.sh(&format!("set -e; {setup}")).ok();
    project
}

/// Runs a script while the model gives these steps. Returns what the agent sent to the model at
/// first and after each step.
fn converse(project: &Project, script: &str, steps: &[Value]) -> (Vec<String>, Ran) {
    fs::write(project.dir.join("bin/steps.json"), json!(steps).to_string()).unwrap();
    let script = format!(
        "/usr/sbin/ip link set lo up; PATH=$DIR/bin:$DIR/bin/node_modules/.bin:$PATH
        node $DIR/bin/model.mjs $DIR/bin/steps.json bash -ec {}",
        shlex::try_quote(script).unwrap()
    );
    let script = shlex::try_quote(&script).unwrap();
    let ran = project.sh(&format!("unshare --map-root-user --net --mount bash -c {script}"));
    (serde_json::from_value(ran.json()).unwrap(), ran)
}

fn call(name: &str, input: Value) -> Value {
    json!({"name": name, "input": input})
}

#[test]
fn gemini_cli_is_briefed_once_and_hears_why_its_tool_failed() {
    let project = project(
        r#"kaizafs integrate gemini; mkdir ~/.gemini
        echo '{"security": {"auth": {"selectedType": "gemini-api-key"}}}' > ~/.gemini/settings.json
        printf 'GEMINI_API_KEY=none\nGOOGLE_GEMINI_BASE_URL=http://127.0.0.1:8099\n' > ~/.gemini/.env"#,
    );
    let replace = |old: &str, new: &str| {
        let input = json!({"file_path": "src/lib.rs", "instruction": "Count", "old_string": old, "new_string": new});
        call("replace", input)
    };
    let shell = |command: &str| call("run_shell_command", json!({"command": command}));
    let steps = [
        replace("    1", "    2"),
        replace("    2", "    todo!()"),
        // Its indentation is wrong, so the hook cannot foresee this one, and the tool itself fails.
        replace("pub fn one() -> u8 {\n2\n}", "pub fn one() -> u8 {\n    unimplemented!()\n}"),
        shell("curl -s https://a.test 2>/dev/null; true"),
        shell("true"),
    ];
    let script =
        format!("GEMINI_CLI_TRUST_WORKSPACE=true {RUN} gemini -m gemini-2.5-pro --yolo -p Count");
    let (heard, ran) = converse(&project, &script, &steps);
    assert_eq!(heard.len(), 6, "{ran:#?}");
    assert_has(&heard[0], &["kaizafs governs", "Scope: src/lib.rs", "localhost:8099"]);
    assert!(!heard[1..].concat().contains("Active plan"), "{heard:#?}");
    assert!(!heard[1].contains("kaizafs:") && !heard[5].contains("kaizafs:"), "{heard:#?}");
    assert_has(&heard[2], &["STUB_DETECTED", "todo!()"]);
    assert_has(&heard[3], &["EACCES", "STUB_DETECTED", "unimplemented!()"]);
    assert_has(&heard[4], &["refused a.test (HOST_NOT_ALLOWED)"]);
    assert!(!heard[4].contains("not saved"), "{}", heard[4]);
    assert_eq!(project.read("src/lib.rs"), TWO);
    ran.says("it lacked: --allow-host a.test\n");
}

#[test]
fn opencode_has_its_login_and_goes_on_with_its_last_conversation() {
    let settings = json!({"model": "mine/m", "provider": {"mine": {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": "http://127.0.0.1:8099/v1"},
        "models": {"m": {}},
    }}});
    let project = project(&format!(
        r#"mkdir -p ~/.config/opencode ~/.local/share/opencode
        echo '{settings}' > ~/.config/opencode/opencode.json
        echo '{{"mine": {{"type": "api", "key": "none"}}}}' > ~/.local/share/opencode/auth.json"#
    ));
    let edit = |old: &str, new: &str| {
        call("edit", json!({"filePath": "src/lib.rs", "oldString": old, "newString": new}))
    };
    let steps = [
        call("read", json!({"filePath": "src/lib.rs"})),
        edit("    1", "    2"),
        edit("    2", "    todo!()"),
        call("kaizafs_why_refused", json!({})),
    ];
    let script = format!(
        "{RUN} opencode run 'Count to two'
        kaizafs run -- bash -c 'opencode auth list; opencode session list --format json'"
    );
    let (heard, ran) = converse(&project, &script, &steps);
    assert_has(&heard[0], &[".kaiza/GUIDE.md"]);
    assert_has(&heard[4], &["STUB_DETECTED", "todo!()"]);
    assert_eq!(project.read("src/lib.rs"), TWO);
    ran.says("1 credentials").says("\"id\": \"ses_");
    assert!(!ran.stderr.contains("it lacked"), "{ran:#?}");
    assert_eq!(
        project.sh("git status --porcelain; ls ~/.local/share/opencode").ok(),
        "M src/lib.rs\nauth.json"
    );
}

#[test]
fn aider_edits_and_commits_with_no_refusal_of_its_own_files() {
    let project = project(
        r#"printf 'model: openai/gpt-4o\nedit-format: whole\nopenai-api-key: none\n' > ~/.aider.conf.yml
        echo 'openai-api-base: http://127.0.0.1:8099/v1' >> ~/.aider.conf.yml"#,
    );
    crate::link_in(&project, "target/agents/aider");
    let reply = |body: &str| json!({"text": format!("src/lib.rs\n```\n{body}```\n")});
    let steps = [reply(TWO), json!({"text": "Count to two"})];
    let script = format!(
        "PYTHONPATH=$DIR/bin/aider {RUN} python3 -m aider --yes-always --no-auto-lint -m Count src/lib.rs"
    );
    let (_, ran) = converse(&project, &script, &steps);
    ran.says("changed 1 file");
    assert_eq!(project.read("src/lib.rs"), TWO);
    assert_eq!(project.sh("git show --name-only --format=").ok(), "src/lib.rs");
    assert!(!ran.stderr.contains("kaizafs: refused"), "{ran:#?}");
    project.sh("kaizafs verify").ok();
}
