//! Proposing, approving and ending plans.

use std::fs;

use kaizafs::types::Digest;

use crate::support::{Project, Ran, plan_text};

fn approve(project: &Project, bytes: impl AsRef<[u8]>) -> Ran {
    fs::write(project.dir.join("p.md"), bytes).unwrap();
    project.sh("kaizafs plan approve --yes ../p.md")
}

#[test]
fn a_complete_plan_is_stored_byte_for_byte_and_once() {
    let project = Project::new();
    let text = format!("\u{feff}{}", plan_text("\"src/my café/\"", "").replace('\n', "\r\n"));
    let id = approve(&project, &text).ok();
    assert_eq!(id, Digest::of(&text).to_string());
    assert_eq!(project.read(&format!("docs/plans/{id}.md")), text);
    assert_eq!(project.sh(&format!("kaizafs plan show {}", id[..6].to_uppercase())).stdout, text);
    let ledger = project.ledger();
    assert_eq!(approve(&project, &text).ok(), id);
    assert_eq!(project.ledger(), ledger);

    project.mount(&format!("--plan {}", &id[..8]));
    project.inside("mkdir 'src/my café' && echo x > 'src/my café/é f.txt'").ok();
    assert_eq!(project.read("src/my café/é f.txt"), "x\n");
}

#[test]
fn a_proposal_is_completed_and_approving_it_again_changes_nothing() {
    let project = Project::new();
    let text = "---\nstatus: draft\nscope: src/\ndescription: Tidy up\n---\nWords.\n";
    let id = approve(&project, text).says("Covers:  3 files").ok();
    assert_eq!(project.sh(&format!("sha256sum < docs/plans/{id}.md")).ok(), format!("{id}  -"));
    assert_eq!(approve(&project, text).ok(), id);
    assert_eq!(project.sh("kaizafs plan list --json").json().as_array().unwrap().len(), 2);
}

#[test]
fn approve_shows_what_it_signs_and_waits_for_a_yes() {
    let project = Project::new();
    fs::write(project.dir.join("p.md"), plan_text("src/, .mcp.json", "") + "\x1b[2Jhidden\n")
        .unwrap();
    let declined = project.sh("echo n | kaizafs plan approve ../p.md");
    declined
        .exits(1)
        .says("PURPOSE: Try things out")
        .says("protected paths")
        .says("\\u{1b}[2Jhidden");
    assert_eq!(declined.stdout, "");
    project.sh("kaizafs plan approve ../p.md").exits(1).says("--yes");
    assert_eq!(project.sh("echo y | kaizafs plan approve ../p.md").ok().len(), 64);
}

#[test]
fn a_broken_plan_is_named_by_file_and_line_and_changes_nothing() {
    let project = Project::new();
    let (tree, ledger) = (project.tree(), project.ledger());
    let token = format!("ghp_{}", "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8");
    for (text, status, said) in [
        (plan_text("../outside", ""), 2, "p.md:3"),
        (plan_text("src/", "EXPIRE: 2099-01-01"), 2, "p.md:7"),
        (plan_text("NO_SUCH_DOMAIN", ""), 2, "NO_SUCH_DOMAIN"),
        (plan_text("src/", "ALLOW: [stub.nothing]"), 2, "stub.nothing"),
        (plan_text("src/", "KIND: operator"), 2, "KIND"),
        ("---\nSTATUS: APPROVED\nPURPOSE: Something\n---\n".into(), 2, "SCOPE"),
        (plan_text("src/", "") + &"x".repeat(2 << 20), 2, "limit"),
        (plan_text("src/", "") + "TBD\n", 1, "p.md:11"),
        (plan_text("src/", "EXPIRES: 2026-02-01"), 1, "PLAN_LINT_FAILED"),
        (plan_text("src/", "") + &format!("Use {token}.\n"), 1, "credential"),
    ] {
        assert!(!approve(&project, &text).exits(status).says(said).stderr.contains(&token));
        project.sh("kaizafs plan lint ../p.md").exits(status).says(said);
    }
    project.sh("kaizafs plan new --purpose Try --scope /etc").exits(2).says("/etc");
    assert_eq!((project.tree(), project.ledger()), (tree, ledger));
}

#[test]
fn an_ending_takes_effect_at_once_on_open_files_too() {
    for ending in ["close", "revoke"] {
        let (project, plan) = Project::mounted("src/");
        let script = format!("exec 3>>src/a.txt; kaizafs plan {ending} {plan}; echo late >&3");
        project.inside(&script).refused("PLAN_NOT_ACTIVE").says(ending);
        project.inside("echo x > src/new.txt").refused("PLAN_NOT_ACTIVE");
        assert_eq!(project.read("src/a.txt"), "one\ntwo\n");
        project.sh(&format!("kaizafs plan {ending} {plan} && kaizafs verify")).ok();
    }
}

#[test]
fn a_verdict_that_close_has_returned_stands() {
    let (project, plan) = Project::mounted("src/");
    // The plan is revoked while a duplicate keeps the file from being released.
    let script = format!(
        "python3 -c \"
import os, subprocess
fd = os.open('src/a.txt', os.O_WRONLY | os.O_TRUNC); os.write(fd, b'accepted'); os.dup(fd); os.close(fd)
subprocess.run('kaizafs -C $ROOT plan revoke {plan}', shell=True, check=True)\""
    );
    project.inside(&script).ok();
    assert_eq!(project.read("src/a.txt"), "accepted");
}

#[test]
fn a_plan_expires_while_a_session_runs() {
    let project = Project::new();
    project.mount("");
    let end = jiff::Timestamp::now().as_second() + 6;
    let plan = project
        .approve_with("src/", &format!("EXPIRES: {}", jiff::Timestamp::from_second(end).unwrap()));
    let script = format!(
        "kaizafs cite {plan} && echo early > src/b.txt && exec 3>>src/a.txt
        while (( $(date +%s) <= {end} )); do sleep 0.1; done; echo late >&3"
    );
    project.inside(&script).refused("PLAN_NOT_ACTIVE").says("expired");
    assert_eq!(project.landed(), ["write src/b.txt"]);
    project.sh("kaizafs plan list").says("expired");
}

#[test]
fn sessions_and_citations_follow_a_wider_plan() {
    let (project, plan) = Project::mounted("src/");
    project.inside(&format!("setfattr -n user.kaiza.plan -v {plan} locked")).ok();
    project
        .inside("echo x >> tests/a.py")
        .refused("OUT_OF_SCOPE")
        .says(&format!("kaizafs plan extend {} tests/a.py", &plan[..12]));
    project.sh(&format!("kaizafs plan extend {plan} tests/a.py")).ok();
    let widest = project.sh(&format!("kaizafs plan extend {plan} locked/")).ok();
    project.inside("echo x >> tests/a.py && echo x >> locked/a.txt && echo x >> src/a.txt").ok();
    let under: Vec<_> = project
        .ledger()
        .into_iter()
        .filter(|entry| entry["result"] == "ok" && entry["tool"] == "write")
        .collect();
    assert!(under.len() == 3 && under.iter().all(|entry| entry["plan_hash"] == widest));

    project.sh(&format!("kaizafs plan revoke {plan}")).says(&widest[..12]);
    project.inside("echo x >> src/a.txt").refused("PLAN_NOT_ACTIVE");
    approve(&project, plan_text("src/", &format!("SUPERSEDES: {widest}")))
        .refused("PLAN_NOT_ACTIVE");
}

#[test]
fn a_domain_means_what_it_did_when_the_plan_was_approved() {
    let project = Project::new();
    project.set_policy("domains: {CODE: [src/]}");
    project.mount(&format!("--plan {}", project.approve("CODE")));
    project.set_policy("domains: {CODE: [src/, locked/]}");
    project.inside("echo x >> src/a.txt").ok();
    project.inside("echo x >> locked/a.txt").refused("OUT_OF_SCOPE");
}

#[test]
fn a_workspaces_package_brings_the_lock_file_above_it() {
    let project = Project::new();
    project.sh("mkdir -p packages/ui; echo {} | tee package.json packages/ui/package.json").ok();
    project.sh("echo old > pnpm-lock.yaml").ok();
    let lock = |scope| {
        project.sh(&format!(
            "kaizafs run --scope {scope} --purpose Add -- sed -i '$a x' pnpm-lock.yaml"
        ))
    };
    lock("src/").refused("OUT_OF_SCOPE");
    lock("packages/ui/").ok();
    lock("packages").ok();
}

#[test]
fn a_save_through_a_name_with_a_uuid_needs_only_the_files_own_scope() {
    let (project, _) = Project::mounted("src/a.txt");
    let staged = "src/a.txt.3b241101-e2bb-4255-8caf-4136c566a962.tmp";
    project.inside(&format!("echo new > {staged} && mv {staged} src/a.txt")).ok();
    assert_eq!(project.landed(), ["write src/a.txt"]);
}
