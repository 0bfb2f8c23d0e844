//! Which agents a run is for, and the notice for one that starts in a run that is not for it.

use std::ffi::OsString;
use std::fs;
use std::thread;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};

use crate::known_agents::{self, AGENTS, Agent, Started};
use crate::mount;
use crate::ops::Invocation;
use crate::sandbox::hosts::Settings;
use crate::types::{InputError, Result, printable};
use crate::workspace::Workspace;

/// How often a run's processes are looked at. Every agent takes longer than this to start.
const INTERVAL: Duration = Duration::from_millis(150);
/// How many of them are looked at each time, the outermost first.
const MOST_PROCESSES: usize = 64;

/// The agents that `command` starts, and those that the person has `named`.
pub fn find(invocation: &Invocation, command: &[OsString], named: &[String]) -> Result<Started> {
    let settings = settings(invocation.workspace()?)?;
    let mut started = Started::by(command, &|word| settings.script(word, &invocation.dir));
    for name in named {
        started.add(known_agents::named(name).ok_or_else(|| {
            let all: Vec<_> = AGENTS.iter().map(Agent::name).collect();
            InputError::new(format!("`{}` is not a known agent", printable(name))).hint(format!(
                "Name one of {}. Another takes --allow-secret and --allow-host.",
                all.join(", ")
            ))
        })?);
    }
    Ok(started)
}

/// The person's own settings, without those that a run in this workspace could have written.
pub fn settings(workspace: &Workspace) -> Result<Settings> {
    let site = &workspace.site;
    let main = site.worktree.as_ref().map(|(_, main)| main.clone());
    let trees = [site.root.clone()].into_iter().chain(main).collect();
    Settings::of_person(trees, &workspace.context()?.state.policy.sandbox.writable)
}

/// The agents that this user has used.
pub fn set_up() -> Vec<&'static str> {
    AGENTS.iter().filter(|agent| agent.is_used()).map(Agent::name).collect()
}

/// Says how an agent gets what it lacks.
pub fn advice(agent: &Agent) -> String {
    let name = agent.name();
    format!(
        "This run is not for {name}. For its login, keys and model's hosts, start one with: \
         kaizafs run --agent {name}"
    )
}

/// Tells each agent that starts below this process, once, how to get its login. It stops when the
/// result is dropped.
pub fn watch_for_agents() -> Sender<()> {
    let (running, stopped) = crossbeam_channel::bounded(0);
    let spawned = thread::Builder::new().name("agents".into()).spawn(move || {
        let mut seen = Started::default();
        while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
            for process in descendants() {
                let Some(agent) = known_agents::of_process(process) else { continue };
                if !seen.has(agent) && agent.is_set_up() {
                    mount::send_notice(process, format!("kaizafs: {}\n", advice(agent)), || {});
                }
                seen.add(agent);
            }
        }
    });
    if let Err(cause) = spawned {
        log::warn!("cannot watch for agents: {cause}");
    }
    running
}

/// The processes below this one, as far as main threads have started them.
fn descendants() -> Vec<u32> {
    let mut found = vec![std::process::id()];
    for at in 0..MOST_PROCESSES {
        let Some(parent) = found.get(at) else { break };
        // It may have ended meanwhile.
        let children = fs::read_to_string(format!("/proc/{parent}/task/{parent}/children"));
        let children = children.unwrap_or_default();
        found.extend(children.split(' ').filter_map(|child| child.parse::<u32>().ok()));
    }
    found.into_iter().skip(1).take(MOST_PROCESSES).collect()
}
