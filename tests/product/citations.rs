//! Citations and roles.

use crate::support::{Project, plan_text};

#[test]
fn each_way_of_citing_works_and_outlasts_the_mount() {
    for cite in [
        "setfattr -n user.kaiza.plan -v $id src",
        "setfattr -n user.kaiza.plan -v ${id:0:8} src/a.txt",
        "echo $id > src/.kaiza-plan",
        "printf '\\xef\\xbb\\xbf%s\\r\\n' ${id^^} > src/a.txt.kaiza-plan",
        "printf ${id:0:10} > .kaiza-plan",
        "echo $id > $ROOT/src/a.txt.kaiza-plan",
        "kaizafs cite $id src",
        "kaizafs -C $ROOT cite $id $M/src/a.txt",
    ] {
        let project = Project::new();
        let plan = project.approve("src/");
        project.mount("");
        project.inside("echo x >> src/a.txt").refused("PLAN_CITATION_MISSING");
        project.inside(&format!("id={plan}; {cite} && sed -i s/one/1/ src/a.txt")).ok();
        project.unmount();
        project.mount("");
        project.inside("sed -i s/two/2/ src/a.txt").ok();
        assert_eq!(project.read("src/a.txt"), "1\n2\n", "{cite}");
        assert_eq!(project.sh("git status --porcelain").ok(), "M src/a.txt");
    }
}

#[test]
fn each_way_of_clearing_one_works() {
    let project = Project::new();
    let plan = project.approve("src/");
    project.mount("");
    for (cite, clear) in [
        ("setfattr -n user.kaiza.plan -v $id src", "setfattr -x user.kaiza.plan src"),
        ("echo $id > src/.kaiza-plan", "rm src/.kaiza-plan"),
        ("kaizafs cite $id src", "kaizafs cite --clear"),
    ] {
        project
            .inside(&format!("id={plan}; {cite} && kaizafs cite --list"))
            .says(&format!("{plan}  src"));
        assert_eq!(project.inside("getfattr --only-values -n user.kaiza.plan src").ok(), plan);
        project.inside(&format!("{clear}; echo x >> src/a.txt")).refused("PLAN_CITATION_MISSING");
    }
}

#[test]
fn the_nearest_usable_citation_wins() {
    let project = Project::new();
    let (wide, narrow, own) =
        (project.approve("src/"), project.approve("src/lib.rs"), project.approve("src/, tests/"));
    project.mount(&format!("--plan {own}"));
    project.inside(&format!("kaizafs cite {wide} src && kaizafs cite {narrow} src/a.txt")).ok();
    project.inside("echo x >> src/a.txt").refused("OUT_OF_SCOPE").says(&narrow[..12]);
    project
        .inside(&format!(
            "kaizafs plan close {narrow} && echo x >> src/a.txt && echo x >> tests/a.py"
        ))
        .ok();
    let landed = project
        .ledger()
        .into_iter()
        .filter(|entry| entry["tool"] == "write" && entry["result"] == "ok");
    assert_eq!(landed.map(|entry| entry["plan_hash"].clone()).collect::<Vec<_>>(), [wide, own]);
}

#[test]
fn a_sessions_own_plans_add_up() {
    let project = Project::new();
    project.mount(&format!(
        "--plan {} --plan {}",
        project.approve("src/"),
        project.approve("tests/")
    ));
    project.inside("echo x >> src/a.txt && echo x >> tests/a.py && mv tests/b.py src/").ok();
    project.inside("echo x >> locked/a.txt").refused("OUT_OF_SCOPE");
}

#[test]
fn a_closed_plans_citation_yields_to_the_next_sessions_plan() {
    let project = Project::new();
    let (first, second) = (project.approve("src/"), project.approve("src/"));
    project.mount("");
    project
        .inside(&format!("setfattr -n user.kaiza.plan -v {first} . && kaizafs plan close {first}"))
        .ok();
    project.inside("echo x >> src/a.txt").refused("PLAN_NOT_ACTIVE");
    project.unmount();
    project.mount(&format!("--plan {second}"));
    project.inside("echo x >> src/a.txt").ok();
    assert_eq!(
        project.ledger().iter().rfind(|entry| entry["tool"] == "write").unwrap()["plan_hash"],
        second
    );
}

#[test]
fn citing_what_is_not_an_active_plan_fails_at_once() {
    let project = Project::new();
    let closed = project.approve("src/");
    project.sh(&format!("kaizafs plan close {closed} && mkdir docs/planning")).ok();
    std::fs::write(project.root.join("docs/planning/p.md"), plan_text("src/", "")).unwrap();
    let unsigned = project.sh("sha256sum docs/planning/p.md | cut -c-64").ok();
    project.mount("");
    for (id, code) in [
        (closed.as_str(), "PLAN_NOT_ACTIVE"),
        (&unsigned, "PLAN_NOT_APPROVED"),
        ("abcdef123456", "PLAN_NOT_FOUND"),
    ] {
        project.inside(&format!("setfattr -n user.kaiza.plan -v {id} src")).refused(code);
        project
            .inside(&format!("echo {id} > src/.kaiza-plan"))
            .refused(code)
            .says("src/.kaiza-plan:1");
        project.sh(&format!("kaizafs cite {id}")).exits(1).refused(code);
        project
            .sh(&format!("mkdir -p ../n; kaizafs mount ../n --plan {id}"))
            .exits(1)
            .refused(code);
        project
            .inside(&format!("echo {id} > $ROOT/.kaiza-plan; echo x >> src/a.txt"))
            .refused(code);
        project.sh("rm .kaiza-plan").ok();
    }
    project
        .inside("echo the login plan > src/.kaiza-plan")
        .refused("PLAN_NOT_FOUND")
        .says("not a plan id");
    assert_eq!(project.inside("kaizafs cite --list; ls -A src").ok(), "a.txt\nlib.rs\nold.rs");
}

#[test]
fn copying_a_file_does_not_copy_its_citation() {
    let project = Project::new();
    let (narrow, own) = (project.approve("src/a.txt"), project.approve("src/"));
    project.mount(&format!("--plan {own}"));
    project
        .inside(&format!(
            "setfattr -n user.kaiza.plan -v {narrow} src/a.txt && cp -a src/a.txt src/b.txt"
        ))
        .ok();
    assert_eq!(project.inside("kaizafs cite --list").ok(), format!("{narrow}  src/a.txt"));
}

#[test]
fn each_role_may_do_its_part() {
    let project = Project::new();
    let plan = project.approve("src/, docs/");
    for (role, proposes, writes) in [
        ("agent", true, true),
        ("planner", true, false),
        ("antigravity", true, false),
        ("executor", false, true),
        ("Windsurf", false, true),
        ("auditor", false, false),
    ] {
        project.mount(&format!("--role {role} --plan {plan}"));
        for (may, script) in [
            (proposes, format!("kaizafs plan new --purpose 'By {role}' --scope src/")),
            (proposes, format!("echo Idea > docs/planning/{role}.md")),
            (writes, "echo x >> src/a.txt".into()),
        ] {
            let ran = project.inside(&script);
            _ = if may { ran.exits(0) } else { ran.refused("ROLE_VIOLATION") };
        }
        assert_eq!(
            project.inside("mkdir -p target && touch target/x").status == 0,
            role != "auditor"
        );
        project.unmount();
    }
}

#[test]
fn a_proposal_needs_no_plan() {
    let project = Project::new();
    project.mount("");
    project.inside("mkdir -p docs/planning && echo Idea > docs/planning/idea.md").ok();
    project.inside("echo 'echo x' > docs/planning/run.sh").refused("PLAN_CITATION_MISSING");
    project.sh("kaizafs status").says("proposal    docs/planning/idea.md");
}

#[test]
fn cited_by_names_the_only_role() {
    let project = Project::new();
    project
        .sh(&format!("kaizafs cite {}", project.approve_with("src/", "CITED_BY: executor")))
        .ok();
    project.mount("");
    project.mount_at("e", "--role executor");
    project.inside("echo x >> src/a.txt").refused("ROLE_VIOLATION");
    project.sh("echo x >> ../e/src/a.txt").ok();
}

#[test]
fn an_operator_passes_all_but_the_sealed_zone_and_no_one_else_may_use_the_plan() {
    let project = Project::new();
    project.sh("mkdir ../m; kaizafs mount ../m --role operator").exits(2).says("--purpose");
    project.mount("--role operator --purpose 'Pull main'");
    project.inside("echo '// TODO' >> src/lib.rs && echo {} > .mcp.json && rm locked/a.txt").ok();
    project.inside("rm -f docs/plans/*.md").refused("IMMUTABLE");
    let plan = project.sh("kaizafs status --json").json()["sessions"][0]["plans"][0]
        .as_str()
        .unwrap()
        .to_owned();
    project.mount_at("n", "");
    project.sh(&format!("setfattr -n user.kaiza.plan -v {plan} ../n")).refused("ROLE_VIOLATION");
    project.unmount();
    assert_eq!(project.sh(&format!("kaizafs plan show --json {plan}")).json()["status"], "closed");
    project.sh("kaizafs verify").ok();
}
