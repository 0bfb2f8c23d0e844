//! The machine's ports from inside, and the run's ports from the machine.

use super::world::{World, in_a_run, quote};
use crate::support::Project;

/// Serves one word on each `ADDRESS:PORT` of its arguments until its input ends.
const SERVER: &str = r#"
import socket, sys, threading
def serve(server):
    while True:
        with server.accept()[0] as visitor: visitor.sendall(b"inside\n")
for address, _, port in (argument.rpartition(":") for argument in sys.argv[1:]):
    server = socket.create_server((address, int(port)), family=socket.getaddrinfo(address, 0)[0][0])
    threading.Thread(target=serve, args=(server,), daemon=True).start()
print("ready", flush=True); sys.stdin.read()
"#;

/// Runs `script` on the machine while a run serves at `addresses`. `$DIR/said` has what the run says.
fn while_serving(world: &World, addresses: &str, script: &str) -> String {
    let run = format!("kaizafs run -- python3 -c {} {addresses} 2> $DIR/said", quote(SERVER));
    let ask = "ask() { cat < /dev/tcp/$1/$2 || echo closed; } 2>/dev/null";
    let end = "exec {COPROC[1]}>&-; wait";
    world.sh(&format!("{ask}; coproc {{ {run}; }}; read <&$COPROC\n{script}\n{end}")).ok()
}

#[test]
fn one_port_of_the_machine_is_allowed_and_no_other() {
    let world = World::around(Project::unprivileged());
    let allowed = "--allow-host localhost:8080";
    let ran = world.run(allowed, "curl -sS localhost:8080 127.0.0.1:8080 '[::1]:8080'");
    assert_eq!(ran.ok(), ["CANARY"; 3].join("\n"));
    let ran = world.run(allowed, "head -1 < /dev/tcp/localhost/7000");
    ran.refused("HOST_NOT_ALLOWED").says("--allow-host localhost:7000");
}

#[test]
fn a_port_that_nobody_has_is_closed_and_asks_nobody() {
    let world = World::new();
    let script = "for port in 3000 3001; do true < /dev/tcp/127.0.0.1/$port; done 2>&1 | grep -c 'connect: Connection refused'";
    assert_eq!(world.run("--allow-host localhost:3001", script).ok(), "2");
    assert_eq!(world.reached(), [""; 0]);
}

#[test]
fn a_server_inside_answers_inside_by_any_local_name() {
    let script = format!(
        "coproc python3 -c {} 127.0.0.1:7000; read <&$COPROC
        for name in localhost app.localhost app.test; do cat < /dev/tcp/$name/7000; done",
        quote(SERVER)
    );
    let ran = World::new().run("--allow-host localhost:7000", &script);
    assert_eq!(ran.ok(), ["inside"; 3].join("\n"));
}

#[test]
fn a_port_opened_inside_appears_on_the_machines_localhost_only() {
    let world = World::around(Project::unprivileged());
    let script = "ask 127.0.0.1 3000; ask ::1 3000; ask localhost 3001; ask localhost 3002; ask 203.0.113.10 3002";
    let said = while_serving(&world, "127.0.0.1:3000 ::1:3001 0.0.0.0:3002", script);
    assert_eq!(said, "inside\ninside\ninside\ninside\nclosed");
    assert_eq!(world.reached(), ["ok 3000", "ok 3001", "ok 3002"]);
    world.sh("true < /dev/tcp/localhost/3000").exits(1);
}

#[test]
fn a_port_goes_when_its_server_does() {
    let script = format!("python3 -c {} 127.0.0.1:3000 < /dev/null; read", quote(SERVER));
    let ran = World::new().sh(&format!(
        "coproc {{ {}; }}; read <&$COPROC; while ss -Hltn | grep -q :3000; do sleep 0.05; done
        echo >&${{COPROC[1]}}; wait $COPROC_PID",
        in_a_run("", &script)
    ));
    ran.ok();
}

#[test]
fn a_taken_port_and_a_databases_port_appear_elsewhere() {
    let world = World::new();
    let script = "head -1 < /dev/tcp/localhost/7000; ask localhost 5432
        for port in $(grep -oP 'appears at localhost:\\K\\d+' $DIR/said); do ask localhost $port; done";
    let addresses = "127.0.0.1:7000 127.0.0.1:5432";
    assert_eq!(while_serving(&world, addresses, script), "CANARY\nclosed\ninside\ninside");
    world.project.set_policy("sandbox: {ports: [5432]}");
    assert_eq!(while_serving(&world, addresses, script), "CANARY\ninside\ninside");
}

#[test]
fn a_login_by_browser_completes() {
    // As agents do, it listens on any free port, and then trades the code at its service.
    let login = r#"
import http.server, subprocess
class Callback(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        token = subprocess.check_output(["curl", "-sS", "https://api.anthropic.com" + self.path])
        self.send_response(200); self.end_headers(); self.wfile.write(token)
server = http.server.HTTPServer(("localhost", 0), Callback)
print(f"http://localhost:{server.server_port}/", flush=True); server.handle_request()
"#;
    let world = World::around(Project::unprivileged());
    let ran = world.sh(&format!(
        "printf '#!/usr/bin/env python3%s' {} > $DIR/bin/claude; chmod +x $DIR/bin/claude
        coproc kaizafs run -- claude; read url <&$COPROC; curl -sS $url?code=1; wait",
        quote(login)
    ));
    assert_eq!(ran.ok(), "CANARY");
    assert!(world.seen().contains("web api.anthropic.com /?code=1"));
}

#[test]
fn the_network_closes_when_the_relay_is_killed() {
    let inside = format!(
        "exec 3<>/dev/tcp/localhost/7000; head -1 <&3; python3 -c {} 127.0.0.1:3000",
        quote(SERVER)
    );
    let world = World::new();
    // The relay is a thread of kaizafs. The server notes the end of the connection that it carried.
    let ran = world.sh(&format!(
        "coproc {{ exec {}; }}; run=$COPROC_PID; exec 5<&$COPROC 6>&${{COPROC[1]}}; head -1 <&5
        until head -1 < /dev/tcp/localhost/3000; do sleep 0.05; done 2>/dev/null
        kill -KILL $run; wait $run; cat <&5 > /dev/null
        until grep '^echo' $DIR/seen; do sleep 0.05; done; ! true < /dev/tcp/localhost/3000",
        in_a_run("--allow-host localhost:7000", &inside)
    ));
    assert_eq!(ran.ok(), "CANARY\ninside\necho 0");
}
