//! The benchmark that `scripts/bench` runs. `docs/performance.md` says what each row does.
#![allow(
    clippy::unwrap_used,
    clippy::indexing_slicing,
    clippy::panic,
    reason = "a failure ends the run"
)]

mod commands;
mod network;
mod pages;
mod place;
mod table;
mod team;
mod trees;
mod work;

use std::path::PathBuf;

fn main() {
    let arguments: Vec<_> =
        std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let [flag, dir, source, round] = arguments.as_slice()
        && flag == "--saves"
    {
        return work::save(dir.as_ref(), source.as_ref(), round);
    }
    // Set BENCH_DIR to keep the trees for the next run.
    let scratch = tempfile::Builder::new().prefix("kaizafs-bench-").tempdir().unwrap();
    let dir = std::env::var_os("BENCH_DIR").map_or(scratch.path().to_owned(), PathBuf::from);
    let wanted =
        |row: &str| arguments.is_empty() || arguments.iter().any(|part| row.contains(part));
    let bench = trees::Bench::new(dir);
    network::time(&bench, &wanted);
    // Those rows need no trees, which take minutes to unpack.
    if !arguments.is_empty() && arguments.iter().all(|part| part.starts_with("network")) {
        return;
    }
    bench.prepare();
    work::compare(&bench, &wanted);
    commands::time(&bench, &wanted);
    pages::time(&bench, &wanted);
    team::time(&bench, &wanted);
}
