//! One inbox for every worktree: accepting what was shown, saying no, and extending by choice.

use serde_json::Value;

use crate::pty::Terminal;
use crate::support::Project;

fn items(project: &Project) -> Vec<Value> {
    project.sh("kaizafs review --json").json().as_array().unwrap().clone()
}

/// The number of the one entry that waits.
#[track_caller]
fn only_seq(project: &Project) -> u64 {
    let items = items(project);
    assert_eq!(items.len(), 1, "{items:#?}");
    items[0]["seq"].as_u64().unwrap()
}

#[track_caller]
fn accept(project: &Project) {
    let said = project.sh(&format!("kaizafs review --accept {}", only_seq(project))).ok();
    assert_eq!(said, "Accepted, and landed.");
}

fn run(script: &str) -> String {
    format!(
        "kaizafs run --scope src/ --purpose Work -- sh -c {}",
        shlex::try_quote(script).unwrap()
    )
}

#[test]
fn accepting_lands_the_whole_file_however_it_was_written() {
    let (project, plan) = Project::mounted("src/");
    let writers = [
        "cp ../new F",
        "cat ../new > F",
        "tee F < ../new",
        "dd if=../new of=F bs=4096",
        "install -m644 ../new F",
        r#"cat > F <<< "$(cat ../new)""#,
        r#"python3 -c 'open("F", "w").write(open("../new").read())'"#,
        r#"python3 -c 'import shutil; shutil.copyfile("../new", "F")'"#,
        "sed -n p ../new > F",
        "cp ../new F.tmp.1.0123456789ab && mv F.tmp.1.0123456789ab F",
    ];
    for (number, writer) in writers.iter().enumerate() {
        let lines = if writer.contains("<<<") { 3 } else { 40_000 };
        project.sh(&format!("{{ echo '# TODO: later {number}'; seq {lines}; }} > ../new")).ok();
        let path = format!("src/f{number}.py");
        project.inside(&writer.replace('F', &path));
        project.inside(&format!("rm -f {path}.tmp.*")).ok();
        accept(&project);
        project.sh(&format!("cmp ../new {path}")).ok();
    }
    project.sh(&format!("kaizafs diff --plan {plan}")).says("+# TODO: later 9");
    project.sh(&format!("kaizafs undo --plan {plan} --yes && kaizafs verify")).ok();
    assert_eq!(project.sh("git status --porcelain").ok(), "");
}

#[test]
fn what_a_finished_run_could_not_change_waits_through_gc_and_lands() {
    let project = Project::new();
    project.set_policy("retention_days: 0");
    project.sh(&run("sed -i s/locked/better/ locked/a.txt; echo x > locked/a.txt"));
    project.sh("kaizafs gc").ok();
    project.sh("kaizafs review").says("-locked\n+better\n");
    let plan = items(&project)[0]["entry"]["plan_hash"].as_str().unwrap().to_owned();
    accept(&project);
    assert_eq!(project.read("locked/a.txt"), "better\n");
    project.sh(&format!("kaizafs diff --plan {plan}")).says("+better");
    project.sh("git commit -qam better && kaizafs verify --git HEAD~..HEAD").ok();

    project.sh(&run("rm locked/a.txt Cargo.toml"));
    project.sh("kaizafs review").says(": delete").says("-better").says("deletes 2 files");
    accept(&project);
    assert_eq!(project.sh("git status --porcelain").ok(), "D Cargo.toml\n D locked/a.txt");
    project.sh("kaizafs verify").ok();
}

#[test]
fn a_conflict_is_accepted_only_over_the_file_that_was_shown() {
    let (project, _) = Project::mounted("src/");
    let real = project.root.join("src/a.txt");
    let real = real.display();
    project.inside(&format!("{{ echo agent; echo person > {real}; }} > src/a.txt"));
    let seq = only_seq(&project);
    project.sh("kaizafs review").says("-person\n+agent\n");
    project.sh("echo unseen >> src/a.txt").ok();
    project.sh(&format!("kaizafs review --accept {seq}")).says("changed since this was shown");

    let mut review = Terminal::start(project.command("kaizafs review"));
    review.expect("-unseen").expect("[q]uit?");
    project.sh("echo later >> src/a.txt").ok();
    review.press("a").expect("changed since this was shown").finish();
    assert_eq!(project.read("src/a.txt"), "person\nunseen\nlater\n");
    accept(&project);
    assert_eq!(project.read("src/a.txt"), "agent\n");
}

#[test]
fn a_revoked_plans_change_is_not_accepted_unseen() {
    let (project, plan) = Project::mounted("src/");
    project.inside("sed -i '1i // TODO: x' src/lib.rs").refused("STUB_DETECTED");
    let seq = only_seq(&project);
    project.sh(&format!("kaizafs plan revoke {plan}")).ok();
    project.sh(&format!("kaizafs review --accept {seq}")).refused("PLAN_NOT_ACTIVE");
    project.sh("kaizafs review").says("Its plan has been revoked.");
    accept(&project);
}

#[test]
fn an_extension_takes_in_what_is_chosen_and_a_protected_path_only_by_name() {
    let (project, first) = Project::mounted("src/");
    let hook = "echo true > .git/hooks/pre-commit";
    project.inside(&format!("{hook}; echo x > a.new; echo x > b.new; echo x > '*'"));
    let extend = |items: &str| project.sh(&format!("kaizafs review --extend {first} {items}"));
    extend("c.new").says("`c.new` does not wait").says("a.new");
    let said = extend("a.new");
    assert!(said.stderr.contains("Adds:    a.new to its SCOPE"), "{said:?}");
    project.inside("echo x > a.new").ok();
    project.inside("echo x > b.new").refused("OUT_OF_SCOPE");

    extend("").says("Left out: .git/hooks/pre-commit").ok();
    project.inside("echo x > b.new && echo x > '*'").ok();
    project.inside(hook).refused("PROTECTED_PATH");
    extend("").says("only by name");
    extend(".git/hooks/pre-commit").ok();
    project.inside(hook).ok();
    assert_eq!(items(&project), [Value::Null; 0]);
    project.inside("echo x > c.new").refused("OUT_OF_SCOPE");
}

#[test]
fn answering_a_change_settles_the_proposal_that_asked_for_it() {
    let project = Project::new();
    let plan = project.approve("src/");
    let ask = |path: &str| {
        let script = format!("echo x > {path}; kaizafs plan extend {plan} {path}");
        project.sh(&format!("kaizafs run --plan {plan} -- sh -c '{script}'")).ok()
    };
    ask("one");
    let second = ask("two");
    ask("three");
    project.sh(&format!("kaizafs review --extend {plan} one")).ok();
    project.sh("kaizafs review").says("adding [two]").says("2 proposals and 2 changes");

    // It was written for the plan that has just been replaced.
    project.sh(&format!("kaizafs plan approve --yes {second}")).says("Adds:    two").ok();
    project.sh("kaizafs plan list | grep active").says("[src/, one, two]");
    let seq = &items(&project)[1]["seq"];
    project.sh(&format!("kaizafs review --reject {seq}")).ok();
    assert_eq!(items(&project), [Value::Null; 0]);
    project.sh(&format!("kaizafs run --plan {plan} -- sh -c 'echo x > three'"));
    assert_eq!(items(&project), [Value::Null; 0], "a rejected path asks no second time");
    assert_eq!(project.sh("git add -An").ok(), "");
}

#[test]
fn the_agent_hears_why_it_was_rejected() {
    let (project, _) = Project::mounted("src/");
    let hook = |event: &str| {
        let input =
            format!(r#"{{"hook_event_name":"{event}","session_id":"s","tool_name":"Bash"}}"#);
        project.inside(&format!("echo '{input}' | kaizafs hook claude")).ok()
    };
    hook("SessionStart");
    project.inside("echo x >> locked/a.txt").refused("OUT_OF_SCOPE");
    let seq = only_seq(&project);
    project.sh(&format!("kaizafs review --reject {seq} -m 'It is generated.'")).ok();
    project.inside("kaizafs plan new --purpose Wider --scope tests/").ok();
    let mut review = Terminal::start(project.command("kaizafs review"));
    review.expect("[q]uit?").press("m").expect("be told?").enter("Ask Again Tomorrow");
    review.expect("Rejected.").finish();
    assert_eq!(items(&project), [Value::Null; 0]);

    let heard = hook("PostToolUse");
    assert!(heard.contains("your write locked/a.txt. Their reason: It is generated."), "{heard}");
    assert!(heard.contains("docs/planning/wider.md. Their reason: Ask Again Tomorrow"), "{heard}");
    assert!(!hook("PostToolUse").contains("rejected"));
    let approve = "kaizafs plan approve docs/planning/wider.md < /dev/null";
    project.sh(approve).says("It was rejected before: Ask Again Tomorrow");
    project.sh("echo more >> docs/planning/wider.md").ok();
    project.sh("kaizafs review --reject docs/planning/wider.md && kaizafs verify").ok();
}

#[test]
fn every_worktree_is_answered_from_any_other() {
    let project = Project::new();
    project.sh("git worktree add -q ../w").ok();
    let script =
        "sed -i '1i // TODO: x' src/lib.rs; kaizafs plan new --purpose More --scope tests/";
    project.sh(&format!("cd ../w && {}", run(script))).ok();
    project.sh(&run("echo '// fine' >> src/lib.rs")).ok();
    project.sh("kaizafs review").says("more.md in worktree w").says("in worktree w: write");
    project.sh("kaizafs review --reject docs/planning/more.md").ok();
    accept(&project);
    assert!(project.sh("cat ../w/src/lib.rs").ok().starts_with("// TODO: x"));
    assert!(!project.read("src/lib.rs").contains("TODO"));
    project.sh("kaizafs verify").ok();
}

#[test]
fn a_long_diff_is_folded_until_it_is_asked_for() {
    let (project, _) = Project::mounted("src/");
    project.inside("{ seq 5000; echo '# TODO: last'; } > ../long; cp ../long src/long.py");
    let listed = project.sh("kaizafs review").ok();
    assert!(listed.lines().count() < 100 && listed.contains("more lines"), "{listed}");
    let mut review = Terminal::start(project.command("kaizafs review"));
    review.expect("[q]uit?").press("d").expect("+5000").expect("[q]uit?").press("\x03").finish();
}

#[test]
fn a_notice_names_the_plan_or_the_proposal_that_covers_the_path() {
    let project = Project::new();
    let plan = project.approve("src/");
    let write = |script: &str| project.sh(&format!("kaizafs run -- sh -c '{script}'"));
    write("echo x > src/new").says(&format!("--plan {}", &plan[..6]));
    write("kaizafs plan new --purpose Tests --scope tests/; echo x > tests/new")
        .says("docs/planning/tests.md covers it, and waits for approval");
}

#[test]
fn a_number_still_names_its_item_after_the_writer_has_tried_again() {
    let (project, plan) = Project::mounted("src/");
    let try_twice = |script: &str| {
        project.inside(script);
        let first = only_seq(&project);
        assert!(crate::support::eventually(|| {
            project.inside(script);
            only_seq(&project) != first
        }));
        first
    };
    let seq = try_twice("echo x >> Cargo.toml");
    project.sh(&format!("kaizafs review --extend {plan} {seq}")).says("Cargo.toml").ok();
    let seq = try_twice("echo x > elsewhere");
    project.sh(&format!("kaizafs review --reject {seq}")).ok();
    assert_eq!(items(&project).len(), 0);

    // Other content is another change, which the person has not seen.
    project.inside("echo '// TODO: one' > src/new.rs");
    let seq = only_seq(&project);
    project.inside("echo '// TODO: two' > src/new.rs");
    project.sh(&format!("kaizafs review --accept {seq}")).says("does not wait").exits(2);
}

#[test]
fn what_waits_in_a_worktree_is_named_and_goes_with_it() {
    let project = Project::new();
    let in_worktree = |script| run(script).replacen("run", "run --worktree w", 1);
    project.sh(&in_worktree("echo x >> src/a.txt; echo '// TODO: later' > src/new.rs"));
    project.sh("kaizafs worktree list").says("waiting   src/new.rs");
    project.sh("kaizafs worktree merge w").says("not accepted: src/new.rs").ok();
    project.sh("kaizafs undo --last --yes").ok();
    assert_eq!(items(&project).len(), 1);
    project.sh("kaizafs worktree discard w").ok();
    project.sh(&in_worktree("true")).ok();
    assert_eq!(items(&project).len(), 0);
    assert!(!project.sh("kaizafs log").ok().contains("made made"));
}

#[test]
fn an_extension_that_is_answered_after_its_run_becomes_a_new_plan() {
    let project = Project::new();
    let ask = "kaizafs plan extend $(kaizafs plan list | grep Work | cut -c-12) Cargo.toml";
    project.sh(&run(ask)).ok();
    let approved = project.sh("kaizafs plan approve --yes docs/planning/work.md");
    let plan = approved.says("has closed since").ok();
    assert_eq!(items(&project).len(), 0);
    project
        .sh(&format!("kaizafs run --plan {plan} -- sh -ec 'echo >> Cargo.toml; echo >> src/a.txt'"))
        .ok();
}

#[test]
fn rejecting_an_extension_answers_the_refusal_that_it_asked_for() {
    let project = Project::new();
    let plan = project.approve("src/");
    let in_run =
        |script: &str| project.sh(&format!("kaizafs run --plan {plan} -- sh -c '{script}'"));
    let ask =
        format!("echo x >> Cargo.toml; echo x > elsewhere; kaizafs plan extend {plan} Cargo.toml");
    let proposal = in_run(&ask).ok();
    project.sh(&format!("kaizafs review --reject {proposal}")).ok();
    in_run("echo x >> Cargo.toml");
    only_seq(&project);
    assert_eq!(items(&project)[0]["path"], "elsewhere");
}
