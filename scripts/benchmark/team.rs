//! Sharing a workspace through a remote on the same disk: a new one, and one with a long history.

use std::time::Instant;

use kaizafs::ledger::Home;
use kaizafs::ops::Invocation;

use crate::trees::Bench;
use crate::{commands, table};

const FRESH: &str = "rm -rf $BENCH/clone $BENCH/other; git init -q $BENCH/clone";
const SAVE: &str =
    "kaizafs run --plan $ID -- sh -c 'for n in $(seq 200); do echo $$ > work/$n.txt; done'";

/// A name, what is done beforehand, and what is timed. `other` is a second device.
const ROWS: [(&str, &str, &str); 7] = [
    ("sync, with nothing new", "", "kaizafs sync $REMOTE"),
    ("sync, sending 200 saves", SAVE, "kaizafs sync $REMOTE"),
    ("join", FRESH, "other join --trust $TRUST $REMOTE"),
    ("sync, receiving 200 saves", "eval \"$SAVE\"; kaizafs sync $REMOTE", "other sync"),
    ("checkpoint", SAVE, "kaizafs checkpoint $ID"),
    ("handoff of 200 files", "kaizafs resume $ID", "kaizafs handoff $ID"),
    ("resume", "kaizafs handoff $ID || true", "kaizafs resume $ID"),
];

fn column(bench: &Bench, tree: &str, plan: &str) -> Vec<String> {
    let shell = format!(
        "cd {tree}; ID={plan} REMOTE=$BENCH/{tree}.git TRUST=$(kaizafs status --json | jq -r .trust) SAVE={}
        other() {{ KAIZA_HOME=$BENCH/other kaizafs -C $BENCH/clone \"$@\"; }}",
        shlex::try_quote(SAVE).unwrap()
    );
    let time = |before: &str, script: &str| {
        let clock = "date +%s%N";
        let said = bench.sh(&format!("{shell}\n{{ :; {before}\n}} >/dev/null 2>&1; start=$({clock}); {script} >/dev/null && echo $(($({clock}) - start))"));
        std::time::Duration::from_nanos(said.parse().unwrap())
    };
    let start = Instant::now();
    bench.sh(&format!(
        "{shell}\nrm -rf $REMOTE; git init -q --bare $REMOTE; kaizafs sync --repair $REMOTE"
    ));
    let first = table::cell(&[start.elapsed()]);
    let cell = |(_, before, script): &(&str, &str, &str)| {
        table::cell(&table::rounds().map(|_| time(before, script)).collect::<Vec<_>>())
    };
    [first].into_iter().chain(ROWS.iter().map(cell)).collect()
}

pub fn time(bench: &Bench, wanted: &dyn Fn(&str) -> bool) {
    if !wanted("team") {
        return;
    }
    let approve = |tree: &str| {
        let propose = "kaizafs plan new --purpose Team --scope work/";
        bench.sh(&format!(
            "mkdir -p {tree}/work; cd {tree}; kaizafs plan approve --yes $({propose})"
        ))
    };
    bench.sh("rm -rf new; git init -q new; cd new; git -c user.name=bench -c user.email=bench@example.invalid commit -q --allow-empty -m First; kaizafs init");
    let new = column(bench, "new", &approve("new"));
    let here = Invocation::new(&bench.path("large"), Home::at(bench.path("home")), None).unwrap();
    if here.workspace().unwrap().ledger.lock().unwrap().head().seq < 1_000_000 {
        commands::age(bench, &approve("large"));
    }
    let old = column(bench, "large", &approve("large"));
    bench.sh("rm -rf clone other new new.git large.git");

    table::header(&["ms, in a team", "new workspace", "1,000 plans, 1,000,000 entries"]);
    let names = ["sync, the first"].into_iter().chain(ROWS.iter().map(|(name, ..)| *name));
    for ((name, new), old) in names.zip(new).zip(old) {
        println!("| {name} | {new} | {old} |");
    }
}
