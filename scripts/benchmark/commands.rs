//! Each command, in a new workspace and in one with a long history, and what a mount costs at rest.

use std::time::{Duration, Instant};
use std::{fs, thread};

use kaizafs::ledger::{Entry, FileMode, Filter, Home, Tool, Version};
use kaizafs::ops::Invocation;
use kaizafs::ops::plans::approve;
use kaizafs::plan::{self, Kind};
use kaizafs::types::RelPath;

use crate::place::{self, Place};
use crate::table;
use crate::trees::Bench;

/// A name, what is timed, and what is done afterwards. `$ID` is a plan that covers `work/`.
const COMMANDS: [(&str, &str, &str); 15] = [
    ("mount", "kaizafs mount $BENCH/at-mount --plan $ID", "kaizafs unmount $BENCH/at-mount"),
    ("run -- true", "kaizafs run --plan $ID -- true", ""),
    ("run --scope -- true", "kaizafs run --scope work/ --purpose Try -- true", ""),
    (
        "2,000 saves under run",
        "kaizafs run --plan $ID -- worker --saves work $BENCH/bin/pieces $RANDOM",
        "",
    ),
    ("status", "kaizafs status", ""),
    ("why", "kaizafs why", ""),
    ("log -n 50", "kaizafs log -n 50", ""),
    ("log -n 50 --plan", "kaizafs log -n 50 --plan $ID", ""),
    ("log -n 50 --path DIR", "kaizafs log -n 50 --path work", ""),
    ("log -n 50 --since", "kaizafs log -n 50 --since 1d", ""),
    ("log --path FILE", "kaizafs log --path work/old/7.c", ""),
    ("diff --plan ID FILE", "kaizafs diff --plan $ID work/old/7.c", ""),
    (
        "plan new and approve",
        "kaizafs plan approve --yes $(kaizafs plan new --purpose Try --scope fs/)",
        "",
    ),
    ("plan list", "kaizafs plan list", ""),
    ("verify", "kaizafs verify", ""),
];

/// Gives the large tree 1,000 plans, and a million entries like those that saves make.
pub fn age(bench: &Bench, plan: &str) {
    let here = Invocation::new(&bench.path("large"), Home::at(bench.path("home")), None).unwrap();
    let workspace = here.workspace().unwrap();
    let signer = here.signer().unwrap();
    bench.sh(&format!("kaizafs -C large run --plan {plan} -- sh -c 'echo x > work/first'"));
    let model = workspace
        .query
        .entries(&Filter { tool: Some(Tool::Write), last: Some(1), ..Filter::default() })
        .unwrap()
        .remove(0);
    let version = |n: usize| {
        let content = Some(workspace.versions.put(&n.to_string().into_bytes()).unwrap());
        Version { mode: FileMode(0o100644), content: content.map(Into::into) }
    };
    let versions: Vec<_> = (0..1_000).map(version).collect();
    for round in 0..1_000 {
        let text = plan::propose(
            &format!("Task {round}"),
            &[format!("task{round}/")],
            Kind::Ordinary,
            jiff::Timestamp::now(),
        );
        approve::prepare(workspace, "plan", text.as_bytes(), Kind::Ordinary)
            .unwrap()
            .sign(workspace, &signer)
            .unwrap();
    }
    let authority =
        [&model.authority[..2], &[workspace.context().unwrap().state.newest.unwrap()]].concat();
    for (round, after) in versions.iter().enumerate() {
        let save = |file| {
            let path = Some(RelPath::ROOT.join(format!("work/old/{file}.c")));
            let authority = authority.clone();
            Entry { path, authority, ..model.clone() }
                .between(round.checked_sub(1).map(|last| versions[last]), Some(*after))
        };
        workspace
            .ledger
            .lock()
            .unwrap()
            .append(&mut (0..1_000).map(save).collect::<Vec<_>>())
            .unwrap();
        workspace.signing.seal().unwrap();
    }
}

pub fn time(bench: &Bench, wanted: &dyn Fn(&str) -> bool) {
    let id = bench.sh("mkdir -p at-mount large/work; cat plan-large");
    if wanted("at rest") {
        at_rest(bench, &id);
    }
    let commands: Vec<_> =
        COMMANDS.iter().filter(|(name, ..)| wanted(&format!("command {name}"))).collect();
    if commands.is_empty() {
        return;
    }
    let column = || {
        let mut place = Place::enter(bench, "large", place::Kind::Bare);
        let mut time = |script: &str, after: &str| {
            let time = place.time(&format!("ID={id}; {script}"));
            place.time(&format!("true; {after}"));
            time
        };
        let cell = |(_, script, after): &&(&str, &str, &str)| {
            table::cell(&table::rounds().map(|_| time(script, after)).collect::<Vec<_>>())
        };
        commands.iter().map(cell).collect::<Vec<_>>()
    };
    let new = column();
    age(bench, &id);
    table::header(&[
        &format!("ms, {} files", bench.files("large")),
        "new workspace",
        "1,000 plans, 1,000,000 entries",
    ]);
    for (((name, ..), new), old) in commands.iter().zip(new).zip(column()) {
        println!("| `{name}` | {new} | {old} |");
    }
}

fn at_rest(bench: &Bench, plan: &str) {
    let mounted = bench.sh(&format!("kaizafs -C large mount --json $BENCH/at-mount --plan {plan}"));
    let pid = serde_json::from_str::<serde_json::Value>(&mounted).unwrap()["pid"].to_string();
    bench.sh("find at-mount -size +1 > /dev/null; sleep 2");
    let busy = || {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
        let nanos = |thread: fs::DirEntry| {
            fs::read_to_string(thread.path().join("schedstat"))
                .unwrap()
                .split(' ')
                .next()
                .unwrap()
                .parse::<u64>()
                .unwrap()
        };
        Duration::from_nanos(threads.flatten().map(nanos).sum())
    };
    let before = busy();
    let start = Instant::now();
    thread::sleep(Duration::from_secs(5));
    let idle = busy() - before;
    let memory = bench.sh(&format!("awk '/VmRSS/ {{ print int($2 / 1024) }}' /proc/{pid}/status"));
    println!(
        "\nAfter walking the large tree a mount has {memory} MB resident, and uses {idle:?} of processor time in {:.0?}.",
        start.elapsed()
    );
    bench.sh("kaizafs unmount at-mount");
}
