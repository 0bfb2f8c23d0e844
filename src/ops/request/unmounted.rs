//! Requests that need a session's gates, made where there may be no mount.

use jiff::Timestamp;

use crate::ops::run::session::Grant;
use crate::ops::{Asked, Invocation, Request};
use crate::types::{Error, Result};
use crate::workspace::{Caller, Mounted, Protection, Session};

impl Invocation {
    pub fn is_mounted(&self) -> bool {
        self.mount.is_some()
    }

    /// In a mount its session answers, whatever the grant. Elsewhere one is made for the request.
    pub fn ask_with<R: Request>(&self, grant: &Grant, request: R) -> Result<R::Answer> {
        if self.is_mounted() {
            return self.ask(request);
        }
        self.in_session(grant, |asked| request.answer(asked))
    }

    pub(crate) fn in_session<T>(
        &self,
        grant: &Grant,
        work: impl FnOnce(&Asked) -> Result<T>,
    ) -> Result<T> {
        let workspace = self.workspace()?;
        let mounted = Mounted {
            mountpoint: workspace.site.root.clone(),
            protection: Protection::Mount,
            role: grant.role,
            plans: grant.plans.clone(),
            own_plan: grant.own_plan,
            started: Timestamp::now(),
        };
        Session::briefly(workspace.clone(), mounted, |session| {
            let done =
                work(&Asked { workspace, session: Some(session), caller: &Caller::this_process() });
            workspace.close_own_plan(&session.mounted).and(done)
        })
    }
}

impl Asked<'_> {
    pub(crate) fn in_session(&self) -> Result<&Session> {
        self.session.ok_or_else(|| Error::Failed("this request needs a session".into()))
    }
}
