//! A program that has no row, and may be an agent all the same.

use std::path::PathBuf;

use crate::types::tool_dir::in_home;

/// Programs that run a project's code, and whose directories hold the token with which it is
/// published. They are never taken for an agent.
const TOOLS: &str = "ant bash bazel buf bun bundle cabal cargo cmake composer conan conda dart dash \
    deno dotnet fish flutter gem git go gradle hatch java jj julia just lein make mise mix mvn nix \
    node npm nuget pdm php pip pixi pnpm poetry pulumi python rake ruby rye sbt sh stack swift task \
    terraform tofu tox twine uv yarn zsh";

/// Words that end a package's name, and not its directory's.
const ENDINGS: [&str; 4] = ["-agent", "-ai", "-cli", "-code"];

pub struct Unknown {
    pub name: String,
}

impl Unknown {
    pub(super) fn new(name: &str) -> Option<Self> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        let is_possible = name.len() > 1 && name.chars().all(is_plain);
        let unknown = Self { name: name.into() };
        let is_tool = TOOLS.split(' ').any(|tool| tool == unknown.stem());
        // These are every program's.
        let is_shared = ["cache", "config", "env", "local"].contains(&unknown.stem());
        (is_possible && !is_tool && !is_shared && !unknown.stem().is_empty()).then_some(unknown)
    }

    fn stem(&self) -> &str {
        ENDINGS.iter().find_map(|end| self.name.strip_suffix(end)).unwrap_or(&self.name)
    }

    /// The user's files and directories that are named like it.
    pub fn paths(&self) -> Vec<PathBuf> {
        let mut names = vec![self.name.as_str(), self.stem()];
        names.dedup();
        let places = names.into_iter().flat_map(|name| {
            [".NAME", ".NAME.json", ".config/NAME", ".local/share/NAME"]
                .map(|place| place.replace("NAME", name))
        });
        places.filter_map(|place| in_home(&place)).filter(|path| path.exists()).collect()
    }

    /// Whether a variable is named like its key.
    pub fn owns(&self, variable: &str) -> bool {
        variable.strip_suffix("_API_KEY") == Some(&self.stem().to_uppercase().replace('-', "_"))
    }
}
