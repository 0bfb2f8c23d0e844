use super::*;
use crate::types::Code;
use crate::workspace::Caller;

const STATES: [&str; 5] = ["Idle", "Unchanged", "Changed", "Accepted", "Temporary"];
const WRITER: u64 = 1;

fn draft() -> Draft {
    Draft::new(Image::default(), None, &Caller::this_process())
}

fn temporary() -> TemporaryFile {
    TemporaryFile::new(TemporaryKind::OfATool(Temporary::Staging))
}

fn name(save: &Save) -> &'static str {
    match save.state {
        SaveState::Idle => "Idle",
        SaveState::Unchanged(_) => "Unchanged",
        SaveState::Changed(_) => "Changed",
        SaveState::Accepted { .. } => "Accepted",
        SaveState::Temporary(..) => "Temporary",
    }
}

/// A save in this state, with one writer unless it is idle.
fn save_in(state: &str) -> Save {
    let mut save = Save::default();
    match state {
        "Idle" => return save,
        "Temporary" => save.begin_temporary(draft(), temporary()),
        _ => save.begin(draft()),
    }
    save.add_writer(WRITER, 0);
    if matches!(state, "Changed" | "Accepted") {
        save.edit(Some(WRITER));
    }
    if state == "Accepted" {
        save.accept(Verdict::ChangesNothing, Some(WRITER));
    }
    assert_eq!(name(&save), state);
    save
}

#[test]
fn each_event_leads_from_each_state_to_the_one_in_the_table() {
    type Row = (&'static str, fn(&mut Save), [&'static str; 5]);
    let table: [Row; 9] = [
        ("begin", |it| it.begin(draft()), ["Unchanged"; 5]),
        ("begin_temporary", |it| it.begin_temporary(draft(), temporary()), ["Temporary"; 5]),
        (
            "edit",
            |it| _ = it.edit(Some(WRITER)),
            ["Idle", "Changed", "Changed", "Changed", "Temporary"],
        ),
        ("promote", Save::promote, ["Idle", "Unchanged", "Changed", "Accepted", "Changed"]),
        (
            "accept",
            |it| it.accept(Verdict::ChangesNothing, None),
            ["Idle", "Unchanged", "Accepted", "Accepted", "Temporary"],
        ),
        ("committed", Save::committed, ["Idle", "Unchanged", "Changed", "Unchanged", "Temporary"]),
        ("abort", |it| _ = it.abort(None, None), ["Idle"; 5]),
        (
            "release",
            |it| _ = it.remove_writer(WRITER),
            ["Idle", "Idle", "Changed", "Accepted", "Temporary"],
        ),
        (
            "release and commit",
            |it| {
                it.remove_writer(WRITER);
                it.committed()
            },
            ["Idle", "Idle", "Changed", "Idle", "Temporary"],
        ),
    ];
    for (event, apply, expected) in table {
        let reached = STATES.map(|state| {
            let mut save = save_in(state);
            apply(&mut save);
            name(&save)
        });
        assert_eq!(reached, expected, "{event} from {STATES:?}");
    }
}

#[test]
fn only_a_handle_that_changed_the_draft_can_end_its_save() {
    let mut save = save_in("Changed");
    save.add_writer(2, 0);
    assert!(save.is_closed_by(WRITER) && !save.is_closed_by(2) && !save.is_closed_by(3));
    assert!(!save.remove_writer(2));
    save.add_writer(2, 0);
    assert!(save.remove_writer(WRITER));
}

#[test]
fn each_writer_of_an_aborted_save_hears_the_reason_once() {
    let mut save = save_in("Changed");
    save.add_writer(2, 0);
    let refusal = Refusal::new(Code::StubDetected, "A stub.", "Finish it.");
    save.abort(Some(&refusal), Some(WRITER));
    assert_eq!(save.require_unrefused(WRITER), Err(None));
    assert_eq!(save.require_unrefused(2), Err(Some(refusal)));
    assert_eq!(save.require_unrefused(2), Err(None));
    assert_eq!(save.require_unrefused(3), Ok(()));
}

#[test]
fn a_verdict_that_two_handles_have_had_is_committed_when_either_ends() {
    let mut save = save_in("Changed");
    save.add_writer(2, 0);
    save.edit(Some(2));
    save.accept(Verdict::ChangesNothing, Some(WRITER));
    save.share_verdict(Some(2));
    assert_eq!(save.accepted_by(), None);
    assert!(save.remove_writer(2));
}
