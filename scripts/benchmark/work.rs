//! The same work in each place, interleaved.

use std::fs;
use std::path::Path;
use std::time::Duration;

use crate::place::{PLACES, Place};
use crate::table;
use crate::trees::Bench;

/// A name, what is done first and not timed, and what is timed. `$N` is the round.
type Row = (&'static str, &'static str, &'static str);

const READS: [Row; 3] = [
    ("git status", "", "GIT_OPTIONAL_LOCKS=0 git status --porcelain -uall -- . :!work"),
    ("find", "", "find . -path ./work -prune -o -path ./target -prune -o -type f -size +1"),
    ("ripgrep", "", "rg -c -g '!work' mutex_lock ."),
];

const BUILDS: [Row; 2] = [
    (
        "C compile",
        "mkdir -p target/$P",
        "for c in vendor/zstd-sys/zstd/lib/{common,decompress}/*.c; do cc -c $c -o target/$P/c.o || exit; done",
    ),
    ("cargo build", "rm -rf target/$P", "cargo build --offline -q --target-dir target/$P"),
];

const WRITES: [Row; 7] = [
    ("2,000 saves", "mkdir -p work/$P", "worker --saves work/$P $BENCH/bin/pieces $P$N"),
    (
        "untar and remove, free",
        "mkdir -p target/$P",
        "tar -xf $BENCH/bin/files.tar --no-same-owner -C target/$P && rm -r target/$P",
    ),
    (
        "untar and remove, governed",
        "mkdir -p work/t$P",
        "tar -xf $BENCH/bin/files.tar --no-same-owner -C work/t$P && rm -r work/t$P",
    ),
    (
        "write 1 GB, free",
        "mkdir -p target/$P; rm -f target/$P/big; sync",
        "dd if=/dev/zero of=target/$P/big bs=1M count=1024 status=none",
    ),
    (
        "read 1 GB, free",
        "mkdir -p target/$P; test -e target/$P/big || head -c 1G /dev/zero > target/$P/big; sync",
        "dd if=target/$P/big bs=1M status=none",
    ),
    (
        "append a line to 50 MB",
        "mkdir -p work/$P; test -e work/$P/long.txt || seq -f 'Line %.0f of a long file' 2000000 > work/$P/long.txt; sync work/$P/long.txt",
        "echo line $N >> work/$P/long.txt; sync work/$P/long.txt",
    ),
    (
        "5,000 children, one file",
        "mkdir -p work/$P",
        "for i in {1..5000}; do /bin/echo $N $i; done > work/$P/children.txt",
    ),
];

/// Overwrites 200 files ten times each. No two saves have the same content, in any round.
pub fn save(dir: &Path, source: &Path, round: &str) {
    for (number, piece) in fs::read(source).unwrap().chunks(4096).enumerate() {
        let text = [format!("// {round}\n").as_bytes(), piece].concat();
        fs::write(dir.join(format!("{}.c", number % 200)), text).unwrap();
    }
}

fn row(name: &str, mut time: impl FnMut(usize, usize) -> Duration) {
    let mut times = PLACES.map(|_| Vec::new());
    for round in 0..table::rounds() {
        // Each round starts at another place.
        for place in (0..PLACES.len()).map(|place| (place + round) % PLACES.len()) {
            times[place].push(time(place, round));
        }
    }
    println!("| {name} | {} |", times.map(|mut times| table::cell(&mut times)).join(" | "));
}

pub fn compare(bench: &Bench, wanted: &dyn Fn(&str) -> bool) {
    table::header(&[&["ms"], &PLACES[..]].concat());
    for (tree, rows) in
        [("small", [&READS[..], &BUILDS, &WRITES].concat()), ("large", READS.into())]
    {
        bench.sh(&format!("kaizafs -C {tree} init; git -C {tree} status"));
        let files = bench.files(tree);
        let is_read = |name: &str| READS.iter().any(|(read, ..)| *read == name);
        let title = |name: &str, how| {
            if is_read(name) { format!("{name}, {files} files, {how}") } else { name.to_owned() }
        };

        for (name, _, script) in
            READS.iter().filter(|(name, ..)| wanted(&title(name, "first pass")))
        {
            Place::enter(bench, tree, "bare").time(script);
            row(&title(name, "first pass"), |place, _| {
                Place::enter(bench, tree, PLACES[place]).time(script)
            });
        }
        let rows: Vec<_> =
            rows.into_iter().filter(|(name, ..)| wanted(&title(name, "warm"))).collect();
        let mut places: Vec<_> = PLACES
            .iter()
            .filter(|_| !rows.is_empty())
            .map(|name| Place::enter(bench, tree, name))
            .collect();
        for (name, prepare, script) in rows {
            let mut time = |place: usize, round: usize| {
                places[place].time(&format!("N={round}; {prepare}"));
                let time = places[place].time(script);
                // What a place puts off must not be charged to the next.
                bench.sh(&format!("kaizafs -C {tree} status"));
                time
            };
            if is_read(name) {
                (0..PLACES.len()).for_each(|place| _ = time(place, 0));
            }
            row(&title(name, "warm"), time);
        }
        places.iter_mut().for_each(|place| _ = place.time("rm -rf target/$P"));
    }
}
