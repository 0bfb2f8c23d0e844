//! What `verify` finds beyond the chain, and `recover` and `gc`.

use kaizafs::ledger::{Entry, Filter, Home, Tool};
use kaizafs::types::RelPath;
use kaizafs::workspace::{Site, Workspace};

use crate::support::Project;
use crate::{planned, session, verified};

/// Has the device itself seal a copy of the newest write, changed.
fn record_again(project: &Project, change: impl FnOnce(&mut Entry)) {
    let site = Site::find(&Home::at(project.dir.join("kaiza")), &project.root).unwrap();
    let workspace = Workspace::open(site).unwrap();
    let writes = Filter { tool: Some(Tool::Write), ..Filter::default() };
    let mut entry = workspace.query.entries(&writes).unwrap().remove(0);
    change(&mut entry);
    workspace.ledger.lock().unwrap().append(&mut [entry]).unwrap();
    workspace.signing.seal().unwrap();
}

#[test]
fn a_sealed_change_with_no_authority_fails_verify() {
    let (project, options) = planned("src/");
    session(&project, &options, "echo x >> src/a.txt");
    record_again(&project, |entry| entry.path = Some(RelPath::ROOT.join("locked/a.txt")));
    project.sh("kaizafs verify").exits(1).says("refused locked/a.txt (OUT_OF_SCOPE)");
    record_again(&project, |entry| entry.plan_hash = None);
    project.sh("kaizafs verify").says("PLAN_CITATION_MISSING");
    project.sh(&format!("kaizafs plan close {}", &options[7..])).ok();
    record_again(&project, |_| {});
    project.sh("kaizafs verify").says("no authority that was in force");
}

#[test]
fn all_that_the_gates_let_land_verifies() {
    let (project, options) = planned("src/deep/er/, src/a.txt");
    let work = "mkdir -p src/deep/er docs/planning; touch src/deep src/a.txt; echo idea > docs/planning/a.md
        git config user.name Other; git init -q src/deep/er/sub; mv src/a.txt src/deep/er/; mkfifo src/deep/er/fifo
        echo '// TODO: later' > src/deep/er/stub.rs || true";
    session(&project, &options, work);
    let refused =
        project.ledger().into_iter().rfind(|entry| entry["code"] == "STUB_DETECTED").unwrap();
    project.sh(&format!("kaizafs review --accept {}", refused["seq"])).ok();
    project
        .sh("kaizafs run --observe -- sh -c 'echo x >> locked/a.txt'; kaizafs key rotate-secret")
        .ok();
    let nested =
        "git worktree add -q trees/w; cd trees/w; echo x >> src/a.txt; git commit -qam Nested";
    let (second, options) = planned("src/, trees/");
    session(&second, &options, nested);
    second.sh("kaizafs verify --git main..w").says("planned      src/a.txt").ok();
    verified(&project);
}

#[test]
fn a_damaged_version_fails_verify_until_its_loss_is_recorded() {
    let (project, options) = planned("src/");
    session(&project, &options, "echo x >> src/a.txt");
    let pack = project.store().join("versions.pack");
    let mut bytes = std::fs::read(&pack).unwrap();
    let at = bytes.windows(4).position(|window| window == b"two\n").unwrap();
    bytes[at] ^= 1;
    std::fs::write(pack, bytes).unwrap();
    project.sh("kaizafs verify").exits(1).says("the store lacks a version");
    project.sh("kaizafs recover").says("are lost").ok();
    session(&project, &options, "echo y >> src/a.txt");
    verified(&project);
}

#[test]
fn a_damaged_ledger_is_kept_and_continued_and_a_running_mount_goes_on() {
    for (damage, keeps_the_last) in [
        ("sed -i '/first.txt/s/first/frost/'", true),
        ("sed -i '/first.txt/,$d'", false),
        ("sed -i '/first.txt/s/^/x/'", true),
    ] {
        let (project, options) = planned("src/");
        let other = project.approve("locked/");
        session(&project, &options, "echo x > src/first.txt");
        project.sh(&format!("kaizafs plan revoke {other}")).ok();
        let last = session(&project, &options, "echo x > src/last.txt");
        project.mount(&options);
        let (ledger, store) = (project.ledger_path(), project.store());
        project
            .sh(&format!(
                "kaizafs export ../sealed; {damage} {0}; cp {0} ../damaged",
                ledger.display()
            ))
            .ok();
        project.sh("kaizafs verify").exits(1);

        project.sh("kaizafs recover").says("signed continuation").ok();
        project.sh(&format!("cmp ../damaged {}/evidence/*", store.display())).ok();
        verified(&project).says("continued 1 time");
        project.inside("echo x >> src/a.txt").ok();
        project
            .sh(&format!(
                "kaizafs plan list --json | jq -r '.[] | select(.id == \"{other}\") | .status'"
            ))
            .says("revoked");
        project.sh("kaizafs log --json | grep frost").exits(1);
        assert_eq!(
            project.sh(&format!("kaizafs undo --session {last} --yes")).status == 0,
            keeps_the_last
        );
        project.unmount();
        project.sh("kaizafs export ../out; cd ../out; bash verify.sh audit-log.jsonl $(cat workspace-id)").ok();
    }
}

#[test]
fn recover_rebuilds_indexes_a_pin_and_the_stores_copy_of_a_plan() {
    let (project, options) = planned("src/");
    session(&project, &options, "echo x >> src/a.txt");
    let (store, landed) = (project.store(), project.landed());
    let overwrite = "for f in *.index *.index-wal; do dd if=/dev/urandom of=$f bs=4096 seek=2 count=30 conv=notrunc; done";
    for damage in [overwrite, "rm ledger/*.pin", &format!("rm documents/{}", &options[7..])] {
        project.sh(&format!("cd {}; {damage}", store.display())).ok();
        project.sh("kaizafs recover").ok();
        verified(&project);
        assert_eq!(project.landed(), landed);
    }
    project
        .sh(&format!("sed -i 1d {}; kaizafs recover", project.ledger_path().display()))
        .exits(3)
        .says("backup");
}

#[test]
fn gc_drops_only_the_old_versions_of_ended_plans() {
    let (project, ended) = planned("src/");
    let active = format!("--plan {}", project.approve("locked/"));
    let random = "head -c 300000 /dev/urandom";
    session(
        &project,
        &ended,
        &format!(
            "{random} > src/x.bin; cp src/x.bin $DIR/shared; {random} > src/x.bin; {random} > src/x.bin"
        ),
    );
    session(&project, &active, "cp $DIR/shared locked/y.bin");
    let removal = session(&project, &active, "rm locked/y.bin");
    project.sh(&format!("kaizafs plan close {}", &ended[7..])).ok();
    assert_eq!(project.sh("kaizafs gc --json").json()["freed_bytes"], 0);

    project.set_policy("retention_days: 0");
    project.mount("");
    project.sh("kaizafs gc").refused("SESSION_LOCKED");
    project.unmount();
    let before = project.ledger();
    let freed = project.sh("kaizafs gc --json").json()["freed_bytes"].as_u64().unwrap();
    assert!((300_000..330_000).contains(&freed), "{freed}");
    assert!(project.ledger().starts_with(&before));
    verified(&project);
    project
        .sh(&format!("kaizafs undo --session {removal} --yes && cmp locked/y.bin ../shared"))
        .ok();
    let last = before.iter().rfind(|entry| entry["path"] == "src/x.bin").unwrap();
    project
        .sh(&format!("kaizafs undo --entry {} --yes", last["seq"]))
        .exits(2)
        .says("no longer has");
}
