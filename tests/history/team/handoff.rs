//! A task and its lock, from device to device.

use super::Team;

const PHASES: &str = "PHASES:
  - {name: tests, scope: [tests/], checks: [test -f tests/new.py]}
  - {name: code, scope: [src/], checks: [grep -q two src/lib.rs]}
  - {name: notes, scope: [locked/]}
CHECKS: [test -f locked/done.txt]";

#[test]
fn two_people_pass_a_task_of_three_phases_to_and_fro_and_a_fresh_clone_verifies_it() {
    for level in ["L1", "L3"] {
        let team = Team::new();
        let (first, second) = (team.first(), team.writer("second"));
        let plan = first.approve("tests/, src/, locked/", &format!("{PHASES}\nLEVEL: {level}"));
        let notes = format!(".kaiza/tasks/{plan}");
        for person in [&first, &second] {
            person.sh("kaizafs integrate git && git tag start").ok();
        }

        let script = format!(
            "echo 'assert 4' > tests/new.py; chmod +x tests/new.py; rm tests/a.py; echo 'assert 5' >> tests/b.py
            mkdir -p tests/deep/empty; ln -s ../new.py tests/deep/link; echo gone > tests/deep/gone.txt
            echo 'The cause is in lib.rs' >> {notes}/findings.md; kaizafs checkpoint --phase-done"
        );
        first.work(&plan, &script).ok();
        let record = first.sh("kaizafs handoff -m 'Now the code'").ok();
        for said in [
            &first.device()[..],
            "Predecessor: ",
            "Now the code",
            "Phase code",
            "tests/a.py (removed)",
        ] {
            assert!(record.contains(said), "{said} is not in {record}");
        }
        first.work(&plan, "echo late >> src/a.txt").refused("SESSION_LOCKED");

        second.sh("kaizafs resume").says("Now the code").ok();
        assert_eq!(first.tree(), second.tree());
        second.sh("kaizafs resume").says("already").ok();
        second.work(&plan, "echo more >> tests/new.py").refused("OUT_OF_SCOPE");
        let script = "echo 'pub mod two;' >> src/lib.rs; git add -A; git commit -qm 'Tests and code'; echo draft > src/draft.txt";
        second.work(&plan, script).ok();
        second.sh("git log -1").says(&format!("Kaiza-Plan: {plan}"));
        second.sh("kaizafs handoff").says("Push commit").ok();

        first.sh("kaizafs resume").refused("SYNC_REFUSED").says("does not have");
        second.sh("git push -q").says("Synced with origin").ok();
        first.sh("git stash -qu && git pull -q && kaizafs resume").ok();
        assert_eq!(first.tree(), second.tree());
        first
            .work(
                &plan,
                "rm src/draft.txt; echo again >> src/lib.rs; kaizafs checkpoint --phase-done",
            )
            .ok();
        first.sh("kaizafs handoff").ok();

        // Both want it at once.
        let [a, b] = std::thread::scope(|scope| {
            [&first, &second]
                .map(|person| scope.spawn(|| person.sh("kaizafs resume")))
                .map(|it| it.join().unwrap())
        });
        let (winner, loser, refused) =
            if a.status == 0 { (&first, &second, b) } else { (&second, &first, a) };
        refused.refused("SESSION_LOCKED").says(&winner.device());
        loser.work(&plan, "echo no > locked/done.txt").refused("SESSION_LOCKED");
        loser.sh("kaizafs handoff").refused("SESSION_LOCKED");
        loser.sh("kaizafs checkpoint").refused("SESSION_LOCKED");
        winner.work(&plan, "echo done > locked/done.txt; kaizafs checkpoint --phase-done").ok();
        winner.sh("kaizafs handoff").ok();
        loser.sh("kaizafs resume").ok();
        assert_eq!(first.tree(), second.tree());
        assert!(!first.tree().contains("draft.txt"));

        loser.sh("kaizafs handoff").ok();
        first.sh("kaizafs resume && kaizafs plan close && git add -A && git commit -qm Finish && git push -q --tags origin main").ok();
        second
            .sh("git stash -qu && git pull -q && kaizafs sync && kaizafs verify --git start..HEAD")
            .ok();
        assert_eq!(second.status_of(&plan), "closed");

        let third = team.auditor("third");
        let found = third.sh("kaizafs verify --git start..HEAD --json").json();
        assert_eq!(found["chains"], 2);
        let paths = found["git"]["paths"].as_array().unwrap();
        assert!(
            paths.len() == 7
                && paths.iter().all(|it| it["class"] == "planned" && it["plans"][0] == plan),
            "{paths:#?}"
        );
        third.sh("kaizafs report --git start..HEAD").says("sandbox").says("grep -q two").ok();
        let files = |subject: &str| {
            third
                .sh(&format!(
                    "kaizafs report --json {subject} | jq -c '.files | map([.path, .what]) | sort'"
                ))
                .ok()
        };
        assert_eq!(files(&plan), files("--git start..HEAD"));

        first.sh("echo smuggled >> src/lib.rs && git commit -qam 'One more' && git push -q").ok();
        third
            .sh("git pull -q && kaizafs sync && kaizafs verify --git start..HEAD")
            .exits(1)
            .says("unexplained  src/lib.rs")
            .says("1 path");
    }
}

#[test]
fn of_many_that_race_for_a_lock_one_wins() {
    let team = Team::new();
    let people = [team.first(), team.writer("b"), team.writer("c"), team.writer("d")];
    let plan = team.first().approve("src/", "");
    team.first().sync();
    for _ in 0..3 {
        let ran = std::thread::scope(|scope| {
            let each = people.each_ref().map(|it| scope.spawn(|| it.sh("kaizafs resume")));
            each.map(|it| it.join().unwrap())
        });
        let (won, lost): (Vec<_>, Vec<_>) =
            people.iter().zip(&ran).partition(|(_, ran)| ran.status == 0);
        assert_eq!(won.len(), 1, "{ran:#?}");
        lost.iter().for_each(|(_, ran)| _ = ran.refused("SESSION_LOCKED"));
        won[0].0.sh(&format!("kaizafs handoff {plan}")).ok();
    }
    people.iter().for_each(|it| _ = it.sh("kaizafs sync && kaizafs verify").ok());
}

#[test]
fn an_approver_breaks_the_lock_of_a_lost_device_on_record() {
    let team = Team::new();
    let (first, second, third) = (team.first(), team.writer("second"), team.writer("third"));
    let plan = first.approve("src/", "");
    first.work(&plan, "echo three >> src/a.txt").ok();
    first.sh("kaizafs handoff").ok();
    second.sh("kaizafs resume").ok();
    third.sh("kaizafs resume --break-lock").refused("ROLE_VIOLATION");

    first.sh(&format!("kaizafs sync; kaizafs key remove {}", second.device())).ok();
    first.sh("kaizafs doctor").exits(1).says("has been removed").says("--break-lock");
    first.sh("kaizafs resume --break-lock").says("lock is broken").ok();
    first.work(&plan, "echo four >> src/a.txt").ok();
    third.sh("kaizafs sync; kaizafs log").says("break_lock");
    second.sync();
    second.work(&plan, "echo five >> src/a.txt").refused("SESSION_LOCKED");
}

#[test]
fn resume_overwrites_nobodys_work_and_handoff_carries_no_drift() {
    let team = Team::new();
    let (first, second) = (team.first(), team.approver("second"));
    let plan = first.approve("src/", "");
    first.work(&plan, "echo three >> src/a.txt; mkdir src/new; echo new > src/new/b.txt").ok();
    first
        .sh("echo around >> src/a.txt; kaizafs handoff")
        .refused("SYNC_REFUSED")
        .says("src/a.txt")
        .says("no ledger records");
    first.sh("kaizafs adopt --yes && kaizafs handoff").ok();

    second.sh("echo mine >> src/a.txt").ok();
    let before = second.tree();
    second.sh("kaizafs resume").refused("WRITE_CONFLICT").says("src/a.txt");
    assert!(
        second.tree().contains(before.lines().rfind(|line| line.ends_with("src/a.txt")).unwrap())
    );
    second
        .sh("git commit -qam Mine; kaizafs resume")
        .refused("WRITE_CONFLICT")
        .says("a commit since");
    second.sh("git reset -q --hard HEAD~; mkdir ../outside; ln -s ../../outside src/new; kaizafs resume").exits(1).says("src/new");
    assert_eq!(second.sh("ls ../outside; kaizafs log | grep -c resume").stdout, "0\n");
    second.sh("rm src/new; kaizafs resume && cat src/a.txt").says("three\naround").ok();
    second.sh("kaizafs undo --last --yes && git status --short && kaizafs verify").ok();
    assert_eq!(second.sh("git status --short").ok(), "");
}

#[test]
fn doctor_finds_a_handoff_that_nobody_resumes() {
    let team = Team::new();
    let first = team.first();
    first.approve("src/", "");
    first.sh("kaizafs handoff && kaizafs doctor").ok();
    first.set_policy("stale_task_days: 0").ok();
    first.sh("kaizafs doctor").exits(1).says("nobody has resumed its handoff");
}

#[test]
fn nothing_published_gives_away_a_secret_a_key_or_refused_content() {
    let team = Team::new();
    let first = team.first();
    let plan = first.approve("src/, .env, data/", "");
    let script =
        "printf PIN=1234 > .env; printf PIN=4321 > .env; mkdir data; printf 4711 > data/pin
        (echo '// TODO 8642' > data/p.rs) || true; (echo '// TODO refusedtext' > src/r.rs) || true
        echo firstversion > src/a.txt; echo handedversion > src/a.txt; kaizafs checkpoint";
    first.work(&plan, script).ok();
    let seq =
        first.sh("kaizafs log --json --path data/p.rs --result refused | jq .seq | head -1").ok();
    first.sh(&format!("kaizafs review --accept {seq} && kaizafs undo --yes .env")).ok();
    first.work(&plan, "echo '// TODO 8642' > data/p.rs").ok();
    first
        .sh("kaizafs handoff")
        .says("Left on that device\n\n- data/p.rs: git ignores it\n- data/pin: git ignores it")
        .ok();

    let all = team.project.sh("git -C ../remote.git cat-file --batch-all-objects --batch").stdout;
    let guesses = ["PIN=1234", "PIN=4321", "4711", "// TODO 8642\\n", "stub.marker\\n// TODO 8642"];
    for guess in guesses {
        let hash = team.project.sh(&format!("printf '{guess}' | sha256sum | cut -c-64")).ok();
        assert!(!all.contains(&hash), "{guess}");
    }
    let hash_key = first.sh(&format!("cat {}/hash-key", first.store())).ok();
    for text in ["PIN=", "TODO 8642", "refusedtext", "firstversion", "PRIVATE KEY", &hash_key] {
        assert!(!all.contains(text), "{text}");
    }
    assert!(all.contains("handedversion"));
    assert_eq!(
        team.project.sh("git -C ../remote.git for-each-ref --format='%(refname)'").ok(),
        format!("refs/heads/main\nrefs/kaiza/{}", team.trust)
    );
    team.auditor("third").sh("kaizafs verify").ok();
}

#[test]
fn work_that_does_not_come_back_is_not_taken_away() {
    let team = Team::new();
    let (first, second) = (team.first(), team.writer("second"));
    let plan = first.approve("src/", "");
    first.work(&plan, "echo new > src/new.txt; echo three >> src/a.txt").ok();
    first.sh("kaizafs handoff").ok();
    second
        .sh("kaizafs resume && git stash -qu && kaizafs handoff")
        .says("src/new.txt: its change was taken back")
        .ok();
    first.sh("kaizafs resume && cat src/new.txt src/a.txt").says("new\none\ntwo\nthree").ok();

    // The remote takes the lock, and the command dies before it hears that.
    first.sh("kaizafs handoff").ok();
    let hook = "../../remote.git/hooks/post-receive";
    second.sh(&format!(
        "printf '#!/bin/sh\\nrm $0; until [ -s %s ]; do sleep 0.1; done; kill -9 $(cat %s)' ~/pid ~/pid > {hook}; chmod +x {hook}
        kaizafs resume & echo $! > ~/pid; wait $!"
    )).exits(137);
    second.sh("kaizafs handoff").refused("SESSION_LOCKED").says("has not restored");
    second.sh("kaizafs doctor").exits(1).says("did not finish");
    second.sh(&format!("touch {}/sync.git/refs/next.lock; kaizafs resume && cat src/new.txt && kaizafs handoff", second.store())).says("Restored 2 files").ok();
}

#[test]
fn a_handoff_lists_what_it_leaves_and_follows_a_merge() {
    let team = Team::new();
    let (first, second) = (team.first(), team.writer("second"));
    let plan = first.approve("src/, tests/", "");
    first.work(&plan, "seq 30 > src/a.txt; git commit -qam Long").ok();
    first.sh("git push -q").ok();
    second
        .sh("git pull -q; sed -i 28s/^/theirs/ src/a.txt; git commit -qam Theirs; git push -q")
        .ok();

    let key = ["AKIA", "QYLPMN5HHHFPZAM2"].concat();
    first.sh(&format!("echo 'key = \"{key}\"' >> src/lib.rs; echo mine > src/mine.txt")).ok();
    let script = format!(
        "sed -i 2s/^/ours/ src/a.txt; echo '// more' >> src/lib.rs; echo 'key = \"{key}\"' > tests/live.py; mv tests/live.py tests/moved.py
        git init -q src/sub; echo x > src/sub/in.txt; (echo '// TODO' > src/r.rs) || true"
    );
    first.work(&plan, &script).ok();
    let said = first.sh("git pull -q --rebase --autostash && kaizafs handoff");
    said.ok();
    for left in [
        "src/lib.rs: it holds a secret",
        "tests/moved.py: it holds a secret",
        "src/mine.txt: it was not changed",
        "src/sub/in.txt: it is in another",
        "src/r.rs: a change to it was refused",
    ] {
        said.says(left);
    }
    assert!(
        !team
            .project
            .sh("git -C ../remote.git cat-file --batch-all-objects --batch")
            .stdout
            .contains(&key)
    );
    second.sh("kaizafs resume && cat src/a.txt").says("ours2").says("theirs28").ok();
}

#[test]
fn a_lock_is_broken_only_for_a_resumption_that_works_and_its_holder_is_told() {
    let team = Team::new();
    let (first, second) = (team.first(), team.writer("second"));
    let plan = first.approve("src/", "");
    first.work(&plan, "echo three >> src/a.txt; echo new > src/new.txt").ok();
    first.sh("kaizafs handoff && echo mine >> src/new.txt").ok();
    second.sh("kaizafs resume").ok();
    first.sh("kaizafs resume --break-lock").refused("WRITE_CONFLICT");
    second.sync();
    second.work(&plan, "echo four >> src/a.txt; git commit -qam More").ok();
    second.sh("git push -q && kaizafs sync").ok();
    first.sh("git stash -qu && git pull -q && kaizafs resume --break-lock && cat src/a.txt src/new.txt").says("four\nnew").ok();
    second.sh("kaizafs sync").says("broke its lock").ok();
}
