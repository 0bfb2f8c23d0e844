//! Fetching and pushing from a run, against real servers on loopback.

mod fetch;
mod guards;
mod push;
mod sync;

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::run;
use crate::support::{Project, Ran};

const PUSHER: &str = "--scope src/ --purpose Work --allow-push 'fix/*'";
/// Makes a commit of a change that the plan covers.
const WORK: &str = "work() { echo $RANDOM$RANDOM >> src/a.txt; git commit -qam Work; }";

#[derive(Clone, Copy, Debug)]
enum Transport {
    Ssh,
    Http,
    Git,
    Disk,
}

/// A project whose `origin` is `$DIR/host/origin.git`, of which a colleague has a clone.
struct Hosted {
    project: Project,
    /// The URL of `$DIR/host`.
    url: String,
    server: Option<Child>,
}

impl Hosted {
    fn new(transport: Transport) -> Self {
        let project = Project::new();
        project
            .sh("set -e; git clone -q --bare . $DIR/host/origin.git; git clone -q $DIR/host/origin.git $DIR/mate
                git config --global uploadpack.allowFilter true")
            .ok();
        let mut hosted = Self { project, url: String::new(), server: None };
        hosted.url = match transport {
            Transport::Ssh => hosted.serve_ssh(),
            Transport::Http => {
                let port = hosted.serve("http");
                hosted.sh(&format!(
                    "echo http://me:open-sesame@127.0.0.1:{port} > $DIR/logins
                    git config --global credential.helper \"store --file $DIR/logins\""
                ));
                format!("http://127.0.0.1:{port}")
            }
            Transport::Git => {
                let options = "--inetd --export-all --enable=receive-pack --log-destination=none";
                let port = hosted.serve(&format!("git daemon {options} --base-path=$DIR/host"));
                format!("git://127.0.0.1:{port}")
            }
            Transport::Disk => format!("{}/host", hosted.project.dir.display()),
        };
        let url = &hosted.url;
        hosted.sh(&format!(
            "git remote add origin {url}/origin.git; git fetch -q; git branch -qu origin/main"
        ));
        hosted
    }

    /// Starts the server, and returns its port.
    fn serve(&mut self, command: &str) -> String {
        std::fs::write(self.project.dir.join("host.py"), include_str!("host.py")).unwrap();
        let mut server =
            self.project.command(&format!("exec python3 $DIR/host.py $DIR/host {command}"));
        let mut server = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut port = String::new();
        BufReader::new(server.stdout.as_mut().unwrap()).read_line(&mut port).unwrap();
        self.server = Some(server);
        port.trim().to_owned()
    }

    /// The key is named only in a config that is included for this one repository.
    fn serve_ssh(&mut self) -> String {
        self.sh(r#"mkdir ~/.ssh; for key in ~/.ssh/key $DIR/host-key; do ssh-keygen -q -t ed25519 -N '' -f $key; done
            [ $EUID != 0 ] || mkdir -p /run/sshd
            printf '%s\n' "HostKey $DIR/host-key" "AuthorizedKeysFile $HOME/.ssh/key.pub" 'StrictModes no' 'UsePAM no' \
                'PasswordAuthentication no' 'AcceptEnv GIT_PROTOCOL' "SetEnv HOME=$HOME PATH=$PATH" > $DIR/sshd.conf
            echo "host $(cat $DIR/host-key.pub)" > ~/.ssh/known_hosts
            git config --file ~/work.inc core.sshCommand \
                "ssh -F none -i $HOME/.ssh/key -o BatchMode=yes -o HostKeyAlias=host -o UserKnownHostsFile=$HOME/.ssh/known_hosts"
            git config --global "includeIf.gitdir:$ROOT/.path" ~/work.inc"#);
        let port = self.serve("/usr/sbin/sshd -i -q -f $DIR/sshd.conf");
        format!("ssh://{}@127.0.0.1:{port}{}/host", self.sh("id -un"), self.project.dir.display())
    }

    /// Runs a script as the person, every line of which must succeed.
    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.project.sh(&format!("set -e; {WORK}\n{script}")).ok()
    }

    fn run(&self, arguments: &str, script: &str) -> Ran {
        run(&self.project, arguments, &format!("set -e; {WORK}\n{script}"))
    }

    fn agent(&self, script: &str) -> Ran {
        self.run(PUSHER, script)
    }

    /// Has the colleague change a file and push that to a branch.
    fn mate_pushes(&self, path: &str, branch: &str) {
        self.sh(&format!(
            "cd $DIR/mate; echo $RANDOM >> {path}; git add -A; git commit -qm Mate; git push -q origin HEAD:refs/heads/{branch}"
        ));
    }

    /// What the host has for a ref, or nothing.
    fn tip(&self, name: &str) -> String {
        self.sh(&format!("git -C $DIR/host/origin.git rev-parse -q --verify {name} || true"))
    }

    /// The `detail` of each entry of one tool.
    fn recorded(&self, tool: &str) -> Vec<serde_json::Value> {
        let entries = self.project.ledger().into_iter().filter(|entry| entry["tool"] == tool);
        entries.map(|entry| entry["detail"].clone()).collect()
    }
}

impl Drop for Hosted {
    fn drop(&mut self) {
        if let Some(mut server) = self.server.take() {
            drop(server.stdin.take());
            server.wait().unwrap();
        }
    }
}
