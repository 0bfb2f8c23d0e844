//! What a run reaches with no flag: its agent's model, and the project's registries.

use super::world::{World, in_a_run};
use crate::support::Project;

/// Installs `reaches HOST...`, which prints those that answer, and agents that only do that.
const REACHES: &str = r#"printf '#!/bin/sh\nfor host; do case $host in -*|*=*) ;; *) curl -so /dev/null $host && echo $host;; esac; done; true' > $DIR/bin/reaches
    chmod +x $DIR/bin/reaches; cp $DIR/bin/reaches $DIR/bin/claude; cp $DIR/bin/reaches $DIR/bin/codex"#;

fn world(project: Project) -> World {
    project.sh(REACHES).ok();
    World::around(project)
}

#[test]
fn an_agent_reaches_its_own_model_service_and_no_other() {
    let world = world(Project::new());
    let hosts = "api.anthropic.com api.openai.com a.test b.test c.test localhost:8080";
    let reached = |setup: &str, agent: &str| {
        world.sh(&format!("{setup} kaizafs run -- {agent} {hosts}")).ok()
    };
    assert_eq!(reached("", "reaches"), "");
    assert_eq!(reached("", "codex"), "api.openai.com");
    let setup = r#"mkdir -p ~/.claude .claude
        echo '{"env": {"ANTHROPIC_BASE_URL": "https://a.test/v1"}}' > ~/.claude/settings.json
        echo '{"env": {"ANTHROPIC_BASE_URL": "https://b.test/v1"}}' > .claude/settings.json
        ANTHROPIC_BASE_URL=http://127.0.0.1:8080"#;
    assert_eq!(reached(setup, "claude"), "api.anthropic.com\na.test\nlocalhost:8080");
}

#[test]
fn telemetry_is_refused_in_silence() {
    let world = world(Project::new());
    let ran = world.sh("kaizafs run -- claude statsig.anthropic.com");
    assert!(ran.ok().is_empty() && !ran.stderr.contains("(HOST_NOT_ALLOWED)"), "{ran:#?}");
    assert_eq!(world.reached(), ["refused statsig.anthropic.com:80"]);
    assert!(!world.project.sh("kaizafs review --json").stdout.contains("statsig"));
}

#[test]
fn init_lists_the_projects_registries_and_a_run_cannot_add_to_them() {
    let world = world(Project::bare());
    let setup = "echo {} > package.json; echo @a:registry=https://u:secret@project.test/ > .npmrc
        echo registry=http://mine.test:8080/ > ~/.npmrc; kaizafs init";
    let said = world.sh(setup).ok();
    for host in ["index.crates.io", "registry.npmjs.org", "project.test", "mine.test:8080"] {
        assert!(said.contains(host), "{said}");
    }
    assert!(!said.contains("pypi") && !said.contains("u:secret"), "{said}");

    let reaches = "reaches registry.npmjs.org project.test mine.test:8080 pypi.org later.test";
    let expected = "registry.npmjs.org\nproject.test\nmine.test:8080";
    world.sh("echo registry=http://later.test > .npmrc; touch pyproject.toml").ok();
    assert_eq!(world.run("", reaches).ok(), expected);
    // Nor when the person's own settings are kept in the workspace.
    let run = in_a_run("", reaches);
    assert_eq!(world.sh(&format!("ln -sf $ROOT/.npmrc ~/.npmrc; {run}")).ok(), expected);
    // A teammate has a mirror of their own.
    let ran = world.sh(&format!("npm_config_registry=http://later.test {run}"));
    assert_eq!(ran.ok(), format!("{expected}\nlater.test"));
}

#[test]
fn a_policy_that_says_nothing_allows_the_well_known_registries() {
    let world = world(Project::new());
    world.project.set_policy("sandbox: {hidden: []}");
    assert_eq!(
        world.run("", "reaches pypi.org a.test proxy.golang.org").ok(),
        "pypi.org\nproxy.golang.org"
    );
}
