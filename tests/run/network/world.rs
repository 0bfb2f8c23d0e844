//! A machine with a small internet around it, all in namespaces of the test's own.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::support::{Project, Ran};

const SETUP: &str = r#"set -e; PATH=$PATH:/usr/sbin; cd $DIR; mkdir served; echo CANARY > served/index.html; touch seen
    ip link set lo up
    for address in 203.0.113.10 10.9.0.1 2001:db8::10; do ip address add $address dev lo; done
    echo 'nameserver 203.0.113.10' > resolv.conf; mount --bind resolv.conf /etc/resolv.conf
    printf '127.0.0.1 localhost app.test\n::1 localhost\n10.9.0.1 listed.test\n' > hosts; mount --bind hosts /etc/hosts
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key.pem -out cert.pem \
        -addext basicConstraints=critical,CA:FALSE -addext 'subjectAltName=DNS:*.example.test,DNS:api.anthropic.com' 2>/dev/null
    cp cert.pem bin/; exec python3 world.py"#;

pub struct World {
    pub project: Project,
    servers: Child,
    /// The process whose namespaces these are.
    pid: String,
}

impl World {
    pub fn new() -> Self {
        Self::around(Project::new())
    }

    pub fn around(project: Project) -> Self {
        fs::write(project.dir.join("world.py"), include_str!("world.py")).unwrap();
        let script = format!("exec unshare --map-root-user --net --mount bash -c {}", quote(SETUP));
        let mut servers = project.command(&script);
        let mut servers = servers.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let pid = BufReader::new(servers.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { project, servers, pid }
    }

    /// Runs a script on the machine. `$CERT` is the certificate of the names in `example.test`.
    pub fn sh(&self, script: &str) -> Ran {
        self.project.sh(&format!(
            "export CERT=$DIR/bin/cert.pem; export CURL_CA_BUNDLE=$CERT
            exec nsenter --preserve-credentials --user --net --mount --target {} bash -c {}",
            self.pid,
            quote(&format!("cd $ROOT\n{script}"))
        ))
    }

    /// Runs a script under `kaizafs run` with these arguments.
    pub fn run(&self, arguments: &str, script: &str) -> Ran {
        self.sh(&in_a_run(arguments, script))
    }

    /// What the servers have been asked since the last call.
    pub fn seen(&self) -> String {
        self.project.sh("cat $DIR/seen; : > $DIR/seen").stdout
    }

    /// `RESULT TARGET` for each of the ledger's entries about a host or a port, with any count.
    pub fn reached(&self) -> Vec<String> {
        let filter = r#"select(.tool == "reach") | .detail.target as $it
            | [.result, ($it.host // empty | "\(.name):\(.port)"), ($it.port // empty | .inside), .count // empty] | join(" ")"#;
        let lines = self.project.sh(&format!("kaizafs log --json | jq -r {}", quote(filter))).ok();
        lines.lines().map(String::from).collect()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        drop(self.servers.stdin.take());
        self.servers.wait().unwrap();
    }
}

pub fn quote(text: &str) -> String {
    shlex::try_quote(text).unwrap().into_owned()
}

/// The command that runs a script under `kaizafs run` with these arguments.
pub fn in_a_run(arguments: &str, script: &str) -> String {
    format!("kaizafs run {arguments} -- bash -c {}", quote(script))
}
