//! What a row of the table says.

use std::path::PathBuf;
use std::{env, fs};

use crate::types::tool_dir::{Tool, in_home};

pub struct Agent {
    /// The name of its program, then those of its other programs and of its package.
    pub names: &'static [&'static str],

    /// Its directories, which the sandbox keeps apart from the user's. One comes before those in it.
    pub state: &'static [Tool],
    /// Its other files below the home directory that may hold keys. Other commands do not see these.
    pub secret_files: &'static [&'static str],
    /// A key in its `settings` whose value names one more secret variable of its own.
    pub variable_key: Option<&'static str>,
    /// Variables that it gets in a run, unless the person has set them.
    pub sets: &'static [(&'static str, &'static str)],

    /// The model services that it can use.
    pub services: &'static [&'static Service],
    /// The person's own settings, as a policy spells paths. No run can change them: a login file
    /// that goes both ways, or a project's file, does not belong here.
    pub settings: &'static [&'static str],
    /// The keys there that have a model service's URL, besides its services' `base_urls`.
    pub url_keys: &'static [&'static str],
    /// The options whose value is more settings, or such a URL.
    pub options: &'static [&'static str],
    /// Where it reports. It works without these.
    pub telemetry: &'static str,
    /// Where it looks for news and plugins. Its tools may have real business with the same hosts.
    pub chores: &'static str,
    /// A variable that it sets for its tools, and does not start with itself.
    pub tool_variable: Option<&'static str>,

    /// Its settings in a project, which can make it run a program. They are protected.
    pub protected: &'static [&'static str],
    /// The history and caches that it keeps in a project. They are free.
    pub free: &'static [&'static str],
}

/// A service that has models.
pub struct Service {
    /// Its hosts, by API key and by subscription.
    pub hosts: &'static str,
    /// The secret variables with which it is reached.
    pub keys: &'static [&'static str],
    /// The variables that move it. The same names count as keys in an agent's settings.
    pub base_urls: &'static [&'static str],
    /// More hosts, each list with the variable that selects it. `{NAME|text}` is a variable's
    /// value, or else the text.
    pub clouds: &'static [(&'static str, &'static str)],
}

impl Agent {
    pub fn name(&self) -> &'static str {
        self.names.first().copied().unwrap_or_default()
    }

    /// Where this user has its login, settings and history, whether they exist or not.
    pub fn paths(&self) -> Vec<PathBuf> {
        let files = self.secret_files.iter().filter_map(|file| in_home(file));
        self.state.iter().filter_map(Tool::directory).chain(files).collect()
    }

    pub fn base_urls(&self) -> impl Iterator<Item = &'static str> {
        self.services.iter().flat_map(|service| service.base_urls).copied()
    }

    /// The variables that it keeps even if they look like secrets.
    pub fn variables(&self) -> Vec<String> {
        let keys = self.services.iter().flat_map(|service| service.keys).copied();
        let listed = keys.chain(self.base_urls()).map(String::from);
        listed.chain(self.configured_variables()).collect()
    }

    /// The variables that follow `variable_key` in the settings that it copies into a run.
    fn configured_variables(&self) -> Vec<String> {
        let Some(key) = self.variable_key else { return Vec::new() };
        let files = self.state.iter().flat_map(|tool| {
            let names = tool.copied.iter().chain(tool.shown);
            let names = names.filter(|name| self.settings.iter().any(|it| it.ends_with(**name)));
            names.filter_map(|name| Some(tool.directory()?.join(name)))
        });
        let texts: Vec<_> = files.filter_map(|file| fs::read_to_string(file).ok()).collect();
        let lines = texts.iter().flat_map(|text| text.lines());
        let lines = lines.filter(|line| !line.trim_start().starts_with(['#', '/']));
        let after_keys = lines.flat_map(|line| line.split(key).skip(1));
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let names = after_keys.filter_map(|rest| {
            rest.trim_start_matches([' ', '=', ':', '"', '\'']).split(|c| !is_in_name(c)).next()
        });
        names.map(String::from).collect()
    }

    /// Whether this user has used it outside a run.
    pub fn is_used(&self) -> bool {
        self.paths().iter().any(|path| path.exists())
    }

    /// Whether this user has used it, or has a key for it.
    pub fn is_set_up(&self) -> bool {
        self.is_used() || self.variables().iter().any(|name| env::var_os(name).is_some())
    }
}
