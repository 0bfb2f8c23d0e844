//! Plans and history cannot be changed through a mount, and a change around it is detected.

use crate::support::Project;

#[test]
fn no_operation_changes_a_plan_the_ledger_or_governance() {
    let project = Project::new();
    let plan = project.approve("src/");
    project.mount("--role operator --purpose 'Try everything'");
    let before = project.tree();
    let is_root = rustix::process::geteuid().is_root();
    for file in [
        format!("docs/plans/{plan}.md"),
        format!(".kaiza/plans/{plan}/plan.md"),
        ".kaiza/audit-log.jsonl".into(),
        ".kaiza/governance.json".into(),
        ".kaiza/ROOT".into(),
    ] {
        for script in [
            "echo x > $F",
            "echo x >> $F",
            "truncate -s 0 $F",
            "python3 -c \"import os; os.truncate('$F', 0)\"",
            "python3 -c \"import os; os.open('$F', os.O_RDONLY | os.O_TRUNC)\"",
            "sed -i 1d $F",
            "chmod 666 $F",
            "touch -c -d 2001-01-01 $F",
            "setfattr -n user.x -v 1 $F",
            "rm -f $F",
            "mv $F src/moved",
            "mv $F $F~",
            "mv -f src/a.txt $F",
            "ln $F src/link",
            "ln -sf /etc/hostname $F",
            "mv $(dirname $F) elsewhere",
            "chmod 700 $(dirname $F)",
        ] {
            let ran = project.inside(&format!("F={file}; {script}"));
            // For anyone else the kernel refuses a read-only file first.
            _ = if is_root { ran.refused("IMMUTABLE") } else { ran.says("Permission denied") };
        }
    }
    for script in [
        "mv docs elsewhere",
        "rm -rf docs .kaiza",
        "mkdir .kaiza/new",
        "touch docs/plans/$(printf %064d 1).md",
    ] {
        project.inside(script).refused("IMMUTABLE");
    }
    assert_eq!(project.tree(), before);
    project.inside("echo Notes > docs/plans/notes.md && kaizafs verify").ok();
}

#[test]
fn a_change_around_the_mount_stops_writes_until_recover() {
    let (project, plan) = Project::mounted("src/");
    let other = project.approve("tests/");
    let before = project.tree();
    let edit = |filter: &str| {
        format!("jq '{filter}' .kaiza/governance.json > ../g && cp ../g .kaiza/governance.json")
    };
    for (damage, code) in [
        (
            format!("chmod u+w docs/plans/{plan}.md; echo more >> docs/plans/{plan}.md"),
            "PLAN_HASH_MISMATCH",
        ),
        (format!("rm -f docs/plans/{plan}.md"), "BROKEN_PLAN_REFERENCE"),
        (edit(&format!(".plan_index.\"{plan}\".status = \"REVOKED\"")), "PLAN_STATUS_MISMATCH"),
        (edit(&format!("del(.plan_index.\"{plan}\")")), "PLAN_STATUS_MISMATCH"),
        (edit(".bootstrap_enabled = true"), "GOVERNANCE_CORRUPTED"),
        ("echo '{broken' > .kaiza/governance.json".into(), "GOVERNANCE_CORRUPTED"),
        ("rm .kaiza/governance.json".into(), "GOVERNANCE_CORRUPTED"),
    ] {
        project.sh(&damage).ok();
        project.inside("echo x >> src/a.txt").refused(code).says("kaizafs recover");
        assert_eq!(project.inside("cat src/a.txt").ok(), "one\ntwo");
        project.sh("kaizafs verify").exits(1);
        project.sh("kaizafs status").says("PROBLEM");
        project.sh("kaizafs recover && kaizafs verify").says("Put right").ok();
        assert_eq!(project.tree(), before);
        project.inside(": >> src/a.txt").ok();
    }

    project.unmount();
    project
        .sh(&format!(
            "chmod u+w docs/plans/{other}.md; sed -i s/tests/locked/ docs/plans/{other}.md"
        ))
        .ok();
    project.mount(&format!("--plan {plan}"));
    project.inside("echo x >> src/a.txt").refused("SESSION_LOCKED").says(&other);
    project.sh("kaizafs recover").ok();
    project.inside("echo x >> src/a.txt").ok();
}

#[test]
fn approving_does_not_paper_over_an_altered_governance_file() {
    let project = Project::new();
    let plan = project.approve("src/");
    let proposal = project.sh("kaizafs plan new --purpose More --scope tests/").ok();
    project.sh("echo '{broken' > .kaiza/governance.json").ok();
    project.sh(&format!("kaizafs plan approve --yes {proposal}")).refused("GOVERNANCE_CORRUPTED");
    project.sh(&format!("kaizafs plan revoke {plan}")).ok();
    assert_eq!(project.read(".kaiza/governance.json"), "{broken\n");
}

#[test]
fn a_duplicated_plan_file_has_no_authority_and_recover_removes_it() {
    let project = Project::new();
    let plan = project.approve("src/");
    let before = project.tree();
    project
        .sh(&format!("cp docs/plans/{plan}.md docs/plans/copy.md; kaizafs verify"))
        .exits(0)
        .says("copy.md is a copy");
    let fake = "0".repeat(64);
    project
        .sh(&format!("cp docs/plans/{plan}.md docs/plans/{fake}.md; kaizafs verify"))
        .exits(1)
        .says(&fake);
    project.sh(&format!("kaizafs cite {fake}")).refused("PLAN_NOT_APPROVED");
    project.sh("kaizafs recover && kaizafs verify").ok();
    assert_eq!(project.tree(), before);
    project.sh("kaizafs recover").says("Nothing needs recovering");
}
