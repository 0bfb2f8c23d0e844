//! `sync` over the network.

use super::{Hosted, Transport};

fn syncs_and_joins(transport: Transport) {
    let hosted = Hosted::new(transport);
    hosted.project.approve("src/");
    let trust = hosted.sh("kaizafs sync > /dev/null; kaizafs status --json | jq -r .trust");
    assert_ne!(hosted.tip(&format!("refs/kaiza/{trust}")), "");
    let joined = hosted.sh(&format!(
        "cd $DIR/mate; git config include.path ~/work.inc; git remote set-url origin {}/origin.git
        export KAIZA_HOME=$DIR/mates-home; kaizafs join --trust {trust}; kaizafs plan list",
        hosted.url
    ));
    assert!(joined.contains("Try things out"), "{joined}");
}

#[test]
fn over_ssh_with_a_key_from_a_conditional_include() {
    syncs_and_joins(Transport::Ssh);
}

#[test]
fn over_http() {
    syncs_and_joins(Transport::Http);
}

#[test]
fn a_changed_url_must_be_accepted() {
    let hosted = Hosted::new(Transport::Disk);
    hosted.sh("kaizafs sync; git init -q --bare $DIR/moved.git");
    for change in [
        "git remote set-url --push origin $DIR/moved.git",
        "git remote remove origin; git remote add new $DIR/moved.git",
    ] {
        hosted.sh(change);
        hosted.project.sh("kaizafs sync").refused("SYNC_REFUSED").says("moved.git");
    }
    assert_eq!(hosted.sh("git -C $DIR/moved.git for-each-ref"), "");
    hosted.sh("kaizafs sync --accept-url; kaizafs sync");
    assert_ne!(hosted.sh("git -C $DIR/moved.git for-each-ref"), "");
}
