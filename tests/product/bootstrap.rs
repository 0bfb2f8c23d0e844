//! Bootstrap, and each of its codes.

use std::fs;

use kaizafs::sign::Secret;
use kaizafs::types::Digest;

use crate::support::{Project, Ran, plan_text};

const SECRET: &str = "c2VlZHMtdGVzdC12ZWN0b3I=";

fn payload(age_ms: i64, more: &str) -> String {
    let time = jiff::Timestamp::now().as_millisecond() - age_ms;
    format!(
        r#"{{"repoIdentifier":"demo","timestamp":{time},"nonce":"n1","action":"BOOTSTRAP_CREATE_FOUNDATION_PLAN"{more}}}"#
    )
}

fn script(project: &Project, plan: &str, payload: &str) -> String {
    fs::write(project.dir.join("plan.md"), plan).unwrap();
    let signature = Secret::new(SECRET).unwrap().sign(payload.as_bytes());
    format!("kaizafs bootstrap --plan $DIR/plan.md --payload '{payload}' --signature {signature}")
}

fn bootstrap(project: &Project, plan: &str, payload: &str) -> Ran {
    project.sh(&format!("KAIZA_BOOTSTRAP_SECRET={SECRET} {}", script(project, plan, payload)))
}

#[test]
fn it_happens_once_and_can_be_reproduced() {
    let project = Project::bare();
    let plan = plan_text("src/", "");
    let request = payload(0, &format!(r#","planHash":"{}""#, Digest::of(&plan)));
    bootstrap(&project, &plan, &request).ok();
    assert_eq!(project.read(&format!("docs/plans/{}.md", Digest::of(&plan))), plan);
    let governance: serde_json::Value =
        serde_json::from_str(&project.read(".kaiza/governance.json")).unwrap();
    assert_eq!(governance["bootstrap_enabled"], false);
    assert_eq!(governance["approved_plans_count"], 1);
    assert_eq!(governance["plan_index"][Digest::of(&plan).to_string()]["status"], "APPROVED");

    let ledger = project.ledger();
    assert_eq!(ledger[0]["tool"], "bootstrap_create_foundation_plan");
    assert_eq!(ledger[0]["detail"]["payload"], request);
    assert_eq!(
        ledger[0]["detail"]["signature"],
        Secret::new(SECRET).unwrap().sign(request.as_bytes()).to_string()
    );
    let trust = Digest::of(ledger[0]["statement"].as_str().unwrap()).to_string();
    assert_eq!(project.sh("kaizafs status --json").json()["trust"], trust);

    bootstrap(&project, &plan, &request).ok();
    assert_eq!(project.ledger(), ledger);
    bootstrap(&project, &plan_text("tests/", ""), &request).exits(1).refused("BOOTSTRAP_DISABLED");
    project.sh("kaizafs init --plan $DIR/plan.md").refused("BOOTSTRAP_DISABLED");
    project.sh("rm -r .kaiza").ok();
    bootstrap(&project, &plan, &payload(1, "")).refused("BOOTSTRAP_DISABLED");
}

#[test]
fn each_failure_has_its_code_and_changes_nothing() {
    let project = Project::bare();
    let (plan, before) = (plan_text("src/", ""), project.tree());
    project
        .sh(&script(&project, &plan, &payload(0, "")))
        .exits(1)
        .refused("BOOTSTRAP_SECRET_MISSING");
    project
        .sh(&format!("KAIZA_BOOTSTRAP_SECRET=other {}", script(&project, &plan, &payload(0, ""))))
        .refused("INVALID_BOOTSTRAP_SIGNATURE");
    let other_plan = format!(r#","planHash":"{}""#, Digest::of("other"));
    bootstrap(&project, &plan, &payload(0, &other_plan)).refused("INVALID_BOOTSTRAP_SIGNATURE");
    bootstrap(&project, &plan, &payload(0, "").replace("BOOTSTRAP_", ""))
        .refused("INVALID_BOOTSTRAP_SIGNATURE");
    bootstrap(&project, &plan, &payload(301_000, "")).refused("BOOTSTRAP_REQUEST_EXPIRED");
    bootstrap(&project, &plan, &payload(-400_000, "")).refused("BOOTSTRAP_REQUEST_EXPIRED");
    bootstrap(&project, &format!("{plan}\nTODO\n"), &payload(0, ""))
        .refused("PLAN_LINT_FAILED")
        .says("plan.md:12");
    bootstrap(&project, "no header", &payload(0, "")).refused("PLAN_LINT_FAILED");
    bootstrap(&project, &plan.replace("APPROVED", "DRAFT"), &payload(0, ""))
        .refused("FOUNDATION_PLAN_MUST_BE_APPROVED");
    bootstrap(&project, &plan, "{\"nonce\":\n1}").exits(2).says("--payload:2");
    assert_eq!(project.tree(), before);
    assert!(!project.dir.join("kaiza").exists());

    project
        .sh(&format!("mkdir -p docs/plans && echo x > docs/plans/{}.md", Digest::of(&plan)))
        .ok();
    bootstrap(&project, &plan, &payload(0, "")).refused("PLAN_ALREADY_EXISTS");
    project.sh("rm -r docs; mkdir .kaiza; echo '{broken' > .kaiza/governance.json").ok();
    bootstrap(&project, &plan, &payload(0, "")).refused("GOVERNANCE_CORRUPTED");
    project.sh("rm -r .kaiza").ok();
    bootstrap(&project, &plan, &payload(290_000, "")).ok();
}

#[test]
fn a_nonce_is_accepted_once() {
    let project = Project::bare();
    let script = script(&project, &plan_text("src/", ""), &payload(0, ""));
    let replay = format!(
        "export KAIZA_BOOTSTRAP_SECRET={SECRET}; {script} && mkdir ../other && cd ../other && {script}"
    );
    project
        .sh(&replay)
        .says("is now a kaizafs workspace")
        .refused("BOOTSTRAP_REQUEST_EXPIRED")
        .says("nonce");
}

#[test]
fn the_secret_can_lie_in_a_file_that_no_mount_shows() {
    let project = Project::bare();
    fs::create_dir(project.root.join(".kaiza")).unwrap();
    let file = format!("\u{feff}{{\"bootstrap_secret\": \"{SECRET}\"}}\r\n");
    fs::write(project.root.join(".kaiza/bootstrap_secret.json"), file).unwrap();
    project.sh(&script(&project, &plan_text("src/", ""), &payload(0, ""))).ok();
    assert_eq!(project.sh("stat -c %a .kaiza/bootstrap_secret.json").ok(), "600");
    project.mount("");
    project.inside("cat .kaiza/bootstrap_secret.json").exits(1).says("No such file");
    assert!(!project.inside("ls -A .kaiza").ok().contains("secret"));
}

#[test]
fn before_it_a_mount_refuses_every_governed_write() {
    let project = Project::bare();
    project.mount("");
    project.inside("echo x > src/a.txt").refused("NOT_BOOTSTRAPPED");
    project.inside("mkdir -p docs/planning").refused("NOT_BOOTSTRAPPED");
    assert_eq!(project.inside("cat src/a.txt").ok(), "one\ntwo");
    project.sh("kaizafs init").ok();
    project.sh(&format!("kaizafs cite {}", project.approve("src/"))).ok();
    project.inside("echo x > src/a.txt").ok();
    assert_eq!(project.refusals(), ["NOT_BOOTSTRAPPED src/a.txt", "NOT_BOOTSTRAPPED docs"]);
    project.sh("kaizafs verify").ok();
}
