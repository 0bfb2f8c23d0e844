//! The package registries that a project's tools use, and the person's own mirrors of them.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::settings::{Settings, hosts_of, patterns};
use crate::policy::Network;
use crate::types::RelPath;
use crate::types::reach::HostPattern;

/// How many directories with a manifest `init` reads settings in, the shallowest first.
const MOST_DIRECTORIES: usize = 200;
const MOST_HOSTS: usize = 100;

/// One family of package managers.
struct Registry {
    /// The endings of the names of the files that show that a project uses it.
    manifests: &'static [&'static str],
    /// Where it downloads from by default. The first stands for the family.
    hosts: &'static str,
    /// The variables and the person's files that name a mirror.
    variables: &'static [&'static str],
    files: &'static [&'static str],
    /// The files beside a manifest that name one. Only `init` reads these.
    project_files: &'static [&'static str],
    /// The keys of a mirror's URL in all those files.
    keys: &'static [&'static str],
}

const REGISTRIES: &[Registry] = &[
    Registry {
        manifests: &["package.json"],
        hosts: "registry.npmjs.org registry.yarnpkg.com repo.yarnpkg.com",
        variables: &[
            "npm_config_registry",
            "pnpm_config_registry",
            "BUN_CONFIG_REGISTRY",
            "COREPACK_NPM_REGISTRY",
            "YARN_NPM_REGISTRY_SERVER",
            "YARN_REGISTRY",
        ],
        files: &[
            "~/.npmrc",
            "$npm_config_userconfig",
            "$NPM_CONFIG_USERCONFIG",
            "$npm_config_globalconfig",
            "$NPM_CONFIG_GLOBALCONFIG",
            "/etc/npmrc",
            "/usr/etc/npmrc",
            "/usr/local/etc/npmrc",
            "~/.config/pnpm/rc",
            "~/.yarnrc",
            "~/.yarnrc.yml",
            "~/.bunfig.toml",
        ],
        project_files: &[".npmrc", ".yarnrc", ".yarnrc.yml", "bunfig.toml", "pnpm-workspace.yaml"],
        keys: &["registry", "npmRegistryServer"],
    },
    Registry {
        manifests: &["pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "Pipfile"],
        hosts: "pypi.org files.pythonhosted.org",
        variables: &[
            "PIP_INDEX_URL",
            "PIP_EXTRA_INDEX_URL",
            "PIP_FIND_LINKS",
            "UV_DEFAULT_INDEX",
            "UV_EXTRA_INDEX_URL",
            "UV_INDEX",
            "UV_INDEX_URL",
        ],
        files: &[
            "~/.config/pip/pip.conf",
            "~/.pip/pip.conf",
            "$XDG_CONFIG_HOME/pip/pip.conf",
            "$PIP_CONFIG_FILE",
            "/etc/pip.conf",
            "~/.config/uv/uv.toml",
            "$XDG_CONFIG_HOME/uv/uv.toml",
            "$UV_CONFIG_FILE",
            "/etc/uv/uv.toml",
        ],
        project_files: &["pyproject.toml", "uv.toml", "requirements.txt", "Pipfile"],
        keys: &[
            "index-url",
            "index_url",
            "find-links",
            "index url",
            "source url",
            "tool.uv.index url",
            "tool.poetry.source url",
            "tool.pdm.source url",
        ],
    },
    Registry {
        manifests: &["Cargo.toml"],
        hosts: "index.crates.io static.crates.io",
        variables: &[],
        files: &["~/.cargo/config.toml", "~/.cargo/config", "$CARGO_HOME/config.toml"],
        project_files: &[".cargo/config.toml", ".cargo/config"],
        keys: &["registry", "index"],
    },
    Registry {
        manifests: &["go.mod"],
        hosts: "proxy.golang.org sum.golang.org",
        variables: &["GOPROXY"],
        files: &["~/.config/go/env", "$XDG_CONFIG_HOME/go/env", "$GOENV"],
        project_files: &[],
        keys: &["GOPROXY"],
    },
    Registry {
        manifests: &["pom.xml", "build.gradle", "build.gradle.kts", "build.sbt"],
        hosts: "repo.maven.apache.org repo1.maven.org plugins.gradle.org \
                plugins-artifacts.gradle.org",
        variables: &["MVNW_REPOURL"],
        files: &["~/.m2/settings.xml", "~/.gradle/init.gradle"],
        project_files: &["pom.xml", "build.gradle", "build.gradle.kts"],
        keys: &["mirror url", "repository url", "pluginRepository url", "maven url", "maven uri"],
    },
    Registry {
        manifests: &["Gemfile"],
        hosts: "rubygems.org index.rubygems.org",
        variables: &["BUNDLE_MIRROR__ALL"],
        files: &["~/.gemrc", "~/.bundle/config"],
        project_files: &["Gemfile"],
        keys: &["source", "sources", "BUNDLE_MIRROR__ALL", "BUNDLE_MIRROR__HTTPS://RUBYGEMS__ORG/"],
    },
    Registry {
        manifests: &[".csproj", ".fsproj"],
        hosts: "api.nuget.org",
        variables: &[],
        files: &["~/.nuget/NuGet/NuGet.Config"],
        project_files: &["nuget.config", "NuGet.Config"],
        keys: &["packageSources value"],
    },
    plain(&["composer.json"], "repo.packagist.org"),
    plain(&["mix.exs"], "repo.hex.pm builds.hex.pm"),
    Registry { variables: &["PUB_HOSTED_URL"], ..plain(&["pubspec.yaml"], "pub.dev") },
];

const fn plain(manifests: &'static [&'static str], hosts: &'static str) -> Registry {
    Registry { manifests, hosts, variables: &[], files: &[], project_files: &[], keys: &[] }
}

impl Registry {
    fn mirrors(&self, settings: &Settings) -> Vec<HostPattern> {
        let mut urls = settings.variables(self.variables);
        urls.extend(settings.urls(self.files, self.keys));
        if self.manifests.contains(&"Cargo.toml") {
            urls.extend(cargo_downloads(settings, &hosts_of(urls.clone())));
        }
        hosts_of(urls)
    }

    fn is_used_by(&self, manifest: &RelPath) -> bool {
        self.manifests.iter().any(|ending| manifest.name().ends_with(ending.as_bytes()))
    }
}

/// Where cargo downloads from for these indexes. Each index says so itself, and cargo keeps a copy
/// in a directory that is named after its host.
fn cargo_downloads(settings: &Settings, indexes: &[HostPattern]) -> Vec<String> {
    let home =
        settings.path("$CARGO_HOME").or_else(|| settings.path("~/.cargo")).unwrap_or_default();
    let copies = fs::read_dir(home.join("registry/index")).into_iter().flatten().flatten();
    let is_listed = |copy: &fs::DirEntry| {
        let name = copy.file_name();
        let host = name.to_str().and_then(|name| name.rsplit_once('-')).unwrap_or_default().0;
        indexes.iter().any(|index| index.matches_name(host))
    };
    let configs = copies.filter(is_listed).map(|copy| copy.path().join("config.json"));
    configs.flat_map(|config| settings.urls_at(&config, &["dl"])).collect()
}

/// The hosts that `init` lists for a project: the registries of the tools that it has manifests
/// for, and those that the project's and the person's settings name.
pub fn of_project(root: &Path, manifests: &[RelPath]) -> Vec<HostPattern> {
    let settings = Settings::unrestricted();
    let mut hosts = Vec::new();
    for registry in REGISTRIES {
        let used = manifests.iter().filter(|manifest| registry.is_used_by(manifest));
        let mut directories = BTreeSet::from_iter(used.map(|it| (it.names().count(), it.parent())));
        if directories.is_empty() {
            continue;
        }
        directories.insert((1, RelPath::ROOT));
        let files = directories.iter().take(MOST_DIRECTORIES).flat_map(|(_, directory)| {
            registry.project_files.iter().map(|file| root.join(directory.as_path()).join(file))
        });
        let named = hosts_of(files.flat_map(|file| settings.urls_at(&file, registry.keys)));
        for host in [patterns(registry.hosts), registry.mirrors(&settings), named].concat() {
            if !hosts.contains(&host) && hosts.len() < MOST_HOSTS {
                hosts.push(host);
            }
        }
    }
    hosts
}

/// The proxies that the package managers' own settings name.
pub fn proxies(settings: &Settings) -> Vec<String> {
    let variables = ["npm_config_proxy", "npm_config_https_proxy", "PIP_PROXY", "CARGO_HTTP_PROXY"];
    let keys = ["proxy", "httpProxy", "httpsProxy"];
    let in_files = REGISTRIES.iter().flat_map(|registry| settings.urls(registry.files, &keys));
    settings
        .variables(&variables)
        .into_iter()
        .filter(|url| !url.is_empty())
        .chain(in_files)
        .collect()
}

/// For each family, its public hosts and the person's mirrors. One policy serves many machines, so
/// each finds its own.
pub struct Mirrors(Vec<(Vec<HostPattern>, Vec<HostPattern>)>);

impl Mirrors {
    pub fn find(settings: &Settings) -> Self {
        Self(REGISTRIES.iter().map(|it| (patterns(it.hosts), it.mirrors(settings))).collect())
    }

    /// The policy's hosts, and the mirrors of the registries among them.
    pub fn with(&self, policy: &Network) -> Vec<HostPattern> {
        let mut hosts = match policy {
            Network::Hosts(listed) => listed.clone(),
            _ => self.0.iter().flat_map(|(public, _)| public).cloned().collect(),
        };
        for (public, mirrors) in &self.0 {
            if public.first().is_some_and(|first| hosts.contains(first)) {
                hosts.extend_from_slice(mirrors);
            }
        }
        hosts
    }
}
