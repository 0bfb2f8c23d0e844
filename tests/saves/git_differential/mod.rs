//! Seeded sequences of real git commands, each run on the bare disk and in `kaizafs run`.
//!
//! `ENDURANCE_LONG=1` makes the long runs, and `ENDURANCE_SEED` picks other commands. A failure
//! prints the seed and the commands.

mod commands;
mod repository;
#[allow(dead_code, reason = "only its seeded choices are used here")]
#[path = "../../endurance/rig.rs"]
mod rig;

use self::commands::Commands;
use self::repository::{Outcome, Repository};
use self::rig::length;

#[test]
fn with_everything_in_scope_git_does_as_on_the_bare_disk() {
    for seed in (rig::seed()..).take(length(1, 20)) {
        println!("ENDURANCE_SEED={seed}");
        let repository = Repository::new("\"**\", .gitmodules");
        let mut commands = Commands::new(seed, false);
        for _ in 0..length(40, 80) {
            let (by_person, command) = commands.next_turn(&repository.unfinished());
            repository.outside(&by_person);
            let bare = repository.on_bare_disk(&command);
            let gated = repository.in_run(&command);
            assert_eq!(gated.refusals, 0, "something was refused: {:#?}", gated.ran);
            assert_same(&bare, &gated);
        }
        repository.verify();
    }
}

#[test]
fn a_refused_or_interrupted_git_is_told_and_loses_nothing() {
    for seed in (rig::seed()..).take(length(1, 20)) {
        println!("ENDURANCE_SEED={seed}");
        let repository = Repository::new("src/");
        let mut commands = Commands::new(seed, true);
        let mut stopped = 0;
        for _ in 0..length(40, 80) {
            let (by_person, command) = commands.next_turn(&repository.unfinished());
            repository.outside(&by_person);
            stopped +=
                usize::from(try_to_lose_work(&repository, &command, commands.interruption()));
        }
        repository.verify();
        assert!(stopped > 0, "nothing was refused or interrupted");
    }
}

/// Runs a command, perhaps with a SIGINT at a point, and returns whether anything stopped it.
fn try_to_lose_work(repository: &Repository, command: &str, interruption: Option<usize>) -> bool {
    let before = repository.state();
    let bare = repository.on_bare_disk(command);
    // What git itself keeps, whether or not it gets to the end.
    let mut kept = bare.state.work.clone();
    let mut command = command.to_owned();
    if let Some(point) = interruption {
        command = format!("export INTERRUPT_AT={point}; {command}");
        kept = &kept & &repository.on_bare_disk(&command).state.work;
    }
    let gated = repository.in_run(&command);
    let Outcome { ran, state, refusals, .. } = &gated;

    let existed = |work: &&String| {
        before.work.contains(*work) || ran.stdout.contains(&format!("added {work}"))
    };
    let lost: Vec<_> = kept.difference(&state.work).filter(existed).collect();
    assert!(lost.is_empty(), "work was lost: {lost:?} {ran:#?}");
    // Outside the scope only a move to a trusted tree changes anything. The branch `wide` is no such
    // tree until the person has checked it out.
    if state.outside_src() != before.outside_src() {
        assert!(gated.moves > 0, "the scope was left: {ran:#?}");
        let has_wide = state.has("locked/wide.txt -");
        assert!(!has_wide || repository.person_ran("git switch wide"), "{ran:#?}");
    }
    assert!(!state.has("index.lock"), "a lock was left: {ran:#?}");
    if ran.stdout.contains("-> origin/main") && !ran.stdout.contains("unable to update") {
        let fetched = bare.state.facts.iter().find(|fact| fact.ends_with("remotes/origin/main"));
        assert!(state.facts.contains(fetched.unwrap()), "a fetch was forgotten: {ran:#?}");
    }
    let has_notice = ran.stdout.contains("kaizafs: refused");
    assert!(*refusals == 0 || has_notice || ran.status != 0, "a refusal was silent: {ran:#?}");
    let was_stopped = *refusals > 0 || ran.stdout.contains("interrupting git");
    if !was_stopped {
        assert_same(&bare, &gated);
    }
    was_stopped
}

fn assert_same(bare: &Outcome, gated: &Outcome) {
    let missing = &bare.state.facts - &gated.state.facts;
    let extra = &gated.state.facts - &bare.state.facts;
    assert!(
        bare.ran.status == gated.ran.status && missing.is_empty() && extra.is_empty(),
        "the results differ\nonly on the bare disk: {missing:#?} {:#?}\nonly in the run: {extra:#?} {:#?}",
        bare.ran,
        gated.ran
    );
}
