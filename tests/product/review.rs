//! The review zone, and an approver's answer to a refusal.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::pty::Terminal;
use crate::support::Project;

fn waiting(project: &Project) -> Vec<u64> {
    let items = project.sh("kaizafs review --json").json();
    items.as_array().unwrap().iter().map(|item| item["seq"].as_u64().unwrap()).collect()
}

fn answer(project: &Project, answer: &str) -> String {
    let [seq] = waiting(project)[..] else { panic!("not one change: {:?}", waiting(project)) };
    let said = project.sh(&format!("kaizafs review --{answer} {seq}")).ok();
    assert_eq!(waiting(project), [0; 0]);
    said
}

#[test]
fn a_change_in_the_review_zone_waits_whole_for_an_approver() {
    let (project, _) = Project::mounted("locked/");
    project.set_policy("review: [locked/]");
    project.inside("{ echo a; /bin/echo b; echo c; } > locked/a.txt").says("(REVIEW_REQUIRED)");
    assert_eq!(
        (project.read("locked/a.txt"), project.inside("cat locked/a.txt").stdout),
        ("locked\n".into(), "a\nb\nc\n".into())
    );
    project.sh("kaizafs review").says("-locked\n+a\n+b\n+c\n");
    assert_eq!(answer(&project, "accept"), "Accepted, and landed.");
    assert_eq!(project.inside("cat locked/a.txt").ok(), "a\nb\nc");

    project.inside("sed -i s/a/z/ locked/a.txt").refused("REVIEW_REQUIRED");
    assert_eq!(project.inside("cat locked/a.txt").ok(), "z\nb\nc");
    answer(&project, "reject");
    assert_eq!(project.inside("cat locked/a.txt").ok(), "a\nb\nc");
    project.inside("mv locked/a.txt locked/b.txt").refused("REVIEW_REQUIRED");
    answer(&project, "reject");
    project.inside("rm locked/a.txt").refused("REVIEW_REQUIRED");
    assert_eq!(project.read("locked/a.txt"), "a\nb\nc\n");
    answer(&project, "accept");
    assert_eq!(project.landed(), ["write locked/a.txt", "delete locked/a.txt"]);
    project.sh("kaizafs verify").ok();
}

#[test]
fn content_that_may_be_cut_short_says_so_and_its_retry_passes() {
    let (project, _) = Project::mounted("src/");
    let save = "{ echo '// TODO: agreed' && echo 'fn rest() { run() }'; } > src/new.rs";
    project.inside(save).refused("STUB_DETECTED");
    project.sh("kaizafs review").says("may be cut short");
    answer(&project, "accept");
    assert_eq!(project.read("src/new.rs"), "// TODO: agreed\n");
    project.inside(save).ok();
    assert_eq!(project.read("src/new.rs"), "// TODO: agreed\nfn rest() { run() }\n");
    project.inside("echo '// TODO: not agreed' >> src/new.rs").refused("STUB_DETECTED");
    project.inside("echo '// TODO: agreed' > src/other.rs").refused("STUB_DETECTED");
}

#[test]
fn whole_refused_content_lands_unless_the_file_has_moved_on() {
    let (project, _) = Project::mounted("src/");
    project.inside("sed -i '1i // TODO: agreed' src/lib.rs").refused("STUB_DETECTED");
    project
        .sh(&format!("echo >> src/lib.rs; kaizafs review --accept {}", waiting(&project)[0]))
        .refused("WRITE_CONFLICT");
    project.sh("git checkout -q src/lib.rs").ok();
    answer(&project, "accept");
    assert!(project.read("src/lib.rs").starts_with("// TODO: agreed\npub fn one"));
}

#[test]
fn one_key_extends_a_plan_over_the_refused_paths() {
    let (project, _) = Project::mounted("src/");
    let edit = "echo x >> tests/a.py; echo x >> tests/b.py";
    project.inside(edit).refused("OUT_OF_SCOPE");
    let mut review = Terminal::start(project.command("kaizafs review"));
    review
        .expect("[e]xtend the plan over tests/a.py, e[x]tend it over tests/a.py, tests/b.py")
        .press("x");
    assert!(review.finish().contains("Extended as plan"));
    assert_eq!(waiting(&project), [0; 0]);
    project.inside(edit).ok();
    project.inside("echo x >> tests/c.py").refused("OUT_OF_SCOPE");
}

#[test]
fn the_notify_command_hears_of_what_waits() {
    let (project, _) = Project::mounted("locked/");
    project
        .set_policy(&format!("notify: [sh, -c, 'echo \"$0\" >> {}/heard']", project.dir.display()));
    project.inside("kaizafs plan new --purpose 'More scope' --scope src/").ok();
    let heard = || std::fs::read_to_string(project.dir.join("heard")).unwrap_or_default();
    assert!(crate::support::eventually(
        || heard() == "docs/planning/more-scope.md waits for approval\n"
    ));
}

#[test]
fn proposals_are_listed_with_what_keeps_one_from_approval() {
    let project = Project::new();
    project.sh("kaizafs plan new --purpose Wider --scope src/").ok();
    project.sh("echo '# Vague' > docs/planning/vague.md").ok();
    project
        .sh("kaizafs review")
        .says("proposal docs/planning/wider.md\n  Wider [src/]")
        .says("proposal docs/planning/vague.md\n  It cannot be approved")
        .says("2 proposals and 0 changes to review.");
    let listed = project.sh("kaizafs review --json").json();
    assert!(listed[0]["problem"].as_str().unwrap().contains("SCOPE"), "{listed}");
    assert_eq!((&listed[1]["kind"], &listed[1]["scope"]), (&json!("proposal"), &json!(["src/"])));
}

#[test]
fn a_proposal_that_changes_while_it_is_read_is_shown_again() {
    let project = Project::new();
    project.sh("kaizafs plan new --purpose Wider --scope src/").ok();
    let mut review = Terminal::start(project.command("kaizafs review"));
    review.expect("Covers:  3 files").expect("[q]uit?");
    project.sh("sed -i s,src/,locked/, docs/planning/wider.md").ok();
    review.press("a").expect("nothing was signed");
    review.expect("Scope:   locked/").expect("[q]uit?");
    assert!(!project.sh("kaizafs plan list").ok().contains("Wider"));
    assert!(!review.enter("a").expect("Approved as plan").finish().contains("Note:"));
    let plans = project.sh("kaizafs plan list").ok();
    assert!(plans.contains("Wider  [locked/]") && !plans.contains("src/"), "{plans}");
}

#[test]
fn a_waiting_review_takes_what_comes_and_nothing_typed_before() {
    let (project, _) = Project::mounted("src/");
    let mut review = Terminal::start(project.command("kaizafs review --wait"));
    // The terminal's echo shows that the line has arrived.
    review.expect("Waiting for").enter("approve").expect("approve");
    project.inside("kaizafs plan new --purpose Unseen --scope locked/").ok();
    review.expect("Purpose: Unseen").expect("[q]uit?").enter("s").expect("Waiting for");
    assert!(!project.sh("kaizafs plan list").ok().contains("Unseen"));

    project.inside("sed -i '1i // TODO: agreed' src/lib.rs").refused("STUB_DETECTED");
    review.expect("+// TODO: agreed").expect("[q]uit?").enter("a").expect("Accepted, and landed.");
    assert!(project.read("src/lib.rs").starts_with("// TODO: agreed"));
    project
        .sh("sed s/Unseen/Edited/ docs/planning/unseen.md > ../x && mv ../x docs/planning/x.md")
        .ok();
    review.expect("Purpose: Edited").expect("[q]uit?").enter("q");
    review.finish();
}

#[test]
fn with_no_terminal_it_prints_each_once_until_its_reader_goes() {
    let (project, _) = Project::mounted("src/");
    project.sh("kaizafs plan new --purpose Wider --scope locked/").ok();
    let mut review = project.command("kaizafs review --wait --json");
    let mut review = review.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(review.stdout.take().unwrap()).lines();
    let mut next = || serde_json::from_str::<Value>(&lines.next().unwrap().unwrap()).unwrap();
    assert_eq!(next()["purpose"], "Wider");
    project.inside("echo x >> locked/a.txt").refused("OUT_OF_SCOPE");
    let change = next();
    assert_eq!((&change["kind"], &change["path"]), (&json!("change"), &json!("locked/a.txt")));
    drop(lines);
    assert!(review.wait().unwrap().success());
}
