//! What a run's own network costs: a connection, throughput, and the start of a run.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use crate::table;
use crate::trees::Bench;

const ROWS: [&str; 3] = ["network, a connection", "network, throughput", "network, start of a run"];
const CONNECTIONS: u32 = 1000;
const MEGABYTES: usize = 1000;

/// Does a row's work in a place, and says how long it took.
type Work<'a> = &'a dyn Fn(&str) -> Duration;

/// Two empty workspaces, with the open network and with the default. `$PORT` is the server's.
const SETUP: &str = r#"
    rm -rf network; mkdir -p network/{open,own}; cd network; export KAIZA_HOME=$PWD/home
    for tree in open own; do
        kaizafs -C $tree init
        kaizafs -C $tree plan approve --yes $(kaizafs -C $tree plan new --purpose Benchmark --allow-host localhost:$PORT) > plan-$tree
    done
    echo 'sandbox: {network: true}' > policy; kaizafs -C open policy set $PWD/policy
    echo '{"network": {"allowedDomains": ["127.0.0.1:'$PORT'"], "deniedDomains": []},
           "filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []}}' > srt.json"#;

/// Each column's title, and what starts a command there.
const PLACES: [(&str, &str); 4] = [
    ("bare", ""),
    ("run, `network: true`", "kaizafs -C open run --plan $(< plan-open) --"),
    ("run", "kaizafs -C own run --plan $(< plan-own) --"),
    ("sandbox-runtime", "srt --settings srt.json"),
];

pub fn time(bench: &Bench, wanted: &dyn Fn(&str) -> bool) {
    if !ROWS.iter().any(|row| wanted(row)) {
        return;
    }
    let port = serve();
    bench.sh(&format!("PORT={port}; {SETUP}"));
    let has_peer = !bench.sh("command -v srt || true").is_empty();
    let places = &PLACES[..PLACES.len() - usize::from(!has_peer)];
    let sh = |place: &str, command: &str| {
        bench.sh(&format!("cd network; export KAIZA_HOME=$PWD/home; {place} {command}"))
    };
    // curl times itself. sandbox-runtime's NO_PROXY would keep it from the machine's localhost.
    let fetch = |place: &str, path: &str| {
        let curl = "curl -fsS --noproxy none.invalid -o /dev/null -w '%{time_total}\\n'";
        let times = sh(place, &format!("{curl} 'http://127.0.0.1:{port}/{path}'"));
        Duration::from_secs_f64(times.lines().map(|time| time.parse::<f64>().unwrap()).sum())
    };
    let connect = |place: &str| fetch(place, &format!("[1-{CONNECTIONS}]"));
    let download = |place: &str| fetch(place, "large");
    let start = |place: &str| {
        let start = Instant::now();
        sh(place, "true");
        start.elapsed()
    };
    let rows: [(String, Work); 3] = [
        (format!("{CONNECTIONS} connections, one request each"), &connect),
        (format!("a download of {MEGABYTES} MB"), &download),
        ("starting `true`".into(), &start),
    ];

    let titles: Vec<_> = ["ms"].into_iter().chain(places.iter().map(|(title, _)| *title)).collect();
    table::header(&titles);
    for (_, (title, work)) in ROWS.iter().zip(rows).filter(|(row, _)| wanted(row)) {
        let mut times = vec![Vec::new(); places.len()];
        for _ in table::rounds() {
            times.iter_mut().zip(places).for_each(|(times, (_, place))| times.push(work(place)));
        }
        let cells: Vec<_> = times.iter().map(|times| table::cell(times)).collect();
        println!("| {title} | {} |", cells.join(" | "));
    }
}

/// Starts a web server on the loopback that closes each connection, and returns its port.
fn serve() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || listener.incoming().for_each(|stream| answer(stream.unwrap())));
    port
}

fn answer(mut stream: TcpStream) {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let request: String = lines.take_while(|line| !line.is_empty()).collect();
    let megabytes = if request.contains("/large") { MEGABYTES } else { 0 };
    let length = megabytes * 1_000_000;
    let head = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n");
    stream.write_all(head.as_bytes()).unwrap();
    static MEGABYTE: [u8; 1_000_000] = [0; 1_000_000];
    (0..megabytes).for_each(|_| stream.write_all(&MEGABYTE).unwrap());
}
