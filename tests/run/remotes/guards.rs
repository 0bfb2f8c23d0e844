//! Nothing that a run writes gets the person's credentials, or runs outside.

use super::{Hosted, Transport};

const CONFIG: &str = "--scope src/ --scope .git/config --scope .gitmodules --purpose Work";

impl Hosted {
    /// Asserts that nobody has logged in since the list of requests was emptied.
    #[track_caller]
    fn saw_no_login(&self) {
        assert_eq!(self.sh("grep ^known $DIR/host/requests || true"), "");
    }
}

#[test]
fn a_url_that_a_run_added_gets_no_credentials_then_or_later() {
    let hosted = Hosted::new(Transport::Http);
    hosted.sh("git clone -q --bare . $DIR/host/private.git; : > $DIR/host/requests");
    let private = format!("{}/private.git", hosted.url);
    hosted.agent(&format!("git remote add other {private}; ! git fetch other")).ok();
    hosted.agent("git fetch other").exits(128).says("set up outside a run");
    let submodule = format!(
        "git config -f .gitmodules submodule.s.path src/s; git config -f .gitmodules submodule.s.url {private}
        git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),src/s; git submodule update --init"
    );
    hosted.run(CONFIG, &submodule).exits(1).says("set up outside a run");
    hosted
        .run(CONFIG, &format!("git remote set-url origin {private}; git fetch origin"))
        .exits(128);
    hosted.project.sh("kaizafs sync").exits(2).says("a session set the URL");
    hosted.saw_no_login();

    hosted.sh("git remote rename other mine");
    hosted.agent("git fetch -q --no-recurse-submodules mine").ok();
}

#[test]
fn a_runs_own_repository_is_reached_inside() {
    let hosted = Hosted::new(Transport::Disk);
    hosted.sh("git remote add near target/near.git");
    let ran = hosted.run(
        "--scope src/ --scope target/near.git/hooks/update --purpose Work",
        "git init -q --bare target/near.git; cd target/near.git/hooks
        printf '#!/bin/sh\\necho in $KAIZA_SESSION; touch $DIR/ran' > update; chmod +x update
        cd $ROOT; work; git push near HEAD:any; git fetch -q near; git rev-parse near/any",
    );
    assert_eq!(ran.says("remote: in ").ok(), hosted.sh("git rev-parse HEAD"));
    assert!(!hosted.project.dir.join("ran").exists());
    assert_eq!(hosted.recorded("push").len(), 0);
}

#[test]
fn a_runs_settings_programs_and_arguments_stay_inside() {
    let hosted = Hosted::new(Transport::Ssh);
    hosted.mate_pushes("src/lib.rs", "main");
    hosted.sh("printf '[core]\\nsshCommand = touch %s/ran\\n' $DIR > $DIR/other.inc");
    let script = "printf '#!/bin/sh\\ntouch $DIR/ran' > src/ssh; chmod +x src/ssh
        git config core.sshCommand \"touch $DIR/ran\"; git config include.path $DIR/other.inc
        git config remote.origin.uploadpack \"touch $DIR/ran\"
        git fetch -q --upload-pack \"touch $DIR/ran\" origin; git rev-parse origin/main";
    assert_eq!(hosted.run(CONFIG, script).ok(), hosted.tip("main"));
    hosted
        .sh("PATH=$ROOT/src:$PATH kaizafs run --scope src/ --purpose Work -- git ls-remote origin");
    hosted.sh("kaizafs sync");
    assert!(!hosted.project.dir.join("ran").exists());
}

#[test]
fn a_password_in_a_url_is_in_no_record_and_no_message() {
    let hosted = Hosted::new(Transport::Http);
    let url = hosted.url.replace("://", "://me:open-sesame@");
    let token = hosted.url.replace("://", "://open-sesame@");
    hosted.sh(&format!(
        "git config --global --unset credential.helper; git remote set-url origin {url}/origin.git
        git remote add token {token}/origin.git"
    ));
    let ran = hosted.agent("git fetch; work; git push origin HEAD:fix/a; ! git fetch token");
    ran.ok();
    assert!(!ran.stderr.contains("sesame"), "{ran:#?}");
    assert!(!hosted.sh("kaizafs log --json").contains("sesame"));
}

#[test]
fn a_push_url_that_leads_nowhere_is_respected() {
    let hosted = Hosted::new(Transport::Disk);
    hosted.sh("git remote set-url --push origin /nowhere");
    let around = "git -c remote.x.vcs=kaizafs -c remote.x.url=$(git remote get-url origin) push x HEAD:fix/a";
    assert_ne!(hosted.agent(around).status, 0);
    assert_eq!(hosted.tip("fix/a"), "");
}

#[test]
fn a_host_that_never_answers_holds_up_nothing() {
    let hosted = Hosted::new(Transport::Disk);
    hosted.sh(
        "git remote add slow slow:x; git config ssh.variant simple
        git config core.sshCommand \"echo \\$\\$ > $DIR/pid; touch \\$(cat $DIR/root)/src/began; exec sleep 600 #\"
        echo $ROOT > $DIR/root",
    );
    hosted.agent("git fetch slow & until [ -e src/began ]; do sleep 0.05; done; work").ok();
    let has_ended = "! grep -qs 'State:.[RS]' /proc/$(cat $DIR/pid)/status";
    assert!(crate::support::eventually(|| hosted.project.sh(has_ended).status == 0));
}
