//! `kaizafs mcp`, driven by the official TypeScript client.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::support::{Project, plan_text};
use crate::{assert_has, install_tools};

const CLIENT: &str = "node $DIR/bin/client.mjs";

struct Client(Child);

impl Client {
    fn start(project: &Project, script: &str) -> Self {
        if !project.dir.join("bin/client.mjs").exists() {
            install_tools(project);
        }
        Self(project.command(script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    fn send(&mut self, request: Value) -> Value {
        writeln!(self.0.stdin.as_mut().unwrap(), "{request}").unwrap();
        let mut line = String::new();
        BufReader::new(self.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }

    fn tools(&mut self) -> Vec<String> {
        let tools = self.send(json!([]))["tools"].as_array().unwrap().clone();
        assert!(tools.iter().all(|tool| tool["description"].as_str().unwrap().ends_with('.')));
        tools.iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
    }

    #[track_caller]
    fn ok(&mut self, tool: &str, arguments: Value) -> Value {
        let result = self.send(json!([tool, arguments]));
        assert_eq!(result["isError"], false, "{result}");
        result["structuredContent"].clone()
    }

    #[track_caller]
    fn fails(&mut self, tool: &str, arguments: Value, cause: &str) {
        let result = self.send(json!([tool, arguments]));
        assert_eq!(result["isError"], true, "{result}");
        assert_has(result["content"][0]["text"].as_str().unwrap(), &[cause]);
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        assert!(self.0.wait().unwrap().success() || std::thread::panicking());
    }
}

/// From no plan to a verified change. `plan` is named in writes where the session has none of its own.
fn whole_task(project: &Project, client: &mut Client, names_plan: bool) {
    let file = |path: &str, content: &str| json!({"path": path, "content": content});
    client.fails("write_file", file("src/a.txt", "new\n"), "PLAN_CITATION_MISSING");
    let proposal = json!({"purpose": "Count", "scope": ["src/"], "content": "Add a constant."});
    let path = client.ok("propose_plan", proposal)["path"].as_str().unwrap().to_owned();
    assert_eq!(client.ok("lint_plan", json!({"path": path}))["ok"], true);
    client.fails("lint_plan", json!({"content": plan_text("../up", "")}), "../up");
    let wait = json!({"path": path, "timeout_seconds": 0});
    assert_eq!(client.ok("wait_for_approval", wait)["status"], "waiting");

    let unwanted = json!({"purpose": "Fetch", "network": ["example.com"]});
    let unwanted = client.ok("propose_plan", unwanted)["path"].as_str().unwrap().to_owned();
    project.sh(&format!("kaizafs review --reject {unwanted} -m 'Use the copy.'")).ok();
    let answer = client.ok("wait_for_approval", json!({"path": unwanted}));
    assert_eq!([&answer["status"], &answer["reason"]], ["rejected", "Use the copy."]);

    let (approved, id) = std::thread::scope(|scope| {
        let waiting = scope.spawn(|| client.ok("wait_for_approval", json!({"path": path})));
        let id = project.sh(&format!("kaizafs plan approve --yes {path}")).ok();
        (waiting.join().unwrap(), id)
    });
    assert_eq!(approved["plan"]["id"], id);
    assert_eq!(client.ok("list_plans", json!({}))["plans"][1]["scope"], json!(["src/"]));
    let read = client.ok("read_plan", json!({"plan": id[..8]}));
    assert_has(read["content"].as_str().unwrap(), &["Add a constant."]);

    let under = |path: &str, content: &str| json!({"path": path, "content": content, "plan": names_plan.then_some(&id)});
    let tree = project.tree();
    client.fails("write_file", under("src/new/b.rs", "// TODO\n"), "b.rs:1 (STUB_DETECTED");
    client.fails("write_file", under("src/lib.rs", "fn f() { todo!() }"), "STUB_DETECTED");
    client.fails("write_file", under("locked/a.txt", "x"), "OUT_OF_SCOPE");
    client.fails("write_file", under(&format!("docs/plans/{id}.md"), "x"), "IMMUTABLE");
    client.fails("write_file", under("../escape", "x"), "outside the workspace");
    client.fails("write_file", under("src", "x"), "not a regular file");
    client.fails("write_file", under("src/big", &"x".repeat(4 << 20)), "limit of 3 MiB");
    client.fails("write_file", json!({"path": "src/a.txt"}), "missing field `content`");
    assert_eq!(project.tree(), tree);
    assert_eq!(
        client.ok("why_refused", json!({"path": "locked"}))["refusal"]["code"],
        "OUT_OF_SCOPE"
    );

    for (path, content) in
        [("src/new/b.rs", "const B: u8 = 2;\n"), ("src/a.txt", ""), ("src/a.txt", "é\r\n")]
    {
        assert_eq!(client.ok("write_file", under(path, content))["plan"], id);
        assert_eq!(project.read(path), content);
    }
    assert_eq!(project.sh("kaizafs cite --list --json").json(), json!([]));

    client.ok("cite_plan", json!({"plan": id}));
    let refusals = project.refusals();
    assert_eq!(client.ok("check_write", json!({"path": "src/c.rs"}))["plan"], id);
    let verdict = client.ok("check_write", file("src/c.rs", "// TODO\n"));
    assert_eq!(verdict["refusal"]["code"], "STUB_DETECTED");
    assert_eq!(project.refusals(), refusals);

    let wider = client.ok("propose_plan", json!({"extends": id, "scope": ["locked/a.txt"]}));
    project.sh(&format!("kaizafs plan approve --yes {}", wider["path"])).ok();
    client.ok("write_file", file("locked/a.txt", "open\n"));

    let log = client.ok("read_audit_log", json!({"path": "locked", "result": "ok"}));
    assert_eq!(log["entries"].as_array().unwrap().last().unwrap()["tool"], "write");
    assert_eq!(client.ok("verify_workspace_integrity", json!({}))["ok"], true);
}

#[test]
fn a_task_in_a_sandbox() {
    let project = Project::new();
    let mut client = Client::start(&project, &format!("kaizafs run -- {CLIENT}"));
    assert_eq!(client.tools().len(), 14);
    whole_task(&project, &mut client, false);
    let other = project.approve("tests/");
    let write = json!({"path": "tests/a.py", "content": "", "plan": other});
    client.fails("write_file", write, "belongs to another session");
}

#[test]
fn a_task_in_a_mount() {
    let project = Project::new();
    project.mount("");
    project.inside("cat src/a.txt; ! ls src/new").ok();
    whole_task(&project, &mut Client::start(&project, &format!("cd $M/tests; {CLIENT}")), true);
    assert_eq!(project.inside("cat src/a.txt src/new/b.rs").ok(), "é\r\nconst B: u8 = 2;");
}

#[test]
fn a_task_with_no_mount() {
    let project = Project::new();
    whole_task(&project, &mut Client::start(&project, CLIENT), true);
    project.sh("kaizafs verify").ok();
}

#[test]
fn a_task_with_phases() {
    let check = "until test -e src/go; do sleep 0.02; done";
    for start in ["kaizafs run --plan $id -- CLIENT", "CLIENT --plan $id"] {
        let project = Project::new();
        let phases = "PHASES: [{name: a, scope: [tests/], checks: [test -e tests/d.py]}, {name: b, scope: [src/]}]";
        let id = project.approve_with("src/, tests/", &format!("{phases}\nCHECKS: ['{check}']"));
        let mut client =
            Client::start(&project, &format!("id={id}; {}", start.replace("CLIENT", CLIENT)));
        let done = json!({"phase_done": true, "phase": "a"});
        assert_eq!(client.ok("checkpoint", done.clone())["error"]["code"], "CHECK_FAILED");
        client.ok("write_file", json!({"path": "tests/d.py", "content": "assert 4\n"}));
        assert_eq!(client.ok("checkpoint", json!({}))["steps"][0]["path"], "tests/d.py");
        assert_eq!(client.ok("checkpoint", done.clone())["status"], "done");
        client.fails("checkpoint", done, "the open phase is `b`");
        assert_eq!(client.ok("task_status", json!({}))["phase"], "b");

        // A call that stops waiting leaves the checks running, and the next takes them up.
        assert_eq!(client.ok("close_plan", json!({"timeout_seconds": 0}))["status"], "running");
        project.sh("touch src/go").ok();
        assert_eq!(client.ok("close_plan", json!({}))["task"]["status"], "closed");
        assert_eq!(
            project.sh(&format!("kaizafs checkpoint --list {id} | grep -c close")).ok(),
            "1"
        );
    }
}

#[test]
fn a_failure_that_nobody_collected_is_not_given_for_changed_files() {
    let project = Project::new();
    let id = project.approve_with("tests/", "CHECKS: [test -e tests/d.py]");
    let mut client = Client::start(&project, &format!("{CLIENT} --plan {id}"));
    let closes = || project.sh(&format!("kaizafs checkpoint --list {id} | grep -c close")).stdout;
    let mut abandon = |count: &str| {
        assert_eq!(client.ok("close_plan", json!({"timeout_seconds": 0}))["status"], "running");
        assert!(crate::support::eventually(|| closes().trim() == count));
        if count == "2" {
            client.ok("write_file", json!({"path": "tests/d.py", "content": "assert 4\n"}));
        }
        client.ok("close_plan", json!({}))
    };
    assert_eq!(abandon("1")["error"]["code"], "CHECK_FAILED");
    assert_eq!(abandon("2")["status"], "done");
    assert_eq!(closes().trim(), "3");
}

#[test]
fn a_change_for_review_waits() {
    let project = Project::new();
    project.set_policy("review: [src/a.txt]");
    let mut client =
        Client::start(&project, &format!("{CLIENT} --plan {}", project.approve("src/")));
    let write = json!({"path": "src/a.txt", "content": "new\n"});
    assert_eq!(client.ok("check_write", write.clone())["needs_review"], true);
    client.fails("write_file", write, "REVIEW_REQUIRED");
    assert_eq!(project.refusals(), ["REVIEW_REQUIRED src/a.txt"]);
    assert_eq!(project.read("src/a.txt"), "one\ntwo\n");
}

#[test]
fn the_role_decides_which_tools_there_are() {
    let project = Project::new();
    let for_all = [
        "list_plans",
        "read_plan",
        "lint_plan",
        "task_status",
        "why_refused",
        "read_audit_log",
        "verify_workspace_integrity",
    ];
    for (role, own) in [
        ("auditor", ""),
        ("planner", "propose_plan wait_for_approval"),
        ("executor", "wait_for_approval cite_plan check_write write_file checkpoint close_plan"),
    ] {
        let mut client = Client::start(&project, &format!("kaizafs run --role {role} -- {CLIENT}"));
        let (shared, rest): (Vec<_>, Vec<_>) =
            client.tools().into_iter().partition(|tool| for_all.contains(&tool.as_str()));
        assert_eq!((shared.len(), rest.join(" ").as_str()), (for_all.len(), own));
        let absent = if role == "executor" { "propose_plan" } else { "write_file" };
        assert_has(&client.send(json!([absent, {}]))["protocolError"].to_string(), &[role]);
    }
    project.sh("kaizafs run --role auditor -- kaizafs mcp --role agent").exits(2).says("auditor");
}

#[test]
fn bootstrap_needs_the_secrets_signature_and_works_once() {
    let project = Project::bare();
    let mut client =
        Client::start(&project, &format!("KAIZA_BOOTSTRAP_SECRET=open-sesame {CLIENT}"));
    assert_eq!(client.tools().len(), 15);
    let mut bootstrap = |nonce: &str, secret: &str| {
        let now = jiff::Timestamp::now().as_millisecond();
        let text = format!(
            r#"{{"repoIdentifier":"demo","timestamp":{now},"nonce":"{nonce}","action":"BOOTSTRAP_CREATE_FOUNDATION_PLAN"}}"#
        );
        let sign = "import hmac, sys; print(hmac.new(*map(str.encode, sys.argv[1:]), \"sha256\").hexdigest())";
        let signature = project.sh(&format!("python3 -c '{sign}' {secret} '{text}'")).ok();
        let payload: Value = serde_json::from_str(&text).unwrap();
        let arguments = json!({"planContent": plan_text("src/", ""), "payload": payload, "signature": signature});
        client.send(json!(["bootstrap_create_foundation_plan", arguments]))["structuredContent"]
            .clone()
    };
    assert_eq!(bootstrap("a", "wrong")["error"]["code"], "INVALID_BOOTSTRAP_SIGNATURE");
    let plan = bootstrap("b", "open-sesame")["plan"].clone();
    assert_eq!(bootstrap("c", "open-sesame")["error"]["code"], "BOOTSTRAP_DISABLED");
    client.ok("write_file", json!({"path": "src/a.txt", "content": "new\n", "plan": plan}));
    assert_eq!(project.read("src/a.txt"), "new\n");
}
