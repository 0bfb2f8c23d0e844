//! The fold, fed with signed statements and no store.

use std::collections::HashMap;
use std::io;

use super::*;
use crate::ledger::{Entry, Head, Signed, Statement, Tool};
use crate::plan::{self, Kind};
use crate::sign::{Namespace, Signer};

/// One device's state, with the keys and documents of a small team.
struct Team {
    state: State,
    documents: HashMap<Digest, Vec<u8>>,
    /// The first approver, who has signed the bootstrap.
    ann: Arc<Signer>,
    /// No approver until a test makes him one.
    bob: Arc<Signer>,
    device: Arc<Signer>,
}

impl Team {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let key = |name| Arc::new(Signer::open_or_generate(&dir.path().join(name)).unwrap());
        let mut team = Self {
            state: State::default(),
            documents: HashMap::new(),
            ann: key("ann"),
            bob: key("bob"),
            device: key("device"),
        };
        let bootstrap = team.bootstrap(team.ann.public().clone());
        team.ann_signs(bootstrap).unwrap();
        team
    }

    fn with_two_approvers() -> Self {
        let mut team = Self::new();
        team.ann_signs(Act::AddApprover { key: team.bob.public().clone() }).unwrap();
        team
    }

    fn bootstrap(&mut self, approver: PublicKey) -> Act {
        Act::Bootstrap {
            nonce: "1".into(),
            approver,
            device: self.device.public().clone(),
            plan: self.plan(""),
            policy: self.document("{}"),
        }
    }

    fn document(&mut self, text: &str) -> Digest {
        self.documents.insert(Digest::of(text), text.into());
        Digest::of(text)
    }

    /// Stores a new plan for `src/`. `more` is further lines of its header.
    fn plan(&mut self, more: &str) -> PlanId {
        let purpose = format!("Work {}", self.documents.len());
        let text = plan::propose(&purpose, &["src/".into()], Kind::Ordinary, Timestamp::UNIX_EPOCH);
        PlanId(self.document(&text.replace("PROPOSED\n", &format!("APPROVED\n{more}\n"))))
    }

    fn approve(&mut self, more: &str) -> PlanId {
        let plan = self.plan(more);
        self.ann_signs(approval(plan)).unwrap();
        plan
    }

    /// The entry of a statement that follows all that the state has now.
    fn entry(&self, signer: &Signer, act: Act) -> Entry {
        let workspace = self.state.trust.map(|trust| trust.workspace);
        let statement = Statement { v: 1, workspace, act, parents: self.state.graph.tips() };
        Entry { device: self.device.public().device_id(), ..signed(signer, &statement) }
    }

    /// The same, as a sync brings it from another device at some later time.
    fn remote_entry(&self, signer: &Signer, act: Act) -> Entry {
        Signed::of(&self.entry(signer, act.clone())).unwrap().synced(&act)
    }

    /// Folds in the entry, and leaves the state as it was if that fails.
    fn apply(&mut self, entry: &Entry) -> Result<(), String> {
        let documents = |digest: &Digest| {
            self.documents.get(digest).cloned().ok_or(io::ErrorKind::NotFound.into())
        };
        let mut next = self.state.clone();
        next.apply(entry, Signatures::Unchecked, &documents)?;
        self.state = next;
        Ok(())
    }

    fn ann_signs(&mut self, act: Act) -> Result<(), String> {
        self.apply(&self.entry(&self.ann, act))
    }

    fn bob_signs(&mut self, act: Act) -> Result<(), String> {
        self.apply(&self.entry(&self.bob, act))
    }

    fn device_signs(&mut self, act: Act) -> Result<(), String> {
        self.apply(&self.entry(&self.device, act))
    }

    fn remove(&mut self, signer: &Signer, heads: Heads) {
        self.ann_signs(Act::RemoveKey { key: signer.public().clone(), heads }).unwrap();
    }

    fn status(&self, plan: PlanId) -> Status {
        self.state.plans[&plan].status(Timestamp::UNIX_EPOCH)
    }

    /// Whether the change with this `seq` in the device's chain is late.
    fn is_late(&self, seq: u64, plan: Option<PlanId>, authority: &[Digest]) -> bool {
        let entry = Entry {
            device: self.device.public().device_id(),
            plan_hash: plan,
            authority: authority.to_vec(),
            ..Entry::new(Tool::Write)
        };
        self.state.is_late_change(&entry, |heads| seq > heads["chain"].seq)
    }
}

fn signed(signer: &Signer, statement: &Statement) -> Entry {
    let text = serde_json::to_string(statement).unwrap();
    Entry {
        plan_hash: statement.act.plan(),
        signer: Some(signer.public().clone()),
        signature: Some(signer.sign(Namespace::Statement, text.as_bytes()).unwrap()),
        statement: Some(text),
        ..Entry::new(statement.act.tool())
    }
}

fn approval(plan: PlanId) -> Act {
    Act::Approve { plan, proposal: None, proposer: None, reach: false }
}

/// The acceptance of a refusal at `path`. The path's hash stands for its line and its objection.
fn acceptance(path: &str) -> Act {
    let path = RelPath::ROOT.join(path);
    Act::Accept { entry: Digest::of(&path), marks: vec![Digest::of(&path).into()], path }
}

fn is_accepted(state: &State, path: &str) -> bool {
    state.accepted.contains(&(RelPath::ROOT.join(path), Digest::of(path).into()))
}

fn seen_up_to(seq: u64) -> Heads {
    Heads::from([("chain".into(), Head { seq, ..Head::default() })])
}

#[track_caller]
fn fails(result: Result<(), String>, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.contains(cause), "{error}");
}

#[test]
fn an_approved_plan_is_active_until_it_expires() {
    let mut team = Team::new();
    let plan = team.approve("EXPIRES: 2030-01-01");
    let standing = team.state.find(&plan.short().to_uppercase()).unwrap().unwrap();
    assert!(standing.registered && standing.approval.scope.covers(&RelPath::ROOT.join("src/a")));
    assert_eq!(standing.status("2030-01-01T23:59:59Z".parse().unwrap()), Status::Active);
    let next_day = "2030-01-02T00:00:00Z".parse().unwrap();
    assert_eq!(standing.status(next_day), Status::Expired);
    assert_eq!(standing.require_active(next_day).unwrap_err().code, Code::PlanNotActive);
    fails(team.ann_signs(approval(PlanId::of(b"lost"))), "cannot be used");
}

#[test]
fn a_plan_that_supersedes_another_takes_over_its_task_and_progress() {
    let mut team = Team::new();
    let phases = "PHASES: [{name: one, scope: [src/a]}, {name: two, scope: [src/b]}]";
    let first = team.approve(phases);
    let finish =
        |phase: &str| Act::FinishPhase { plan: first, phase: phase.into(), checkpoint: first.0 };
    team.device_signs(finish("one")).unwrap();
    fails(team.device_signs(finish("three")), "no such phase");

    let second = team.approve(&format!("SUPERSEDES: {first}\n{phases}"));
    assert_eq!([first, second].map(|id| team.status(id)), [Status::Superseded, Status::Active]);
    let current = team.state.current(first).unwrap();
    assert_eq!((current.id(), current.task()), (second, first));
    assert_eq!(current.phase().unwrap().name, "two");
    assert_eq!(team.state.lineage(second), [first, second]);
}

#[test]
fn an_ended_plan_cannot_be_revived() {
    let mut team = Team::new();
    let plan = team.approve("");
    let successor = team.plan(&format!("SUPERSEDES: {plan}"));
    let unaware = team.remote_entry(&team.ann, approval(successor));
    team.ann_signs(Act::Revoke { plan, heads: Heads::new() }).unwrap();
    fails(team.ann_signs(approval(successor)), "has ended already");

    team.apply(&unaware).unwrap();
    team.ann_signs(approval(plan)).unwrap();
    assert_eq!([plan, successor].map(|id| team.status(id)), [Status::Revoked; 2]);
    let orphan = team.plan(&format!("SUPERSEDES: {}", Digest::of("unknown")));
    fails(team.ann_signs(approval(orphan)), "never approved");
}

#[test]
fn statements_signed_apart_give_one_state_in_any_order() {
    let mut team = Team::with_two_approvers();
    let plan = team.approve("");
    let rivals = [(); 2].map(|()| team.plan(&format!("SUPERSEDES: {plan}")));
    let ended = team.approve("");
    let mut entries = [
        team.remote_entry(&team.ann, approval(rivals[0])),
        team.remote_entry(&team.bob, approval(rivals[1])),
        team.remote_entry(&team.ann, Act::Close { plan: ended }),
        team.remote_entry(&team.bob, Act::Revoke { plan: ended, heads: Heads::new() }),
    ];
    let before = team.state.clone();
    for _ in 0..2 {
        team.state = before.clone();
        entries.reverse();
        for entry in &entries {
            team.apply(entry).unwrap();
        }
        let current = team.state.current(plan).unwrap();
        assert_eq!(current.id(), rivals[0].max(rivals[1]));
        assert!(!current.registered);
        assert_eq!(team.status(rivals[0].min(rivals[1])), Status::Superseded);
        assert_eq!(team.status(ended), Status::Revoked);
    }
}

#[test]
fn a_device_closes_only_plans_below_l2() {
    let mut team = Team::new();
    let light = team.approve("");
    let strict = team.approve("LEVEL: L2");
    fails(team.device_signs(Act::Revoke { plan: light, heads: Heads::new() }), "not an approver");
    team.device_signs(Act::Close { plan: light }).unwrap();
    fails(team.device_signs(Act::Close { plan: strict }), "not an approver");
    team.ann_signs(Act::Close { plan: strict }).unwrap();
    assert_eq!([light, strict].map(|id| team.status(id)), [Status::Closed; 2]);

    let raised = team.approve("");
    let policy = team.document("levels: {L3: [src/]}");
    team.ann_signs(Act::SetPolicy { policy }).unwrap();
    assert_eq!(team.state.plans[&raised].level, Level::L3);
    fails(team.device_signs(Act::Close { plan: raised }), "not an approver");
}

#[test]
fn accepting_sets_objections_aside_and_rejecting_does_not() {
    let mut team = Team::new();
    team.ann_signs(acceptance("src/a")).unwrap();
    team.ann_signs(Act::Reject {
        entry: Digest::of("src/b"),
        others: Vec::new(),
        rejection: Default::default(),
    })
    .unwrap();
    assert_eq!(team.state.reviewed, HashSet::from(["src/a", "src/b"].map(Digest::of)));
    assert!(is_accepted(&team.state, "src/a") && team.state.accepted.len() == 1);
}

#[test]
fn a_statement_that_is_not_authentic_has_no_authority() {
    let mut team = Team::new();
    let plan = team.plan("");
    let other = team.plan("");
    let good = team.entry(&team.ann, approval(plan));
    let statement = Signed::of(&good).unwrap().read().unwrap();
    let altered =
        good.statement.as_ref().map(|it| it.replace(&plan.to_string(), &other.to_string()));
    let as_seal = team.ann.sign(Namespace::Seal, good.statement.as_ref().unwrap().as_bytes());
    let resigned = |statement| signed(&team.ann, &statement);
    let cases = [
        (Entry { signature: None, ..good.clone() }, "not signed"),
        (Entry { statement: altered, plan_hash: Some(other), ..good.clone() }, "not valid"),
        (Entry { signature: as_seal.ok(), ..good.clone() }, "not valid"),
        (Entry { signer: good.signer.clone(), ..signed(&team.bob, &statement) }, "not valid"),
        (Entry { statement: Some("{".into()), ..good.clone() }, "cannot be read"),
        (Entry { plan_hash: Some(other), ..good.clone() }, "does not say"),
        (Entry { tool: Tool::ClosePlan, ..good.clone() }, "does not say"),
        (resigned(Statement { v: 2, ..statement.clone() }), "newer kaizafs"),
        (resigned(Statement { workspace: Some(plan.0), ..statement.clone() }), "another workspace"),
        (resigned(Statement { parents: vec![plan.0], ..statement.clone() }), "does not follow"),
    ];
    for (entry, cause) in cases {
        fails(team.apply(&entry), cause);
    }
    let replayed = team.remote_entry(&team.ann, approval(plan));
    team.apply(&good).unwrap();
    fails(team.apply(&good), "does not follow");
    fails(team.apply(&replayed), "does not follow");
}

#[test]
fn only_approvers_approve() {
    let mut team = Team::new();
    let plan = team.plan("");
    let bob = team.bob.public().clone();
    let second_bootstrap = team.bootstrap(bob.clone());
    for act in [approval(plan), acceptance("a"), Act::AddApprover { key: bob }, second_bootstrap] {
        fails(team.bob_signs(act.clone()), "not an approver");
        fails(team.device_signs(act), "not an approver");
    }
    let last = Act::RemoveKey { key: team.ann.public().clone(), heads: Heads::new() };
    fails(team.ann_signs(last), "leaves no approver");
}

#[test]
fn an_approver_who_is_limited_to_paths_answers_only_for_those() {
    let mut team = Team::with_two_approvers();
    let limit = format!("approvers: {{'{}': [docs/]}}", team.bob.public().fingerprint());
    let policy = team.document(&limit);
    team.ann_signs(Act::SetPolicy { policy }).unwrap();
    team.bob_signs(acceptance("docs/a")).unwrap();
    let unlimited = Act::SetPolicy { policy: team.document("{}") };
    for act in [acceptance("src/a"), unlimited, Act::RotateSecret {}] {
        fails(team.bob_signs(act), "goes beyond them");
    }
}

#[test]
fn what_a_removed_key_signed_unseen_is_late_whenever_it_arrives() {
    for arrives_first in [false, true] {
        let mut team = Team::with_two_approvers();
        let seen = team.plan("");
        team.bob_signs(approval(seen)).unwrap();
        team.bob_signs(acceptance("seen")).unwrap();
        let unseen = team.plan("");
        let removal = Act::RemoveKey { key: team.bob.public().clone(), heads: Heads::new() };
        let mut entries = [
            team.remote_entry(&team.ann, removal),
            team.remote_entry(&team.bob, approval(unseen)),
            team.remote_entry(&team.bob, acceptance("unseen")),
        ];
        let late_acceptance = Signed::of(&entries[2]).unwrap().id();
        entries.rotate_left(usize::from(arrives_first));
        for entry in &entries {
            team.apply(entry).unwrap();
        }
        assert_eq!([seen, unseen].map(|id| team.status(id)), [Status::Active, Status::Late]);
        assert!(is_accepted(&team.state, "seen") && !is_accepted(&team.state, "unseen"));
        assert!(team.is_late(1, Some(unseen), &[]) && !team.is_late(1, Some(seen), &[]));
        assert!(team.is_late(1, Some(seen), &[late_acceptance]));
        fails(team.bob_signs(approval(unseen)), "not an approver");

        team.ann_signs(approval(unseen)).unwrap();
        assert_eq!(team.status(unseen), Status::Active);
    }
}

#[test]
fn a_change_is_late_after_the_heads_that_a_revocation_or_a_removal_had_seen() {
    let mut team = Team::new();
    let first = team.approve("");
    let second = team.approve(&format!("SUPERSEDES: {first}"));
    let other = team.approve("");
    team.ann_signs(Act::Revoke { plan: second, heads: seen_up_to(10) }).unwrap();
    for plan in [first, second] {
        assert!(!team.is_late(10, Some(plan), &[]) && team.is_late(11, Some(plan), &[]));
    }
    assert!(!team.is_late(11, Some(other), &[]) && !team.is_late(11, None, &[]));
    // An undo has the authority of its own statement, not of the plan.
    assert!(!team.is_late(11, Some(second), &[team.state.newest.unwrap()]));

    team.remove(&team.device.clone(), seen_up_to(20));
    assert!(!team.is_late(20, Some(other), &[]) && team.is_late(21, Some(other), &[]));
}
