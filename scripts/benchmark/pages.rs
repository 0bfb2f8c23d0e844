//! The dashboard's pages, in a workspace with a long history.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use kaizafs::ledger::{Entry, Filter, Home, Outcome, Tool};
use kaizafs::ops::{Invocation, review};
use kaizafs::types::RelPath;

use crate::trees::{Bench, User};
use crate::{commands, table};

/// `$LONG` is the plan that has the million changes, and `$SHORT` one that has 200.
const PAGES: [(&str, &str); 21] = [
    ("the bar above each", "/nav"),
    ("overview", "/view/"),
    ("waiting", "/view/waiting"),
    ("a waiting change", "/view/waiting/$SEQ"),
    ("a proposal", "/view/waiting/proposal?path=docs/planning/wider.md"),
    ("feed", "/view/feed"),
    ("feed, half-way back, of a directory", "/view/feed?path=work&before=500000"),
    ("feed, refusals under a plan", "/view/feed?result=refused&plan=$LONG&before=900000"),
    ("feed, refusals in a directory", "/view/feed?result=refused&path=work&before=900000"),
    ("feed, changes in a directory", "/view/feed?result=ok&path=work/old"),
    ("feed, of a busy directory under a short plan", "/view/feed?path=work&plan=$SHORT"),
    ("feed, of a pattern that nothing matches", "/view/feed?find=*.none"),
    ("an entry", "/view/feed/500000"),
    ("plans", "/view/plans"),
    ("the plan with the million", "/view/plans/$LONG"),
    ("its diff of one file", "/view/plans/$LONG/diff?path=work/old/7.c"),
    ("diff of a plan with 200 changes", "/view/plans/$SHORT/diff"),
    ("its undo", "/view/plans/$SHORT/undo"),
    ("sessions", "/view/sessions"),
    ("counts", "/view/counts"),
    ("ledger", "/view/ledger"),
];

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// The answer's body.
fn ask(host: &str, token: &str, method: &str, path: &str) -> String {
    let mut server = TcpStream::connect(host).unwrap();
    let mut answer = String::new();
    let headers = format!("Host: {host}\r\nOrigin: http://{host}\r\nAuthorization: Bearer {token}");
    server.write_all(format!("{method} {path} HTTP/1.0\r\n{headers}\r\n\r\n").as_bytes()).unwrap();
    server.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.0 200"), "{path}: {answer}");
    answer.split_once("\r\n\r\n").unwrap().1.to_owned()
}

pub fn time(bench: &Bench, wanted: &dyn Fn(&str) -> bool) {
    let pages: Vec<_> = PAGES.iter().filter(|(name, _)| wanted(&format!("page {name}"))).collect();
    if pages.is_empty() {
        return;
    }
    let approve = |scope: &str| {
        let propose = format!("kaizafs plan new --purpose Pages --scope {scope}");
        bench.sh(&format!("mkdir -p large/work; cd large; kaizafs plan approve --yes $({propose})"))
    };
    let fresh = approve("work/");
    let short = approve("work/short/");
    let here = Invocation::new(&bench.path("large"), Home::at(bench.path("home")), None).unwrap();
    let workspace = here.workspace().unwrap();
    if workspace.ledger.lock().unwrap().head().seq < 1_000_000 {
        commands::age(bench, &fresh);
    }
    let newest =
        |filter| workspace.query.entries(&Filter { last: Some(1), ..filter }).unwrap().remove(0);
    let old = Some(RelPath::ROOT.join("work/old"));
    let long = newest(Filter { path: old, ..Filter::default() }).plan_hash.unwrap().to_string();

    // 5,000 refusals like a real one, at 500 paths, and then an ordinary piece of work.
    let run = |plan: &str, script: &str| {
        bench.sh(&format!("kaizafs -C large run --plan {plan} -- bash -c '{script}; true'"))
    };
    run(&long, "echo // TODO: later > work/stub.c");
    let result = Some(Outcome::Refused);
    let tool = Some(Tool::Write);
    let model = newest(Filter { result, tool, ..Filter::default() });
    let refusal = |n: u32| {
        let path = Some(RelPath::ROOT.join(format!("work/old/{}.c", n % 500)));
        Entry { path, ..model.clone() }
    };
    workspace
        .ledger
        .lock()
        .unwrap()
        .append(&mut (0..5_000).map(refusal).collect::<Vec<_>>())
        .unwrap();
    workspace.signing.seal().unwrap();
    run(&short, "mkdir work/short; for n in {1..199}; do seq $n > work/short/$((n % 50)).c; done");
    bench.sh("kaizafs -C large plan new --purpose Wider --scope fs/");
    let seq = review::pending(workspace).unwrap()[0].seq().to_string();

    let mut ui = bench.shell(User::Same, "exec kaizafs -C large ui");
    ui.stdin(Stdio::null()).stderr(Stdio::null());
    let mut ui = Running(ui.stdout(Stdio::piped()).spawn().unwrap());
    let link = BufReader::new(ui.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let (host, code) = link.strip_prefix("http://").unwrap().split_once("/#code=").unwrap();
    let token = ask(host, code, "POST", "/enter");
    while ask(host, &token, "GET", "/nav").contains("verifying") {
        std::thread::sleep(Duration::from_millis(200));
    }
    table::header(&["ms, a page of the dashboard", "1,000 plans, 1,000,000 entries"]);
    for (name, path) in pages {
        let path = path.replace("$LONG", &long).replace("$SHORT", &short).replace("$SEQ", &seq);
        let time = |_| {
            // With a new entry before each request, nothing that was found for the last one holds.
            workspace.ledger.lock().unwrap().append(&mut [refusal(499)]).unwrap();
            let start = Instant::now();
            ask(host, &token, "GET", &path);
            start.elapsed()
        };
        println!("| {name} | {} |", table::cell(&table::rounds().map(time).collect::<Vec<_>>()));
    }
    workspace.signing.seal().unwrap();
}
