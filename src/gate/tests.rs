//! The gates' answers, and the only ways to a permit.

use rustix::fs::FileType;

use super::*;
use crate::inspect::{Change, Progress};
use crate::ledger::{self, ChangeFacts, Entry, Tool};
use crate::sign::Secret;
use crate::tests::{STUB, Scratch, path};
use crate::types::Digest;

fn ask(
    context: &GateContext,
    role: Role,
    plans: &[PlanId],
    file: &str,
) -> Result<Admission, Refusal> {
    let writer = Writer { role, plans: plans.to_vec(), ..Writer::default() };
    let request = Request {
        root: &RelPath::ROOT,
        path: &path(file),
        kind: FileType::RegularFile,
        act: Act::Write,
        citations: &[],
        damage: &|_| None,
        now: Timestamp::now(),
    };
    admit(context, &writer, &request)
}

fn permit(context: &GateContext, plan: PlanId, file: &str) -> Permit {
    ask(context, Role::Agent, &[plan], file).unwrap().without_content()
}

/// A receipt as someone who can write to the journal might change it.
fn altered(permit: &Permit, field: &str, value: serde_json::Value) -> Receipt {
    let mut receipt = serde_json::to_value(permit.receipt()).unwrap();
    receipt[field] = value;
    serde_json::from_value(receipt).unwrap()
}

#[test]
fn gates_one_to_three_answer_as_the_table_says() {
    let scratch = Scratch::new();
    let (plan, revoked) = (scratch.approve("src/"), scratch.approve("locked/"));
    scratch.revoke(revoked);
    let unknown = PlanId(Digest::of("no plan"));
    for (role, plans, file, expected) in [
        (Role::Agent, vec![plan], "src/a.rs", None),
        (Role::Agent, vec![revoked, plan], "src/a.rs", None),
        (Role::Agent, vec![], "target/a.rs", None),
        (Role::Agent, vec![], "docs/planning/idea.md", None),
        (Role::Agent, vec![], "src/a.rs", Some(Code::PlanCitationMissing)),
        (Role::Agent, vec![unknown], "src/a.rs", Some(Code::PlanNotFound)),
        (Role::Agent, vec![revoked], "locked/a.rs", Some(Code::PlanNotActive)),
        (Role::Agent, vec![plan], "locked/a.rs", Some(Code::OutOfScope)),
        (Role::Agent, vec![plan], ".git/hooks/pre-commit", Some(Code::ProtectedPath)),
        (Role::Agent, vec![plan], ".kaiza/ROOT", Some(Code::Immutable)),
        (Role::Auditor, vec![plan], "src/a.rs", Some(Code::RoleViolation)),
        (Role::Auditor, vec![], "target/a.rs", Some(Code::RoleViolation)),
    ] {
        let code = ask(&scratch.context(), role, &plans, file).err().map(|refusal| refusal.code);
        assert_eq!(code, expected, "{role} writes {file}");
    }
}

#[test]
fn gate_four_judges_governed_content_only() {
    let scratch = Scratch::new();
    let (plan, context) = (scratch.approve("src/"), scratch.context());
    for (file, expected) in [("src/a.rs", Some(Code::StubDetected)), ("target/a.rs", None)] {
        let at = path(file);
        let change = Change { path: &at, old_path: &at, old: &Vec::new(), new: &STUB.as_bytes() };
        let findings = context.rules.judge(&change, &mut Progress::default()).unwrap();
        let judged = ask(&context, Role::Agent, &[plan], file).unwrap().judge(&context, &findings);
        assert_eq!(judged.err().map(|refusal| refusal.code), expected);
    }
}

#[test]
fn a_permit_lapses_with_the_state_unless_its_writer_was_promised_it() {
    let scratch = Scratch::new();
    let plan = scratch.approve("src/");
    let given = permit(&scratch.context(), plan, "src/a.rs");
    assert!(given.is_current(&scratch.context()));
    scratch.revoke(plan);
    assert!(!given.is_current(&scratch.context()));
    assert!(given.promised().is_current(&scratch.context()));
}

#[test]
fn a_receipt_is_redeemed_only_if_the_gates_can_have_given_it() {
    let scratch = Scratch::new();
    let plan = scratch.approve("src/");
    let given = permit(&scratch.context(), plan, "src/a.rs");
    scratch.revoke(plan);
    let context = scratch.context();
    assert!(redeem(&context, given.receipt().clone()).is_ok());
    let unknown = Digest::of("no statement");
    for (field, value) in [
        ("path", serde_json::json!("locked/a.rs")),
        ("path", serde_json::json!(".kaiza/ROOT")),
        ("plan", serde_json::json!(null)),
        ("plan", serde_json::json!(unknown)),
        ("authority", serde_json::json!([unknown])),
    ] {
        assert!(redeem(&context, altered(&given, field, value)).is_err(), "{field}");
    }
}

#[test]
fn a_warrant_needs_its_statement_and_covers_its_path_alone() {
    let scratch = Scratch::new();
    let plan = scratch.approve("src/");
    let accept =
        ledger::Act::Accept { entry: Digest::of(""), path: path("src/a.rs"), marks: vec![] };
    let signed =
        scratch.workspace.signing.sign(&scratch.approver, None, |_, _| Ok(Some(accept.clone())));
    let (statement, context) = (signed.unwrap().unwrap(), scratch.context());

    let warrant = Warrant::of_accept(&context, statement, Some(plan)).unwrap();
    assert!(warrant.permit(&path("src/a.rs")).is_ok());
    assert!(warrant.permit(&path("src/b.rs")).is_err());
    let approval = context.state.plans[&plan].approval.id;
    assert!(Warrant::of_accept(&context, approval, Some(plan)).is_err());
    assert!(Warrant::of_undo(&context, statement, scratch.workspace.store()).is_err());
    assert!(Warrant::of_task_lock(&context, plan).is_err());
}

#[test]
fn a_review_mark_tells_changes_of_attributes_apart() {
    let key = Secret::new("key").unwrap();
    let entry = |hash: &str| {
        let attributes = Some(key.keyed(&Digest::of(hash)));
        Entry::new(Tool::Xattr).with(ChangeFacts { attributes, ..ChangeFacts::default() })
    };
    // Signed statements have marks in them, so the text that is hashed can never change.
    let hashed = format!(r#"["xattr",null,null,null,null]"{}""#, key.keyed(&Digest::of("one")));
    assert_eq!(review_mark(&entry("one")), Digest::of(hashed));
    assert_ne!(review_mark(&entry("one")), review_mark(&entry("two")));
    assert_ne!(review_mark(&entry("one")), review_mark(&Entry::new(Tool::Xattr)));
}
