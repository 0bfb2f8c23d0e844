//! Which connections pass, what a refusal says, and what is recorded.

use super::world::{World, in_a_run};
use crate::support::{Project, eventually};

const API: &str = "--allow-host api.example.test";

#[test]
fn a_named_host_is_reached_on_the_web_ports_and_counted() {
    let world = World::around(Project::unprivileged());
    let script = "for s in http https https https; do curl -sS $s://api.example.test; done";
    assert_eq!(world.run(API, script).ok(), ["CANARY"; 4].join("\n"));
    world.run(API, "curl -sS api.example.test:8080").refused("HOST_NOT_ALLOWED");
    let expected = [
        "ok api.example.test:80",
        "ok api.example.test:443",
        "ok api.example.test:443 2",
        "refused api.example.test:8080",
    ];
    assert_eq!(world.reached(), expected);
    world.project.sh("kaizafs verify").ok();
}

#[test]
fn a_refusal_says_how_to_ask_and_repeats_wait_once() {
    let world = World::new();
    let ran =
        world.run("", "for _ in 1 2 3; do curl -s https://api.example.test; done; kaizafs why");
    ran.says("refused api.example.test (HOST_NOT_ALLOWED)").says(API);
    assert_eq!(ran.stderr.matches("(HOST_NOT_ALLOWED)").count(), 3, "each curl is told");
    assert_eq!(world.seen(), "", "not even the name has left");
    assert_eq!(world.reached(), ["refused api.example.test:443", "refused api.example.test:443 2"]);
}

#[test]
fn an_extension_counts_at_the_next_attempt_on_any_port() {
    let world = World::new();
    let plan = world.project.approve("src/");
    let attempt = "head -1 < /dev/tcp/db.example.test/7000 || echo refused";
    let run = in_a_run(&format!("--plan {plan}"), &format!("{attempt}; read; {attempt}"));
    let ran = world.sh(&format!(
        "coproc {{ {run}; }}; exec 3<&${{COPROC[0]}} 4>&${{COPROC[1]}}; head -1 <&3
        kaizafs plan extend {plan} --allow-host db.example.test:7000 > /dev/null
        echo >&4; cat <&3; wait"
    ));
    assert_eq!(ran.ok(), "refused\nCANARY");
}

#[test]
fn a_wildcard_does_not_lead_to_a_private_address() {
    let world = World::new();
    let wildcard = "--allow-host '*.example.test'";
    assert_eq!(world.run(wildcard, "curl -sS https://public.example.test").ok(), "CANARY");
    let script = "curl -sS https://private.example.test";
    world.run(wildcard, script).refused("HOST_NOT_ALLOWED").says("10.9.0.1");
    assert!(!world.seen().contains("tls private"));
    assert_eq!(world.run("--allow-host private.example.test", script).ok(), "CANARY");
}

#[test]
fn addresses_and_the_machines_own_names_can_be_allowed() {
    let world = World::new();
    for host in ["203.0.113.10", "[2001:db8::10]:8080", "listed.test"] {
        let ran = world.run(&format!("--allow-host '{host}'"), &format!("curl -sSg '{host}'"));
        assert_eq!(ran.ok(), "CANARY");
    }
}

#[test]
fn a_host_that_cannot_be_reached_is_explained() {
    let ran = World::new().run("--allow-host unknown.test", "! curl -s unknown.test");
    ran.says("kaizafs: cannot connect to unknown.test").ok();
}

#[test]
fn bytes_arrive_whole_in_both_directions_and_after_the_run() {
    let world = World::new();
    let script = r#"python3 - <<'E'
import os, socket, threading
s, data = socket.create_connection(("a.test", 7000)), os.urandom(20_000_000)
s.sendall(b"ping"); heard = s.makefile("rb"); assert heard.read(11) == b"CANARY\nping"
threading.Thread(target=lambda: (s.sendall(data), s.shutdown(socket.SHUT_WR))).start()
assert heard.read() == data
E
        head -c 1000000 /dev/zero > /dev/tcp/a.test/7001"#;
    world.run("--allow-host a.test:7000 --allow-host a.test:7001", script).ok();
    let has_all = || world.project.sh("cat $DIR/seen").stdout.contains("sink 1000000\n");
    assert!(eventually(has_all), "{}", world.seen());
}

#[test]
fn observing_lets_all_through_and_names_what_was_lacking() {
    let world = World::new();
    world.project.set_policy("sandbox: {network: [known.test]}");
    let script = "curl -sS known.test a.test localhost:8080";
    let ran = world.run("--observe", script);
    assert_eq!(ran.ok(), ["CANARY"; 3].join("\n"));
    ran.says("would have sufficed: --allow-host a.test --allow-host localhost:8080\n");
}

#[test]
fn the_policy_can_open_or_close_the_network() {
    let world = World::new();
    world.project.set_policy("sandbox: {network: true}");
    assert_eq!(world.run("", "curl -sS a.test").says("the network is open").ok(), "CANARY");
    world.project.set_policy("sandbox: {network: false}");
    world.run(API, "! curl -s api.example.test").says("the network is closed").ok();
    for bad in ["[a b]", "everything", "['a.test:0']"] {
        let set =
            format!("echo \"sandbox: {{network: {bad}}}\" > $DIR/p; kaizafs policy set $DIR/p");
        world.project.sh(&set).exits(2).says("host");
    }
}

#[test]
fn a_check_has_its_plans_hosts_and_no_others() {
    let world = World::new();
    let more = "NETWORK: [a.test]\nCHECKS: ['curl -sS a.test && ! curl -s b.test']";
    let plan = world.project.approve_with("src/", more);
    world.sh(&format!("kaizafs plan close {plan}")).ok();
    assert_eq!(world.reached(), ["ok a.test:80", "refused b.test:80"]);
}

#[test]
fn the_persons_proxy_is_used_and_kept_from_the_run() {
    let world = World::new();
    let hosts =
        "--allow-host unknown.example.test --allow-host direct.test --allow-host unknown.test:7000";
    let script = "curl -sS https://unknown.example.test unknown.example.test direct.test
        ! curl -s other.test && ! env | grep 'p%4[0]ss'";
    let variables = "export http_proxy=http://me:p%40ss@localhost:3128 NO_PROXY=direct.test";
    let ran =
        world.sh(&format!("{variables}; HTTPS_PROXY=$http_proxy {}", in_a_run(hosts, script)));
    assert_eq!(ran.ok(), ["CANARY"; 3].join("\n"));
    let proxied = |seen: String| {
        seen.lines().filter(|it| it.starts_with("proxy")).collect::<Vec<_>>().join("\n")
    };
    let expected = "proxy CONNECT unknown.example.test:443\nproxy GET http://unknown.example.test/";
    assert_eq!(proxied(world.seen()), expected);

    // A program that is set to use the proxy itself gets no further than any other.
    let script =
        "for url in https://unknown.example.test unknown.example.test https://b.example.test
        do curl -sS -x localhost:3128 $url; done";
    let ran = world.sh(&format!("{variables}; {}", in_a_run(hosts, script)));
    assert_eq!(ran.says("refused b.example.test (HOST_NOT_ALLOWED)").stdout, "CANARY\nCANARY\n");
    assert_eq!(proxied(world.seen()), expected);

    let run = in_a_run(hosts, "head -1 < /dev/tcp/unknown.test/7000");
    assert_eq!(world.sh(&format!("ALL_PROXY=socks5h://localhost:1080 {run}")).ok(), "CANARY");
}

#[test]
fn floods_and_noise_cost_little_and_the_mount_goes_on() {
    let world = World::new();
    let flood = r#"
import os, socket
noise = socket.socket(type=socket.SOCK_DGRAM)
for n in range(100): noise.sendto(os.urandom(n * 7), ("127.0.0.1", 53))
for n in range(1000): assert socket.socket().connect_ex((f"n{n}.test", 443)) != 0
held = [socket.socket() for _ in range(1100)]
assert 0 < sum(s.connect_ex(("a.test", 7001)) != 0 for s in held) < 1100
open("src/a.txt", "w").write("saved\n")
"#;
    let script = format!(
        "ulimit -n 4096; python3 -c '{flood}' 2>/dev/null || exit; until curl -s a.test; do sleep 0.1; done"
    );
    let arguments = "--scope src/ --purpose Flood --allow-host a.test --allow-host a.test:7001";
    assert_eq!(world.run(arguments, &script).ok(), "CANARY");
    assert_eq!(world.project.read("src/a.txt"), "saved\n");
    assert!(world.reached().len() < 210);
}

#[test]
fn under_another_seccomp_listener_the_ports_named_at_the_start_work() {
    // Allows every call, and keeps its listener open, as a container's manager or WSL does.
    let listener = r#"python3 -c '
import ctypes, os, platform, struct, sys
libc, allow = ctypes.CDLL(None), ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
number = {"x86_64": 317, "aarch64": 277}[platform.machine()]
assert libc.syscall(number, 1, 8, struct.pack("HP", 1, ctypes.addressof(allow))) > 0
sys.exit(os.spawnvp(os.P_WAIT, sys.argv[1], sys.argv[1:]))'"#;
    let world = World::new();
    let script = "curl -sS https://api.example.test localhost:8080; ! curl -s b.test";
    let run = in_a_run(&format!("{API} --allow-host localhost:8080"), script);
    let ran = world.sh(&format!("{listener} {run}"));
    assert_eq!(ran.ok(), "CANARY\nCANARY");
    assert!(!ran.stderr.contains("(HOST_NOT_ALLOWED)"), "with no call there is nobody to tell");
    assert_eq!(
        world.reached(),
        ["ok api.example.test:443", "ok localhost:8080", "refused b.test:80"]
    );
}
