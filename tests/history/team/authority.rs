//! How statements from several devices combine, and whose approval counts.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{Person, Team, in_turn};

#[test]
fn a_clone_writes_only_once_it_is_admitted() {
    let team = Team::new();
    let (first, second) = (team.first(), team.clone_for("second"));
    let plan = first.approve("src/", "");
    second
        .sh(&format!("kaizafs join --trust {}", "0".repeat(64)))
        .refused("SYNC_REFUSED")
        .says("not synced");
    second.sh("kaizafs join --trust 123456").exits(2).says("64 hex digits");
    assert_eq!(
        second.sh("ls ~/.local/state/kaizafs/workspaces; git status --short --ignored").ok(),
        ""
    );

    let joined = second
        .sh(&format!("kaizafs join --json --trust ' {}\r'", team.trust.to_uppercase()))
        .json();
    second.sh(&format!("kaizafs plan show {plan}")).exits(1).says("not synced");
    first.sync();
    assert_eq!(second.sync()["plans"][0], plan);
    second.work(&plan, "echo x >> src/a.txt").refused("ROLE_VIOLATION").says("not admitted");
    assert_eq!(second.sync()["sent"]["entries"], 0);
    second.sh("kaizafs verify && git diff --quiet").ok();

    first.sh(&format!("kaizafs key add --device {} && kaizafs sync", joined["device"])).ok();
    assert_eq!(second.sync()["admitted"], true);
    second.work(&plan, "echo x >> src/a.txt").ok();
    second.sh("kaizafs sync && kaizafs verify").ok();
    first.sh("kaizafs sync && kaizafs verify").ok();
    let tip = team.tip();
    in_turn([&first, &second]);
    assert_eq!(team.tip(), tip);
    first.sh(&format!("kaizafs log --device {}", second.device())).says("src/a.txt");
    first.sh(&format!("kaizafs join --trust {}", "1".repeat(64))).refused("BOOTSTRAP_DISABLED");
    first.sh("kaizafs sync nowhere").exits(2).says("nowhere");

    // The recipe that needs no kaizafs takes each device's chain.
    first.sh(&format!("kaizafs export ~/out && cd ~/out && for chain in *.jsonl; do bash verify.sh $chain {} || exit; done", team.trust)).ok();
}

#[test]
fn the_loser_of_a_race_signs_again_but_replaces_no_policy() {
    let team = Team::new();
    let (first, second) = (team.first(), team.approver("second"));
    first.set_policy("domains: {AREA: [tests/]}").ok();
    second.set_policy("domains: {AREA: [src/]}").ok();
    second.sh("ssh-keygen -qt ed25519 -N '' -f ~/new && kaizafs key add ~/new.pub").ok();
    let plan = second.approve("AREA", "");
    second.work(&plan, "echo x >> src/a.txt").ok();
    first.sync();
    second.sh("kaizafs sync").says("Yours is kept as").says("add_key was signed again").ok();
    first.sync();

    for person in [&first, &second, &team.writer("third")] {
        person.sh("kaizafs policy show").says("[tests/]");
        assert_eq!(person.sh("kaizafs key list | grep -c ^approver").ok(), "3");
        // The plan covers what its approver saw.
        person
            .work(&plan, "echo y >> src/a.txt; echo y >> tests/a.py")
            .refused("OUT_OF_SCOPE")
            .says("tests/a.py");
        person.sh("kaizafs verify").ok();
    }
}

#[test]
fn what_relies_on_an_ending_that_was_not_yet_known_is_kept_and_late() {
    let team = Team::new();
    let (first, second) = (team.first(), team.approver("second"));
    let plan = first.approve("src/", "");
    in_turn([&first, &second]);
    let early = second.approve("locked/", "");
    second.work(&plan, "echo early >> src/a.txt; git commit -qam Early").ok();
    in_turn([&second, &first]);

    first
        .sh(&format!(
            "kaizafs plan revoke {plan} && kaizafs key remove '{}' && kaizafs sync",
            second.key()
        ))
        .ok();
    second.work(&plan, "echo '// late' >> src/lib.rs; git commit -qam Late").ok();
    let late = second.approve("tests/", "");
    second.work(&late, "echo '# late' >> tests/a.py; git commit -qam Later").ok();
    second.sh("git push -q && kaizafs sync").says("is late").ok();
    first.sh("git pull -q && kaizafs sync").ok();

    for person in [&first, &second, &team.auditor("third")] {
        assert_eq!(
            [&plan, &early, &late].map(|id| person.status_of(id)),
            ["revoked", "active", "late"]
        );
        assert_eq!(person.sh("kaizafs verify --json").json()["late"], 2);
        let ran = person.sh("kaizafs verify --git HEAD~3..HEAD");
        ran.exits(1)
            .says("planned      src/a.txt")
            .says("late         src/lib.rs")
            .says("late         tests/a.py");
    }
    second.work(&late, "true").refused("PLAN_NOT_ACTIVE");
    first.sh(&format!("kaizafs plan approve --yes docs/plans/{late}.md && kaizafs adopt --yes --git HEAD~3..HEAD && kaizafs sync")).ok();
    second.sh("kaizafs sync && kaizafs verify --git HEAD~3..HEAD").ok();
    assert_eq!(second.status_of(&late), "active");
}

#[test]
fn what_a_removed_device_goes_on_to_write_is_late() {
    let team = Team::new();
    let (first, second) = (team.first(), team.writer("second"));
    let plan = first.approve("src/", "");
    in_turn([&first, &second]);
    second.work(&plan, "echo early >> src/a.txt; git commit -qam Early").ok();
    in_turn([&second, &first]);
    first.sh(&format!("kaizafs key remove {}", second.device())).ok();
    second.work(&plan, "echo '// late' >> src/lib.rs; git commit -qam Late").ok();
    second.sh("git push -q && kaizafs sync").ok();
    first
        .sh("git pull -q && kaizafs sync && kaizafs verify --git HEAD~2..HEAD")
        .exits(1)
        .says("planned      src/a.txt")
        .says("late         src/lib.rs");
    second.sync();
    second.work(&plan, "echo x >> src/a.txt").refused("ROLE_VIOLATION");
    second.sh("kaizafs verify").ok();
}

#[test]
fn the_policy_limits_an_approver_to_paths() {
    let team = Team::new();
    let (first, second) = (team.first(), team.approver("second"));
    let fingerprint = |person: &Person| {
        person.sh("ssh-keygen -lf ~/.local/state/kaizafs/keys/approver | cut -d' ' -f2").ok()
    };
    first.set_policy("approvers: {SHA256:short: [src/]}").exits(2).says("whole fingerprint");
    first
        .set_policy(&format!(
            "approvers:\n  {}: [src/]\n  {}: [src/]",
            fingerprint(&first),
            second.key()
        ))
        .exits(2)
        .says("leaves no approver");
    first.set_policy(&format!("approvers:\n  {}: [src/deep/in/]", fingerprint(&second))).ok();
    in_turn([&first, &second]);

    let plan = second.approve("src/", "");
    second.work(&plan, "mkdir -p src/deep/in; echo x > src/deep/in/a.txt").ok();
    second.work(&plan, "echo x >> src/a.txt").refused("PLAN_NOT_APPROVED").says("other paths");
    second.sh("kaizafs run --observe -- sh -c 'echo x >> src/a.txt'").says("PLAN_NOT_APPROVED");
    second.set_policy("{}").exits(2).says("limits the statement's signer");
    second.sh("ssh-keygen -qt ed25519 -N '' -f ~/new; kaizafs key add ~/new.pub").exits(2);
    in_turn([&second, &first]);
    first.sh(&format!("kaizafs plan approve --yes docs/plans/{plan}.md && kaizafs sync")).ok();
    second.sync();
    second.work(&plan, "echo x >> src/a.txt").ok();
    second.sh("kaizafs sync && kaizafs verify").ok();
}

#[test]
fn the_policy_can_demand_an_approver_other_than_the_devices_owner() {
    let team = Team::new();
    let (first, second) = (team.first(), team.approver("second"));
    first.set_policy("independent_approval: true").ok();
    let plan = first.approve("src/", "");
    first
        .work(&plan, "echo x >> src/a.txt")
        .refused("PLAN_NOT_APPROVED")
        .says("other than this device's owner");
    first
        .sh("kaizafs run --role operator --purpose Pull -- sh -c 'echo x >> src/a.txt'")
        .refused("PLAN_NOT_APPROVED");
    in_turn([&first, &second]);
    second.work(&plan, "echo x >> src/a.txt").ok();
    second.sh(&format!("kaizafs plan approve --yes docs/plans/{plan}.md && kaizafs sync")).ok();
    first.sync();
    first.work(&plan, "echo x >> src/a.txt").ok();
}

#[test]
fn without_auto_register_a_plan_that_arrives_only_warns() {
    let team = Team::new();
    let (first, second) = (team.first(), team.approver("second"));
    first.set_policy("auto_register_plans: false").ok();
    let plan = first.approve("src/", "");
    first.sync();
    first.work(&plan, "echo x >> src/a.txt").ok();
    second.sh("kaizafs sync").says("auto_register_plans is off").ok();
    second.work(&plan, "echo x >> src/a.txt").refused("PLAN_NOT_APPROVED");
    second.sh(&format!("kaizafs plan approve --yes docs/plans/{plan}.md")).ok();
    second.work(&plan, "echo x >> src/a.txt").ok();
}

#[test]
fn a_task_has_one_plan_in_force_and_an_ending_beats_an_extension() {
    let team = Team::new();
    let (first, second) = (team.first(), team.approver("second"));
    let plan = first.approve("src/", "");
    in_turn([&first, &second]);
    let extend =
        |person: &Person, more: &str| person.sh(&format!("kaizafs plan extend {plan} {more}")).ok();
    let mut both = [extend(&first, "tests/"), extend(&second, "locked/")];
    both.sort();
    in_turn([&first, &second]);
    first.sync();
    for person in [&first, &second] {
        assert_eq!(both.each_ref().map(|id| person.status_of(id)), ["superseded", "active"]);
    }

    first.sh(&format!("kaizafs plan revoke {plan}")).ok();
    let wider = extend(&second, "data/");
    in_turn([&second, &first]);
    second.sync();
    assert_eq!([&first, &second].map(|it| it.status_of(&wider)), ["revoked"; 2]);
}

#[test]
fn a_clone_comes_back_after_deinit_or_as_a_new_device() {
    let team = Team::new();
    let (second, join) = (team.writer("second"), format!("kaizafs join --trust {}", team.trust));
    second.sh(&format!("kaizafs deinit && {join} && kaizafs sync && kaizafs verify")).ok();
    let device = second.device();
    second.sh(&format!("{join} --new-device ./nowhere")).exits(3);
    assert_eq!(second.device(), device);
    second
        .sh(&format!("{join} --new-device && kaizafs verify"))
        .says("old store is kept")
        .says("key add")
        .ok();
    assert_ne!(second.device(), device);
}

proptest! {
    #![proptest_config(Config { cases: 3, rng_seed: RngSeed::Fixed(9), max_shrink_iters: 0, failure_persistence: None, ..Config::default() })]

    #[test]
    fn devices_agree_whatever_they_signed_while_apart(steps in prop::collection::vec((0..3usize, 0..9u8, 0..50usize), 30)) {
        let team = Team::new();
        let people = [team.first(), team.approver("b"), team.approver("c")];
        people[1].sync();
        let mut plans = vec![people[0].approve("src/", "")];
        for (number, (who, what, which)) in steps.into_iter().enumerate() {
            let (person, plan) = (&people[who], plans[which % plans.len()].clone());
            // A device that lacks the plan, or knows of its end, refuses.
            match what {
                0 => plans.push(person.approve("src/", &format!("NUMBER: {number}"))),
                1 => plans.extend(person.sh(&format!("kaizafs plan extend {plan} tests/{number}/")).stdout.lines().map(String::from)),
                2 => drop(person.sh(&format!("kaizafs plan close {plan}"))),
                3 => drop(person.sh(&format!("kaizafs plan revoke {plan}"))),
                4 => drop(person.set_policy(&format!("retention_days: {number}")).ok()),
                5 => drop(person.sh(&format!("ssh-keygen -qt ed25519 -N '' -f ~/{number} && kaizafs key add ~/{number}.pub")).ok()),
                6 => drop(person.work(&plan, "echo x >> src/a.txt")),
                _ => drop(person.sync()),
            }
        }
        people.iter().chain(&people).for_each(|it| drop(it.sync()));
        let view = |person: &Person| {
            person.sh("kaizafs verify >&2 && kaizafs policy show && kaizafs key list --json | jq '.[].key' && kaizafs plan list --json | jq -c 'sort_by(.id)[] | [.id, .status, .superseded_by]'").ok()
        };
        let fresh = view(&team.auditor("fresh"));
        for person in &people {
            prop_assert_eq!(&view(person), &fresh);
        }
    }
}
