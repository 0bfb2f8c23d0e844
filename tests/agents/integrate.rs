//! `kaizafs integrate`.

use std::fs;

use serde_json::Value;

use crate::assert_has;
use crate::support::Project;

const AGENTS: [&str; 4] = ["claude", "codex", "gemini", "cursor"];

fn for_each_agent(project: &Project, flags: &str) -> String {
    AGENTS.map(|agent| project.sh(&format!("kaizafs integrate {agent} {flags}")).ok()).concat()
}

fn put(project: &Project, path: &str, text: &str) {
    let file = project.root.join(path);
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, text).unwrap();
}

#[test]
fn it_is_recorded_repeatable_and_removable() {
    let project = Project::new();
    for_each_agent(&project, "");
    let json = |path| serde_json::from_str::<Value>(&project.read(path)).unwrap();
    let command = |path, event: &str| json(path)["hooks"][event][0]["hooks"][0]["command"].clone();
    assert_eq!(command(".claude/settings.json", "PostToolUseFailure"), "kaizafs hook claude");
    assert_eq!(command(".codex/hooks.json", "PreToolUse"), "kaizafs hook codex");
    assert_eq!(command(".gemini/settings.json", "BeforeTool"), "kaizafs hook gemini");
    assert_eq!(
        json(".cursor/hooks.json")["hooks"]["preToolUse"][0]["command"],
        "kaizafs hook cursor"
    );
    for path in [".mcp.json", ".gemini/settings.json", ".cursor/mcp.json"] {
        assert_eq!(json(path)["mcpServers"]["kaizafs"]["args"][0], "mcp");
    }
    assert_has(&project.read(".codex/config.toml"), &["[mcp_servers.kaizafs]"]);
    assert!(project.landed().contains(&"write .mcp.json".into()));
    assert_eq!(project.sh("kaizafs status --json").json()["plans"].as_array().unwrap().len(), 1);

    assert_eq!(for_each_agent(&project, ""), "Nothing needed changing.".repeat(4));
    for_each_agent(&project, "--remove");
    assert_eq!(project.sh("ls -Ad .claude .codex .gemini .cursor .mcp.json").stdout, "");
    assert_eq!(for_each_agent(&project, "--remove"), "Nothing needed changing.".repeat(4));
    project.sh("kaizafs verify").ok();
}

#[test]
fn the_persons_settings_keep_their_bytes() {
    let theirs = [
        (
            ".claude/settings.json",
            "\u{feff}{\r\n\t\"z\": 1.50,\r\n\t\"hooks\": {\r\n\t\t\"PreToolUse\": [\r\n\t\t\t{\"hooks\": [{\"type\": \"command\", \"command\": \"lint\"}]}\r\n\t\t]\r\n\t}\r\n}\r\n",
        ),
        (
            ".mcp.json",
            "{\n    \"mcpServers\": {\n        \"db\": {\"command\": \"db\"}\n    }\n}\n",
        ),
        (".gemini/settings.json", "{\n  // Mine.\n  \"ui\": {\"theme\": \"é\"}\n}\n"),
        (
            ".codex/config.toml",
            "# Mine.\r\nmodel = 'x'\r\n\r\n[mcp_servers.db]\r\ncommand = 'db'\r\n",
        ),
    ];
    let project = Project::bare();
    theirs.iter().for_each(|(path, text)| put(&project, path, text));
    project.sh("kaizafs init").ok();
    for_each_agent(&project, "");
    for (path, text) in theirs {
        let merged = project.read(path);
        assert_has(&merged, &text.lines().map(str::trim).collect::<Vec<_>>());
        assert_has(&merged, &["kaizafs"]);
    }
    for_each_agent(&project, "--remove");
    for (path, text) in theirs {
        assert_eq!(project.read(path), text);
    }
}

#[test]
fn a_hook_that_the_person_has_adjusted_is_still_recognised() {
    let project = Project::bare();
    let shared = r#"{"hooks": {"SessionStart": [{"hooks": [{"command": "greet"}, {"command": "kaizafs hook claude", "timeout": 5}]}]}}"#;
    put(&project, ".claude/settings.json", shared);
    project.sh("kaizafs init && kaizafs integrate claude").ok();
    let hooks = || project.sh("jq -c .hooks.SessionStart .claude/settings.json").ok();
    assert_eq!(hooks().matches("kaizafs").count(), 1);
    project.sh("kaizafs integrate claude --remove").ok();
    assert_eq!(hooks(), r#"[{"hooks":[{"command":"greet"}]}]"#);
}

#[test]
fn settings_that_cannot_be_read_stop_it_before_any_change() {
    let project = Project::bare();
    put(&project, ".mcp.json", "{\n\"a\": 1\n\"b\": 2}");
    put(&project, ".gemini/settings.json", r#"{"hooks": []}"#);
    put(&project, ".codex/config.toml", "a = 1\nb = ");
    project.sh("ln -s src .cursor && kaizafs init").ok();
    let tree = project.tree();
    project.sh("kaizafs integrate claude").exits(2).says(".mcp.json:2: it is not JSON");
    project.sh("kaizafs integrate gemini").exits(2).says("`hooks` is not an object");
    project.sh("kaizafs integrate codex").exits(2).says("config.toml:2: it is not TOML");
    project.sh("kaizafs integrate cursor").exits(2).says("symbolic link");
    project.sh("kaizafs run -- kaizafs integrate claude").refused("ROLE_VIOLATION");
    assert_eq!(project.tree(), tree);
}
