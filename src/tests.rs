//! A workspace for unit tests. It has a real tree and a real store, and needs no mount.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;

use crate::gate::GateContext;
use crate::ledger::{Entry, Filter, Home, Outcome};
use crate::ops::{self, Invocation};
use crate::plan::{self, Kind};
use crate::sign::Signer;
use crate::types::{PlanId, RelPath};
use crate::workspace::Workspace;

pub const STUB: &str = "fn later() { todo!() }\n";

pub struct Scratch {
    pub workspace: Arc<Workspace>,
    pub approver: Signer,
    _dir: tempfile::TempDir,
}

pub fn path(text: &str) -> RelPath {
    RelPath::ROOT.join(text)
}

impl Scratch {
    /// After `init`, with one file in each of `src`, `locked` and the free `target`.
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().join("project");
        for name in ["src", "locked", "target"] {
            fs::create_dir_all(root.join(name)).unwrap();
            fs::write(root.join(name).join("a.rs"), "old\n").unwrap();
        }
        let invocation = Invocation::new(&root, Home::at(dir.path().join("home")), None).unwrap();
        ops::setup::bootstrap::init(&invocation, None).unwrap();
        let workspace = invocation.workspace().unwrap().clone();
        let scratch = Self { workspace, approver: invocation.signer().unwrap(), _dir: dir };
        scratch.set_policy("");
        scratch
    }

    pub fn root(&self) -> &Path {
        &self.workspace.site.root
    }

    pub fn context(&self) -> Arc<GateContext> {
        self.workspace.context().unwrap()
    }

    pub fn approve(&self, scope: &str) -> PlanId {
        let text = plan::propose("Work", &[scope.into()], Kind::Ordinary, Timestamp::now());
        let prepared = ops::plans::approve::prepare(
            &self.workspace,
            "a plan",
            text.as_bytes(),
            Kind::Ordinary,
        );
        prepared.unwrap().sign(&self.workspace, &self.approver).unwrap()
    }

    pub fn revoke(&self, plan: PlanId) {
        ops::plans::revoke(&self.workspace, &self.approver, &plan.to_string()).unwrap();
    }

    /// Signs a policy in which `target` is free, with these further keys.
    pub fn set_policy(&self, more: &str) {
        let text = format!("free: [target/]\n{more}\n");
        ops::policy::set(&self.workspace, &self.approver, "a policy", text.as_bytes()).unwrap();
    }

    /// A real file's content.
    pub fn real(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.root().join(path)).ok()
    }

    pub fn refused(&self) -> Vec<Entry> {
        let filter = Filter { result: Some(Outcome::Refused), ..Filter::default() };
        self.workspace.query.entries(&filter).unwrap()
    }
}
