//! `kaizafs ui`: its pages in Chromium, its guards, and the counts that it shares with `status`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use kaizafs::ledger::{Entry, Filter, Home, Outcome, Tool};
use kaizafs::ops::Invocation;
use kaizafs::types::{PlanId, RelPath};
use serde_json::json;

use crate::support::Project;

/// A running dashboard, and the token that its link was traded for.
struct Ui {
    process: Child,
    origin: String,
    code: String,
    token: String,
}

impl Ui {
    fn start(project: &Project) -> Self {
        let mut command = project.command("exec kaizafs ui");
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let link = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (origin, code) = link.split_once("/#code=").unwrap();
        let (origin, code) = (origin.to_owned(), code.to_owned());
        let mut ui = Self { process, origin, token: code.clone(), code };
        ui.token = project.sh(&ui.post("/enter")).ok();
        ui
    }

    /// A command that asks as the page does.
    fn get(&self, path: &str) -> String {
        format!("{CURL} -H 'Authorization: Bearer {}' '{}{path}'", self.token, self.origin)
    }

    fn post(&self, path: &str) -> String {
        format!("{} -X POST -H 'Origin: {}'", self.get(path), self.origin)
    }
}

impl Drop for Ui {
    fn drop(&mut self) {
        // `timeout` passes it on.
        let pid = rustix::process::Pid::from_child(&self.process);
        rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
        self.process.wait().unwrap();
    }
}

const CURL: &str = "curl -sS --noproxy '*'";
const STATUS: &str = "-o /dev/null -w '%{http_code} '";
const PROPOSE: &str = "kaizafs plan new --purpose Wider --scope tests/";
const PROPOSAL: &str = "/view/waiting/proposal?path=docs/planning/wider.md";

/// Runs a script of `tests/dashboard/`, which drives Chromium.
fn browse(script: &str) {
    let (project, plan) = Project::mounted("src/, locked/");
    project.set_policy("review: [locked/]");
    let (source, pictures) = (env!("CARGO_MANIFEST_DIR"), std::env::var("SCREENSHOTS"));
    let settings =
        format!("TOOLS='{source}/target/dashboard' SCREENSHOTS='{}'", pictures.unwrap_or_default());
    project.sh(&format!("{settings} PLAN={plan} node '{source}/tests/dashboard/{script}'")).ok();
}

#[test]
fn a_person_approves_reviews_and_undoes_in_a_browser() {
    browse("browser.mjs");
}

#[test]
fn a_tab_stays_in_and_others_stay_out_in_a_browser() {
    browse("tabs.mjs");
}

#[test]
fn a_person_looks_through_sessions_in_a_browser() {
    browse("sessions.mjs");
}

#[test]
fn a_person_merges_and_discards_worktrees_in_a_browser() {
    browse("worktrees.mjs");
}

#[test]
fn a_worktree_is_merged_or_discarded_only_as_it_was_shown() {
    let project = Project::new();
    let work = |name: &str, text: &str| {
        let run = format!("kaizafs run --worktree {name} --scope src/ --purpose '<b>Job'");
        project.sh(&format!("{run} -- sh -c 'echo {text} >> src/a.txt'")).ok();
    };
    work("a", "first");
    work("b", "other");
    let ui = Ui::start(&project);
    project.sh(&ui.get("/view/worktrees")).says("with b").says("&lt;b&gt;Job");
    let button = |name: &str, action: &str| {
        let page = ui.get(&format!("/view/worktrees/{name}"));
        let act = project.sh(&format!("{page} | grep -o 'worktree/{action}/[^\"]*'")).ok();
        ui.post(&format!("/act/{act}"))
    };
    let outdated = button("a", "merge");
    work("a", "second");
    project.sh(&outdated).says("has changed since it was shown");
    project.sh(&button("a", "merge")).says("Merged a");
    project.sh(&button("b", "discard")).says("Discarded b");
    assert_eq!(project.read("src/a.txt"), "one\ntwo\nfirst\nsecond\n");
}

#[test]
fn it_answers_only_its_own_page_with_a_token() {
    let project = Project::new();
    project.sh(PROPOSE).ok();
    let ui = Ui::start(&project);
    let status = |curl: String| project.sh(&format!("{curl} {STATUS}")).ok();
    let port = ui.origin.strip_prefix("http://127.0.0.1:").unwrap();
    let listening = format!(" 0100007F:{:04X} 00000000:0000 0A ", port.parse::<u16>().unwrap());
    assert!(std::fs::read_to_string("/proc/net/tcp").unwrap().contains(&listening));

    let page = project.sh(&format!("{} -i", ui.get(PROPOSAL)));
    page.says("data-act=\"approve/0\"").says("default-src 'none'; script-src 'self'");
    assert!(!page.stdout.contains("Set-Cookie") && !page.stdout.contains("unsafe-"));
    let (approve, bare) = (ui.post("/act/approve/0"), ui.get("/act/approve/0"));
    assert_eq!(status(approve.replace(&ui.token, "")), "401");
    assert_eq!(status(approve.replace(&ui.token, &ui.code)), "401");
    assert_eq!(status(format!("{approve} -H 'Host: localhost:{port}'")), "403");
    assert_eq!(status(format!("{bare} -X POST -H 'Origin: http://127.0.0.1:1'")), "403");
    assert_eq!(status(format!("{bare} -X POST")), "403");
    assert_eq!(status(bare), "404");
    for bad in ["feed?path=../x", "feed?before=x", "feed/0", "plans/xyz", "plans?from=-1", "x"] {
        assert_eq!(status(ui.get(&format!("/view/{bad}"))), "400", "{bad}");
    }
    project.sh(&ui.get("/view/waiting/proposal?path=src/a.txt")).says("there is no proposal");
    project.sh("kaizafs status").says("docs/planning/wider.md");
    assert_eq!([status(approve.clone()), status(approve)], ["200", "400"]);

    project.sh(&format!("kaizafs ui --port {port}")).exits(2).says("cannot listen");
    project.sh("kaizafs ui > nohup.out").exits(2).says("into a file");
    assert_eq!(project.read("nohup.out"), "");
}

#[test]
fn a_command_under_run_reaches_the_port_and_can_do_nothing_with_it() {
    let project = Project::unprivileged();
    let plan = project.approve("src/");
    project.sh(PROPOSE).ok();
    let ui = Ui::start(&project);
    project.sh(&ui.get(PROPOSAL)).says("approve/0");
    let origin = &ui.origin;
    let run = |script: &str| {
        project.sh(&format!(
            "kaizafs run --plan {plan} --allow-host {origin} -- bash <<'END'\n{script}\nEND"
        ))
    };
    let requests = [ui.get("/"), ui.get("/nav"), ui.get(PROPOSAL)];
    let requests = requests.into_iter().chain([ui.post("/enter"), ui.post("/act/approve/0")]);
    let script: String = requests.map(|curl| format!("{curl} {STATUS}\n")).collect();
    for known in ["", &ui.code] {
        assert_eq!(run(&script.replace(&ui.token, known)).ok(), "200 401 401 401 401");
    }
    run("kaizafs ui").refused("ROLE_VIOLATION");

    // Neither is in any file or any process's arguments, so a sandbox has nothing to find.
    let search = format!("grep -rlF -e {} -e {} \"$DIR\"", ui.code, ui.token);
    assert_eq!(project.sh(&search).stdout, "");
    let seen = run("cat /proc/[0-9]*/cmdline | tr '\\0' ' '").ok();
    assert!(seen.contains("bash") && !seen.contains("kaizafs ui"), "{seen}");
    project.sh("kaizafs status").says("docs/planning/wider.md");
}

#[test]
fn a_passphrase_is_typed_in_the_terminal() {
    let project = Project::new();
    project.sh(&format!("{PROPOSE}; ssh-keygen -q -a 1 -t ed25519 -N sesame -f ../key && kaizafs key add ../key.pub")).ok();
    let script = format!(
        r#"import concurrent.futures, http.client, os, pty, re
pid, terminal = pty.fork()
if pid == 0:
    os.execvp("kaizafs", ["kaizafs", "ui", "--key", "../key"])
def expect(pattern):
    seen = ""
    while not (found := re.search(pattern, seen)):
        seen += os.read(terminal, 1024).decode()
    return found
def ask(method, path):
    server = http.client.HTTPConnection(host)
    server.request(method, path, headers={{"Authorization": "Bearer " + token, "Origin": "http://" + host}})
    return server.getresponse().read().decode()
link = r"//(.*)/#code=(\w+)\r"
host, token = expect(link).groups()
token = ask("POST", "/enter")
assert "in the terminal" in ask("GET", "{PROPOSAL}")
for phrase in b"wrong\n", b"sesame\n":
    answer = concurrent.futures.ThreadPoolExecutor().submit(ask, "POST", "/act/approve/0")
    expect("Enter passphrase")
    assert "Feed" in ask("GET", "/view/feed")
    os.write(terminal, phrase)
    print(answer.result())
os.write(terminal, b"\n")
expect(link)"#
    );
    let answers = project.sh(&format!("python3 - <<'END'\n{script}\nEND")).ok();
    let (wrong, right) = answers.split_once('\n').unwrap();
    assert!(wrong.contains("did not sign") && right.contains("Approved as plan"), "{answers}");
}

#[test]
fn status_counts_by_time_rule_and_path_and_the_same_after_a_rebuild() {
    let (project, _) = Project::mounted("src/");
    for script in ["echo 1 >> src/a.txt", "echo 2 >> src/a.txt", "rm src/old.rs"] {
        project.inside(script).ok();
        project.settle();
    }
    project.inside("for i in 1 2 3; do echo x >> tests/a.py; done").refused("OUT_OF_SCOPE");
    project.inside("echo '// TODO: later' >> src/lib.rs").refused("STUB_DETECTED");
    project.unmount();
    for before in ["", "rm \"$KAIZA_HOME\"/workspaces/*/ledger.index*; TZ=Asia/Kathmandu"] {
        let status = project.sh(&format!("{before} kaizafs status --json")).json();
        let counts = &status["counts"];
        assert_eq!(
            json!([counts["changes"], counts["refusals"], status["waiting"]]),
            json!([3, 4, 2])
        );
        for (name, length) in [("hours", 24), ("days", 30)] {
            let periods = counts[name].as_array().unwrap();
            let latest = || periods.iter().rev().take(2);
            let sum = |of: &str| latest().map(|period| period[of].as_u64().unwrap()).sum::<u64>();
            assert_eq!((periods.len(), sum("changes"), sum("refusals")), (length, 3, 4));
        }
        let rules = json!([
            {"code": "OUT_OF_SCOPE", "rule": null, "refusals": 3},
            {"code": "STUB_DETECTED", "rule": "stub.marker", "refusals": 1},
        ]);
        assert_eq!(counts["rules"], rules);
        assert_eq!(
            counts["most_changed"][0],
            json!({"path": "src/a.txt", "changes": 2, "refusals": 0})
        );
        assert_eq!(
            counts["most_refused"][0],
            json!({"path": "tests/a.py", "changes": 0, "refusals": 3})
        );
    }
}

#[test]
fn a_long_ledger_gives_the_right_entries_by_every_route_and_asks_before_reading_them_all() {
    let project = Project::new();
    let [long, short] =
        ["old/", "new/"].map(|scope| project.approve(scope).parse().map(PlanId).unwrap());
    let invocation =
        Invocation::new(&project.root, Home::at(project.dir.join("kaiza")), None).unwrap();
    let workspace = invocation.workspace().unwrap();
    let entry = |n: u32| {
        let path = RelPath::new(format!("{}/{}", if n < 21_000 { "old" } else { "new" }, n % 7));
        let result = if n % 1000 == 999 { Outcome::Refused } else { Outcome::Ok };
        let plan_hash = Some(if n.is_multiple_of(900) { short } else { long });
        Entry { result, plan_hash, ..Entry::at(Tool::Write, &path.unwrap()) }
    };
    let mut all: Vec<_> = (0..27_000).map(entry).collect();
    workspace.ledger.lock().unwrap().append(&mut all).unwrap();

    for (dir, plan) in [("old", None), ("old", Some(short)), ("old/3", None), ("new", Some(long))] {
        for (result, before_seq) in
            [(Outcome::Ok, None), (Outcome::Refused, None), (Outcome::Ok, Some(9_000))]
        {
            let matching = all.iter().rev().filter(|entry| {
                entry.path.as_ref().unwrap().is_within(dir)
                    && entry.result == result
                    && plan.is_none_or(|plan| entry.plan_hash == Some(plan))
                    && before_seq.is_none_or(|before| entry.seq < before)
            });
            let (path, plans, result) =
                (RelPath::new(dir).ok(), Vec::from_iter(plan), Some(result));
            let filter =
                Filter { path, plans, result, before_seq, last: Some(10), ..Filter::default() };
            let found = workspace.query.entries(&filter).unwrap();
            assert!(found.iter().rev().eq(matching.take(10)), "{filter:?}");
        }
    }

    for (glob, plans) in [("*/old/3", vec![]), ("*ld/?", vec![short]), ("*none*", vec![])] {
        let matching = all.iter().rev().filter(|entry| {
            let path = entry.path.as_ref().unwrap();
            glob == "*/old/3" && path.is_within("old/3")
                || path.is_within("old") && plans.contains(&entry.plan_hash.unwrap())
        });
        let path_glob = Some(glob.into());
        let filter =
            Filter { path_glob, plans: plans.clone(), last: Some(10), ..Filter::default() };
        assert!(
            workspace.query.entries(&filter).unwrap().iter().rev().eq(matching.take(10)),
            "{glob}"
        );
    }

    let ui = Ui::start(&project);
    let page = |path: &str| project.sh(&ui.get(&format!("/view/{path}")));
    page("counts").says("26,973 changes and 27 refusals");
    page("feed").says(&format!("#/feed?before={}", all[26_900].seq));
    page(&format!("plans/{long}/undo")).says("26,943 changes").says("undo?long=true");
    page(&format!("plans/{long}/undo?long=true")).says("Nothing is left to undo");
    page(&format!("plans/{short}/diff")).says("net effect of 30 changes");
}
