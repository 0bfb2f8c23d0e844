//! `log`, `diff`, `report` and `export`.

use crate::support::{Project, eventually};
use crate::{planned, session};

#[test]
fn git_applies_a_diff_both_ways() {
    let (project, options) = planned("src/, tests/");
    project.sh("head -c 5000 /dev/urandom | tee src/old.bin > src/gone.bin; git add -A; git commit -qm Binary").ok();
    let work = r#"head -c 200001 /dev/urandom > src/new.bin; printf '\0' >> src/old.bin; rm src/gone.bin tests/a.py
        printf 'no newline' >> src/a.txt; printf 'a\r\nb\r' > 'src/é "q".txt'; : > src/empty; chmod +x src/old.rs
        mv src/lib.rs 'src/a b.rs'; ln -s b.py tests/a.py"#;
    let id = session(&project, &options, work);
    for subject in [options, format!("--session {id}")] {
        project
            .sh(&format!(
                "set -e; kaizafs diff {subject} > ../patch; rm -rf ../clone; git clone -q . ../clone; cd ../clone
                git apply ../patch; diff -r --no-dereference src $ROOT/src; diff -r --no-dereference tests $ROOT/tests
                test -x src/old.rs; git apply -R ../patch; test -z \"$(git status --porcelain)\""
            ))
            .ok();
    }
    let entry = project.ledger().into_iter().find(|entry| entry["path"] == "src/a.txt").unwrap();
    project.sh(&format!("kaizafs diff --entry {}", entry["seq"])).says("+no newline");
    project.sh("kaizafs diff --entry 1").exits(2);
}

#[test]
fn log_takes_times_as_people_write_them_and_follows() {
    let (project, _) = Project::mounted("src/");
    let count = |filter: &str| project.sh(&format!("kaizafs log {filter}")).ok().lines().count();
    for all in [
        "--since 2h",
        "--since '3 days ago'",
        "--since 2020/01/31",
        "--until $(date +%F)",
        "--since 'Jan 4, 2020 10:30'",
    ] {
        assert_eq!(count(all), count(""), "{all}");
    }
    assert_eq!(count("--until 1h") + count("--since '2999-01-01 10:30'"), 0);
    project.sh("kaizafs log --since soon").exits(2).says("not a time");

    let mut follower =
        project.command("exec kaizafs log -f --path src > ../followed").spawn().unwrap();
    for name in ["one", "two"] {
        project.inside(&format!("echo x > src/{name}")).ok();
        assert!(eventually(|| project.sh("cat ../followed").stdout.contains(name)));
    }
    project.sh(&format!("kill {}", follower.id())).ok();
    follower.wait().unwrap();
    assert_eq!(project.sh("wc -l < ../followed").ok(), "2");
}

#[test]
fn a_report_shows_each_altered_assertion_and_each_commit_that_skipped_its_hooks() {
    let project = Project::new();
    let setup = r"printf 'def test_a():\n    assert f() == 1\ndef test_b():\n    assert g() == 2\n' > tests/test_x.py
        echo 'fun check() = 1' > tests/ATest.kt; echo '{}' > tests/data.json; git add -A; git commit -qm Tests";
    project.sh(setup).ok();
    let plan = project.approve_with("src/, tests/", "ALLOW: [lint.suppressed]");
    let work = r"sed -n '3,4p' tests/test_x.py > tests/test_y.py; sed -i 's/== 1/>= 1/; 3,4d' tests/test_x.py
        git add -A; git commit -qm Plain; sed -i s/1/2/ tests/ATest.kt; git commit -qanm Hurried
        rm tests/data.json; echo 'x = 1  # noqa' > src/a.py; git add -A; HUSKY=0 git commit -qm Quiet";
    session(&project, &format!("--plan {plan}"), work);
    for subject in [plan.as_str(), "--git HEAD~3"] {
        let report = project.sh(&format!("kaizafs report {subject}"));
        report
            .says("Deleted or weakened tests (1)")
            .says(
                "`tests/test_x.py` | `test_a` | `loosened` | `assert f() == 1` | `assert f() >= 1`",
            )
            .says("not compared: `tests/ATest.kt`.")
            .says("Plain` |")
            .says("Hurried, skipping hooks (--no-verify)")
            .says("Quiet, skipping hooks (HUSKY=0)");
    }
}

#[test]
fn a_report_names_lost_tests_refusals_waivers_and_drift() {
    let project = Project::new();
    project.sh("printf 'def test_a():\\n    assert 1\\ndef test_b():\\n    assert 2\\n' > tests/test_x.py; git add -A; git commit -qm Tests").ok();
    let plan = project.approve_with("src/, tests/", "ALLOW: [stub.marker, test.weakened]");
    let work = r"rm tests/a.py; mv tests/b.py tests/moved.py; sed -i '3,$d;1i @pytest.mark.skip' tests/test_x.py
        echo '// TODO: later' >> src/lib.rs; echo x >> locked/a.txt || true; echo x > 'src/`a`|@b'; git add -A; git commit -qm Work";
    session(&project, &format!("--plan {plan}"), work);
    project.sh("echo y >> tests/moved.py").ok();
    for subject in [plan.as_str(), "--git HEAD~"] {
        let report = project.sh(&format!("kaizafs report {subject} --json")).json();
        let rows = |list: &str| {
            let rows = report[list].as_array().unwrap().iter();
            rows.map(|it| format!("{} {}", it["path"], it["what"]).replace('"', ""))
                .collect::<Vec<_>>()
        };
        let tests = [
            "tests/a.py test file removed",
            "tests/test_x.py test removed",
            "tests/test_x.py test.weakened",
        ];
        assert_eq!(rows("tests"), tests);
        assert_eq!(rows("refusals"), ["locked/a.txt OUT_OF_SCOPE"]);
        assert!(rows("waivers").contains(&"src/lib.rs stub.marker".into()));
        assert_eq!(rows("drift"), ["tests/moved.py changed"]);
        assert_eq!(rows("files").len(), 6);
        assert_eq!(report["protection"][0], "mount");
        let approver = report["plans"][0]["approver"].as_str().unwrap();
        project
            .sh(&format!("kaizafs report {subject}"))
            .says(approver)
            .says(r"| `` src/`a`\|@b `` | added");
    }
}

#[test]
fn an_export_verifies_without_kaizafs_and_holds_nothing_private() {
    let (project, options) = planned("src/, .env");
    session(&project, &options, "echo x >> src/a.txt; echo WORD=hunter > .env");
    project.sh("kaizafs undo src --yes && kaizafs export ../out").ok();
    project.sh("kaizafs export ../out").exits(2);
    let check = "cd ../out; PATH=/usr/bin:/bin bash verify.sh audit-log.jsonl $(cat workspace-id)";
    project.sh(check).says("verified").ok();
    project.sh("cat ../out/plans/active/try-things-out/changes.diff").says("+x");
    project.sh("grep -rE 'hunter|PRIVATE' ../out").exits(1);
    project.sh(&format!("sed -i s/a.txt/b.txt/ ../out/audit-log.jsonl; {check}")).exits(1);
}
