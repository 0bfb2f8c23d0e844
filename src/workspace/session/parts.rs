//! The parts of a session that keep its state. Each uses only those made before it.

use std::path::PathBuf;
use std::sync::Arc;

use super::free::FreeZones;
use super::gates::{Admitter, Judge};
use super::landing::{HeldLander, Lander, Upstream};
use super::masks::Masks;
use super::reach::SessionReach;
use super::refusal::{RefusalLog, Repair, Runner};
use super::save::{Delivery, Endings};
use super::temporary::Temporaries;
use super::trust::Trust;
use super::view::View;
use super::zones::Zones;
use crate::gate::Writer;
use crate::workspace::Workspace;

/// A session's shared parts. Each group of system calls takes from here those that it needs.
#[derive(Clone)]
pub struct Parts {
    pub workspace: Arc<Workspace>,
    pub zones: Arc<Zones>,
    pub view: Arc<View>,
    pub reach: Arc<SessionReach>,
    pub masks: Arc<Masks>,
    pub repair: Arc<Repair>,
    pub runner: Arc<Runner>,
    pub trust: Arc<Trust>,
    pub admitter: Arc<Admitter>,
    pub judge: Arc<Judge>,
    pub lander: Arc<Lander>,
    pub held: Arc<HeldLander>,
    pub free: Arc<FreeZones>,
    pub temporaries: Arc<Temporaries>,
    pub delivery: Arc<Delivery>,
    pub endings: Arc<Endings>,
}

impl Parts {
    /// `roots` are the absolute paths at which the session's programs see the workspace.
    pub fn new(workspace: Arc<Workspace>, writer: Writer, roots: Vec<PathBuf>) -> Self {
        let ws = || workspace.clone();
        // A guard's changes are those of the run that it serves.
        let session = workspace.git_backup.acts_for().unwrap_or_else(|| writer.session.clone());
        let zones = Arc::new(Zones::new(ws(), roots));
        let view = Arc::new(View::new(ws()));
        let repair = Arc::new(Repair::new(ws(), view.clone(), zones.clone()));
        let log = RefusalLog::new(ws(), session.clone());
        let runner = Arc::new(Runner::new(view.clone(), repair.clone(), log));
        let trust = Arc::new(Trust::new(ws(), zones.clone()));
        let admitter =
            Arc::new(Admitter::new(ws(), zones.clone(), view.clone(), trust.clone(), writer));
        let reach = Arc::new(SessionReach::new(ws(), admitter.writer.clone()));
        let is_confined = admitter.writer.confined;
        let masks =
            Arc::new(Masks::new(ws(), view.clone(), reach.clone(), trust.clone(), is_confined));
        let judge = Arc::new(Judge::new(
            ws(),
            zones.clone(),
            view.clone(),
            admitter.clone(),
            repair.clone(),
            trust.clone(),
        ));
        let lander = Arc::new(Lander::new(
            ws(),
            session,
            zones.clone(),
            view.clone(),
            judge.clone(),
            repair.clone(),
        ));
        let upstream = Upstream {
            workspace: ws(),
            zones: zones.clone(),
            admitter: admitter.clone(),
            trust: trust.clone(),
        };
        let held = Arc::new(HeldLander::new(
            ws(),
            view.clone(),
            admitter.clone(),
            judge.clone(),
            lander.clone(),
            upstream,
        ));
        let free = Arc::new(FreeZones::new(
            ws(),
            zones.clone(),
            view.clone(),
            runner.clone(),
            admitter.clone(),
            held.clone(),
        ));
        let temporaries =
            Arc::new(Temporaries::new(ws(), zones.clone(), view.clone(), admitter.clone()));
        let delivery = Arc::new(Delivery::new(
            ws(),
            view.clone(),
            repair.clone(),
            runner.clone(),
            judge.clone(),
            lander.clone(),
            held.clone(),
        ));
        let endings = Arc::new(Endings::new(
            ws(),
            view.clone(),
            runner.clone(),
            lander.clone(),
            delivery.clone(),
        ));
        Self {
            workspace,
            zones,
            view,
            reach,
            masks,
            repair,
            runner,
            trust,
            admitter,
            judge,
            lander,
            held,
            free,
            temporaries,
            delivery,
            endings,
        }
    }
}
