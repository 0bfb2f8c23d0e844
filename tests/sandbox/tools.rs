//! Package managers and agents keep their state, and share none that runs.

use std::env;

use crate::fixture::Fixture;

/// Serves `~/served` on loopback, at `$URL`, until the script ends or calls `stop`.
const SERVE: &str = r#"mkdir -p ~/served
    coproc { exec python3 -u -m http.server --bind 127.0.0.1 --directory ~/served 0 2>/dev/null; }
    server=$COPROC_PID; stop() { kill $server 2>/dev/null || :; }; trap stop EXIT
    read -r _ _ _ _ _ port _ <&$COPROC; export URL=http://127.0.0.1:$port
"#;

#[test]
fn cargo_builds_offline_and_rebuilds_nothing_in_turn() {
    let mut f = Fixture::new();
    // The toolchain may be in root's home. With the real tree as its own mount, both sides share `target`.
    f.drop_root = false;
    f.settings.binds[0].0 = f.home.join("work/app");
    let manifest =
        |name| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
    f.write("dep-1.0.0/Cargo.toml", &manifest("dep"));
    f.write("dep-1.0.0/src/lib.rs", "pub const N: u8 = 7;");
    f.write("dep-1.0.0/build.rs", r#"fn main() { println!("cargo:rerun-if-changed=src"); }"#);
    f.write("far/Cargo.toml", &manifest("far"));
    f.write("far/src/lib.rs", "pub const N: u8 = 1;");
    let dependencies =
        format!("[dependencies]\ndep = '1'\nfar = {{ git = 'file://{}/far' }}", f.home.display());
    f.write("work/app/Cargo.toml", &(manifest("app") + &dependencies));
    f.write("work/app/src/main.rs", r#"fn main() { println!("{}", dep::N + far::N); }"#);
    let toolchain = std::path::Path::new(env!("CARGO")).parent().unwrap().display().to_string();
    let said = f.outside(&format!(
        r#"{SERVE} PATH={toolchain}:$PATH; mkdir -p ~/served/3/d ~/.cargo
        (cd ~/far; git init -q; git add .; git -c user.name=a -c user.email=a@example.com commit -qm one)
        tar czf ~/served/dep.crate -C ~ dep-1.0.0; sum=$(sha256sum < ~/served/dep.crate | cut -c-64)
        echo '{{"dl":"'$URL'/{{crate}}.crate"}}' > ~/served/config.json
        echo '{{"name":"dep","vers":"1.0.0","deps":[],"features":{{}},"cksum":"'$sum'"}}' > ~/served/3/d/dep
        printf '[source.crates-io]\nreplace-with="t"\n[source.t]\nregistry="sparse+%s/"' $URL > ~/.cargo/config.toml
        count='cargo build 2>log; grep -c Compiling log || :'
        inside "$count"; eval "$count"; inside "$count"
        stop; rm -r ~/far ~/work/store/sandbox; export CARGO_NET_OFFLINE=true
        inside "$count"; touch src/main.rs; inside "$count; target/debug/app"; eval "$count""#
    ));
    assert_eq!(said, "3\n0\n0\n0\n1\n8\n0");
}

#[test]
fn pip_installs_from_the_network_into_the_workspace() {
    let f = Fixture::new();
    f.write("wheel/dep.py", "N = 7");
    f.write("wheel/dep-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: dep\nVersion: 1\n");
    f.write("wheel/dep-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n");
    f.write("wheel/dep-1.dist-info/RECORD", "");
    let said = f.outside(&format!(
        r#"{SERVE} (cd ~/wheel; python3 -m zipfile -c ~/served/dep-1-py3-none-any.whl *)
        inside 'python3 -m venv v; v/bin/pip -q install --no-index --find-links $URL dep 2>&1'
        inside 'v/bin/python -c "import dep; print(dep.N)"; v/bin/pip cache dir'"#
    ));
    assert_eq!(said, format!("7\n{}/.cache/pip", f.home.display()));
}

#[test]
fn caches_and_history_last_but_are_not_the_users() {
    let f = Fixture::new();
    let files = ".npm/_cacache/a .cache/pip/a .local/state/a/b .claude/projects/a/b.jsonl .codex/sessions/a .claude.json";
    f.inside(&format!("cd; for f in {files}; do mkdir -p $(dirname $f); printf 1 > $f; done"));
    assert_eq!(f.inside(&format!("cd; cat {files}")), "111111");
    assert_eq!(f.outside("ls -A ~"), "work");
}

#[test]
fn a_moved_directory_is_private_too() {
    let f = Fixture::new();
    f.write("work/claude/.claude.json", "mine");
    let said = f.outside(
        "export CLAUDE_CONFIG_DIR=~/work/claude PIP_CACHE_DIR=~/work/pip
         inside 'echo 1 >> $CLAUDE_CONFIG_DIR/.claude.json; echo 2 > $PIP_CACHE_DIR/a'
         inside 'cat $CLAUDE_CONFIG_DIR/.claude.json $PIP_CACHE_DIR/a'; ls $PIP_CACHE_DIR; cat ~/work/claude/.c*",
    );
    assert_eq!(said, "mine1\n2\nmine");
}

#[test]
fn a_login_is_the_same_on_both_sides() {
    let mut f = Fixture::new();
    let token = ".claude/.credentials.json";
    f.write(token, r#"{"n":1}"#);
    assert_eq!(
        f.inside(&format!(
            "cd; cat {token}; printf '{{\"n\":2}}' > .claude/t; mv .claude/t {token}"
        )),
        r#"{"n":1}"#
    );
    assert_eq!(f.read(token), r#"{"n":2}"#);
    f.inside(&format!("echo 'rm -rf' > ~/{token}"));
    assert_eq!(f.read(token), r#"{"n":2}"#);
    f.write(token, r#"{"n":3}"#);
    assert_eq!(f.inside(&format!("cat ~/{token}")), r#"{"n":3}"#);

    let logged_in = format!("test -e ~/{token} && echo in || echo out");
    f.outside(&format!("rm ~/{token}"));
    assert_eq!(f.inside(&logged_in), "out");
    f.inside(&format!("echo {{}} > ~/{token}"));
    assert_eq!(f.read(token), "{}\n");
    f.settings.hidden = vec![format!("~/{token}")];
    assert_eq!(f.inside(&logged_in), "out");
}

#[test]
fn a_token_renewed_outside_reaches_a_running_command() {
    let f = Fixture::new();
    f.write(".codex/auth.json", "{}");
    let said = f.outside(
        r#"inside 'echo; until grep new ~/.codex/auth.json; do sleep 0.1; done' |
           { read; echo '{"new":1}' > ~/.codex/auth.json; cat; }"#,
    );
    assert_eq!(said, r#"{"new":1}"#);
}
