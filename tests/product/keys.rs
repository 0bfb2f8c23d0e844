//! Approvers' keys.

use crate::support::Project;

const APPROVE: &str =
    "kaizafs plan approve --yes \"$(kaizafs plan new --purpose Try --scope src/)\"";

#[test]
fn only_an_approver_signs_and_old_approvals_outlast_their_key() {
    let project = Project::new();
    let plan = project.approve("src/");
    let first =
        project.sh("kaizafs key list --json").json()[0]["fingerprint"].as_str().unwrap().to_owned();
    project.sh("ssh-keygen -q -t ecdsa -N '' -f ../second").ok();
    project.sh(&format!("{APPROVE} --key ../second")).refused("ROLE_VIOLATION");
    project.sh(&format!("kaizafs key remove {first}")).exits(2).says("only approver");
    project.sh("kaizafs key add ../second").exits(2).says("not an SSH public key");

    project
        .sh(&format!("kaizafs key add ../second.pub && kaizafs key remove {first} --key ../second"))
        .ok();
    project.sh(APPROVE).refused("ROLE_VIOLATION");
    project.sh(&format!("{APPROVE} --key ../second && kaizafs verify")).ok();
    project.mount(&format!("--plan {plan}"));
    project.inside("echo x >> src/a.txt").ok();
}

#[test]
fn a_key_with_a_passphrase_works() {
    let project = Project::bare();
    project.sh("ssh-keygen -q -t ed25519 -N sesame -f ../key; printf '#!/bin/sh\\necho $PHRASE' > ../ask; chmod +x ../ask").ok();
    let with = |phrase: &str, script: &str| {
        project.sh(&format!(
            "export SSH_ASKPASS=$DIR/ask SSH_ASKPASS_REQUIRE=force PHRASE={phrase}; {script}"
        ))
    };
    with("sesame", "kaizafs init --key ../key").ok();
    with("wrong", APPROVE).exits(2).says("did not sign");
    with("sesame", &format!("{APPROVE} && kaizafs verify")).ok();
}

#[test]
fn a_key_in_an_agent_works() {
    let project = Project::bare();
    let script = format!(
        "ssh-add -q ../key && rm ../key && kaizafs init --key ../key.pub && {APPROVE} && kaizafs verify"
    );
    project.sh(&format!("ssh-keygen -q -t rsa -b 2048 -N '' -f ../key && ssh-agent -a $DIR/agent bash -c '{script}'")).ok();
}

#[test]
fn the_secret_can_be_rotated() {
    let project = Project::new();
    let file = project.store().join("bootstrap-secret");
    let old = std::fs::read(&file).unwrap();
    project.sh("kaizafs key rotate-secret && kaizafs verify").ok();
    assert_ne!(std::fs::read(&file).unwrap(), old);
    assert!(project.ledger().iter().any(|entry| entry["tool"] == "rotate_secret"));
}
