//! The same work in each place, interleaved.

use std::fs;
use std::path::Path;
use std::time::Duration;

use crate::place::{COLUMNS, Kind, Place};
use crate::table;
use crate::trees::{Bench, User};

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

const WRITES: [Row; 6] = [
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
        "git switch there and back, governed",
        "test -d work/g$P || (git init -q --template= -b empty work/g$P && cd work/g$P && \
         commit() { git -c user.name=B -c user.email=b@example.invalid -c gc.auto=0 commit -qm $1 --allow-empty; } && \
         commit Empty && git switch -qc full && tar -xf $BENCH/bin/files.tar --no-same-owner && \
         git add -A && commit Full && git switch -q empty)",
        "git -C work/g$P switch -q full && git -C work/g$P switch -q empty",
    ),
    (
        "write 1 GB, free",
        "mkdir -p target/$P; rm -f target/$P/big; sync",
        "dd if=/dev/zero of=target/$P/big bs=1M count=1024 status=none",
    ),
    (
        "read 1 GB, free",
        "mkdir -p target/$P; test -e target/$P/big || head -c 1G /dev/zero > target/$P/big; sync; cat target/$P/big",
        "dd if=target/$P/big bs=1M status=none",
    ),
];

/// Work that would cost quadratic time or space, if each step stored the whole file.
const GROWING: [Row; 2] = [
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

/// The policy has `run` bind this directory natively.
const NATIVE: Row = (
    "untar and remove, free, `native`",
    "mkdir -p node_modules/$P",
    "tar -xf $BENCH/bin/files.tar --no-same-owner -C node_modules/$P && rm -r node_modules/$P",
);

/// Prints how many files a `git status` has read, as git itself counts them.
const READ_AGAIN: &str = r#"GIT_TRACE2_PERF=1 git status --porcelain -- . :!work 2>&1 |
    awk -F 'sum_scan:' 'NF > 1 { sum += $2; seen = 1 } END { print seen ? sum : "?" }'"#;

/// Overwrites 200 files ten times each. No two saves have the same content, in any round.
pub fn save(dir: &Path, source: &Path, round: &str) {
    for (number, piece) in fs::read(source).unwrap().chunks(4096).enumerate() {
        let text = [format!("// {round}\n").as_bytes(), piece].concat();
        fs::write(dir.join(format!("{}.c", number % 200)), text).unwrap();
    }
}

/// One tree, in each column that has it.
struct Work<'a> {
    bench: &'a Bench,
    tree: &'a str,
    /// Entered when a row first needs them, and kept for the next.
    places: [Option<Place>; COLUMNS.len()],
}

impl<'a> Work<'a> {
    fn new(bench: &'a Bench, tree: &'a str) -> Self {
        Self { bench, tree, places: Default::default() }
    }

    fn has(&self, column: usize) -> bool {
        COLUMNS[column].1.user().is_none_or(|user| self.bench.has(user, self.tree))
    }

    fn place(&mut self, column: usize) -> &mut Place {
        self.places[column]
            .get_or_insert_with(|| Place::enter(self.bench, self.tree, COLUMNS[column].1))
    }

    /// What a place puts off must not be charged to the next.
    fn settle(&self, column: usize) {
        if let Some(user) = COLUMNS[column].1.user() {
            self.bench.sh_as(user, &format!("kaizafs -C {} status", self.tree));
        }
    }

    fn row(&mut self, title: &str, mut time: impl FnMut(&mut Self, usize, usize) -> Duration) {
        let mut times = COLUMNS.map(|_| Vec::new());
        for round in table::rounds() {
            // Each round starts at another place.
            for column in (0..COLUMNS.len()).map(|column| (column + round) % COLUMNS.len()) {
                if self.has(column) {
                    times[column].push(time(self, column, round));
                }
            }
        }
        println!("| {title} | {} |", times.map(|times| table::cell(&times)).join(" | "));
    }

    /// Each round has a new mount, and gives it `pause` first.
    fn first_pass(&mut self, title: &str, script: &str, pause: Duration) {
        Place::enter(self.bench, self.tree, Kind::Bare).time(script);
        self.row(title, |work, column, _| {
            let mut place = Place::enter(work.bench, work.tree, COLUMNS[column].1);
            std::thread::sleep(pause);
            place.time(script)
        });
    }

    fn warm(&mut self, title: &str, script: &str) {
        for column in 0..COLUMNS.len() {
            if self.has(column) {
                self.place(column).time(script);
            }
        }
        self.row(title, |work, column, _| work.place(column).time(script));
    }

    /// Returns the most that one round has added to the store of a `mount`, in KB.
    fn change(&mut self, (title, prepare, script): Row) -> u64 {
        let stored = |work: &Self| {
            let size = "du -cb home/workspaces/*/{versions.pack,ledger} | tail -1 | cut -f 1";
            work.bench.sh(size).parse::<u64>().unwrap()
        };
        let mut most = 0;
        self.row(title, |work, column, round| {
            work.place(column).time(&format!("N={round}; {prepare}"));
            work.settle(column);
            let before = (COLUMNS[column].1 == Kind::Mount(User::Same)).then(|| stored(work));
            let time = work.place(column).time(script);
            work.settle(column);
            most = most.max(before.map_or(0, |before| stored(work) - before));
            time
        });
        most.div_ceil(1000)
    }

    /// Git runs outside, inside, outside and inside again, each time free to rewrite its index.
    fn read_again(&mut self, title: &str) {
        let count = |column: usize| {
            let Some(user) = COLUMNS[column].1.user().filter(|_| self.has(column)) else {
                return "-".to_owned();
            };
            let outside = format!("cd {}; {READ_AGAIN}", self.tree);
            self.bench.sh_as(user, &outside);
            let counts = [
                self.place(column).ask(READ_AGAIN),
                self.bench.sh_as(user, &outside),
                self.place(column).ask(READ_AGAIN),
            ];
            counts.iter().map(|count| count.parse::<u64>().unwrap()).sum::<u64>().to_string()
        };
        println!("| {title} | {} |", (0..COLUMNS.len()).map(count).collect::<Vec<_>>().join(" | "));
    }

    fn reads(&mut self, wanted: &dyn Fn(&str) -> bool) {
        let files = self.bench.files(self.tree);
        let titled = |rows: &[Row], how: &str| {
            let title =
                |(name, _, script): &Row| (format!("{name}, {files} files, {how}"), *script);
            rows.iter().map(title).filter(|(title, _)| wanted(title)).collect::<Vec<_>>()
        };
        for (title, script) in titled(&READS, "first pass") {
            self.first_pass(&title, script, Duration::ZERO);
        }
        for (title, script) in
            titled(&READS[..usize::from(self.tree == "small")], "first pass, 0.3 s later")
        {
            self.first_pass(&title, script, Duration::from_millis(300));
        }
        for (title, script) in titled(&READS, "warm") {
            self.warm(&title, script);
        }
    }
}

impl Drop for Work<'_> {
    fn drop(&mut self) {
        for place in self.places.iter_mut().flatten().filter(|_| !std::thread::panicking()) {
            place.time("rm -rf target/$P");
        }
    }
}

pub fn compare(bench: &Bench, wanted: &dyn Fn(&str) -> bool) {
    table::header(&[&["ms"], &COLUMNS.map(|(title, _)| title)[..]].concat());
    let mut small = Work::new(bench, "small");
    small.reads(wanted);
    let title = "git status inside and outside in turn, files read again";
    if wanted(title) {
        small.read_again(title);
    }
    for row in BUILDS.into_iter().chain(WRITES).filter(|(title, ..)| wanted(title)) {
        small.change(row);
    }
    let growth = GROWING.into_iter().filter(|(title, ..)| wanted(title));
    let growth: Vec<_> = growth.map(|row| (row.0, small.change(row))).collect();
    drop(small);

    if wanted(NATIVE.0) {
        let set = "kaizafs policy show | sed 's,native: .*,native: [node_modules/],' > ../policy; kaizafs policy set ../policy";
        for user in [User::Same, User::Nobody].into_iter().filter(|user| bench.has(*user, "small"))
        {
            bench.sh_as(user, &format!("cd small; {set}"));
        }
        Work::new(bench, "small").change(NATIVE);
    }
    Work::new(bench, "large").reads(wanted);

    if !growth.is_empty() {
        table::header(&["KB added to the store", "mount"]);
    }
    growth.iter().for_each(|(title, size)| println!("| {title} | {size} |"));
}
