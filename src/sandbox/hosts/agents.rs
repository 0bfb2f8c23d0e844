//! The hosts that an agent needs for its model and its login, and those that it does without.

use super::settings::{Settings, hosts_of, patterns, urls_in};
use crate::known_agents::{self, Agent};
use crate::types::reach::{Endpoint, HostPattern};

/// The hosts of an agent's model services, as the person has set it up. `words` are the command's.
pub fn hosts(agent: &Agent, settings: &Settings, words: &[String]) -> Vec<HostPattern> {
    let keys: Vec<_> = agent.base_urls().chain(agent.url_keys.iter().copied()).collect();
    let mut urls: Vec<_> = agent.base_urls().filter_map(|name| settings.variable(name)).collect();
    urls.extend(settings.urls(agent.settings, &keys));
    for (before, word) in words.iter().zip(words.iter().skip(1)) {
        let (name, value) = word.split_once('=').unwrap_or((word, ""));
        // A prompt may quote anything, so only settings and assignments are read.
        let setting = match agent.options.contains(&before.as_str()) {
            true => word,
            false if agent.options.contains(&name) => value,
            false if agent.base_urls().any(|variable| variable == name) => value,
            false => continue,
        };
        // A script may give a default, as in `${URL:-http://localhost:8080}`.
        let setting = setting
            .rsplit_once(":-http")
            .map_or(setting.into(), |(_, rest)| format!("http{}", rest.trim_end_matches('}')));
        match setting.starts_with("http") && !setting.contains('=') {
            true => urls.push(setting),
            false => urls.extend(urls_in(&setting, &keys)),
        }
    }
    let mut hosts = hosts_of(urls);
    let is_on =
        |name| settings.variable(name).is_some_and(|it| !["", "0", "false"].contains(&&*it));
    for service in agent.services {
        hosts.extend(patterns(service.hosts));
        for (_, list) in service.clouds.iter().filter(|(switch, _)| is_on(switch)) {
            hosts.extend(patterns(&fill_in(list, settings)));
        }
    }
    hosts
}

/// Whether a connection by `process` is an agent's telemetry or one of its chores, and no part of a
/// task.
pub fn does_without(agent: &Agent, host: &Endpoint, process: Option<u32>) -> bool {
    let is_its_own = |process| match agent.tool_variable {
        None => known_agents::of_process(process).is_some_and(|it| it.names == agent.names),
        Some(variable) => {
            let setting = format!("{variable}=");
            let is_set = |entry: &[u8]| entry.starts_with(setting.as_bytes());
            let variables = std::fs::read(format!("/proc/{process}/environ"));
            variables.is_ok_and(|all| !all.split(|byte| *byte == 0).any(is_set))
        }
    };
    has(agent.telemetry, host) || has(agent.chores, host) && process.is_some_and(is_its_own)
}

/// The agent that `process` is, if it dials one of its own model services.
pub fn dialling_its_model(host: &Endpoint, process: u32) -> Option<&'static Agent> {
    let is_its_model = |agent: &&Agent| agent.services.iter().any(|it| has(it.hosts, host));
    known_agents::of_process(process).filter(is_its_model)
}

fn has(list: &str, host: &Endpoint) -> bool {
    patterns(list).iter().any(|pattern| pattern.matches(host))
}

/// Replaces each `{VARIABLE|default}`.
fn fill_in(text: &str, settings: &Settings) -> String {
    let part = |part: &str| match part.split_once('|') {
        Some((variable, default)) => settings.variable(variable).unwrap_or(default.into()),
        None => part.into(),
    };
    text.split(['{', '}']).map(part).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::known_agents::{AGENTS, named};

    #[test]
    fn a_base_url_counts_in_an_option_and_not_in_a_prompt() {
        for line in [
            "codex -c model_providers.a.base_url=http://a.test base_url=http://b.test",
            "aider --openai-api-base http://a.test/v1 http://b.test",
            "claude ANTHROPIC_BASE_URL=${URL:-http://a.test} URL=http://b.test",
        ] {
            let words: Vec<_> = line.split(' ').map(String::from).collect();
            let hosts = hosts(named(&words[0]).unwrap(), &Settings::unrestricted(), &words);
            let allows = |name| hosts.iter().any(|host| host.matches_name(name));
            assert!(allows("a.test") && !allows("b.test"), "{line}");
        }
    }

    #[test]
    fn every_host_in_the_table_is_well_formed() {
        for agent in AGENTS {
            let of_services = agent.services.iter().map(|service| service.hosts);
            for list in of_services.chain([agent.telemetry, agent.chores]) {
                assert_eq!(patterns(list).len(), list.split_whitespace().count(), "{list}");
            }
        }
    }
}
