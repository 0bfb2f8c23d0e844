//! Builds and installs, with the policy that `init` writes and a scope of one directory.
//! The packages come from their registries.

use std::fs;

use crate::support::Project;

const PACKAGE: &str = r#"{
  "name": "scratch",
  "private": true,
  "type": "module",
  "scripts": { "prepare": "husky" },
  "devDependencies": { "husky": "9.1.7", "typescript": "5.9.3", "vite": "5.4.9" }
}
"#;

const WEB_PROJECT: &str = r#"set -e
    printf 'node_modules/\ndist/\n*.tsbuildinfo\n.pnpm-store/\n' >> .gitignore
    echo 'export const one: number = 1;' > src/main.ts
    echo '<script type="module" src="/src/main.ts"></script>' > index.html
    echo 'export default { logLevel: "warn" };' > vite.config.ts
    echo '{"compilerOptions": {"incremental": true, "noEmit": true, "types": []}, "include": ["src"]}' > tsconfig.json"#;

/// Runs a script with this user's way to the registries, and caches that outlast the test.
#[track_caller]
fn online(project: &Project, script: &str) {
    let mut command = project.command(&format!("set -e\n{script}"));
    let is_network = |name: &str| {
        ["PIP_", "NPM_", "CERT", "SSL", "PROXY", "_CA_"]
            .iter()
            .any(|part| name.to_uppercase().contains(part))
    };
    command.envs(std::env::vars().filter(|(name, _)| is_network(name)));
    command.env("npm_config_userconfig", std::env::home_dir().unwrap_or_default().join(".npmrc"));
    command
        .env("npm_config_cache", concat!(env!("CARGO_TARGET_TMPDIR"), "/npm"))
        .env("npm_config_prefer_offline", "true");
    command.env("PIP_CACHE_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/pip"));
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{script}\n{said}");
}

/// `prepare` runs before `init`, and `build` in the mount, where it may change nothing governed.
fn works(prepare: &str, build: &str) {
    let project = Project::bare();
    fs::write(project.dir.join("package.json"), PACKAGE).unwrap();
    online(&project, &format!("{prepare}\ngit add -A; git commit -qm Project; kaizafs init"));
    project.mount(&format!("--plan {}", project.approve("src/")));
    online(&project, &format!("cd $M\n{build}"));
    project.unmount();
    assert_eq!((project.refusals(), project.landed()), (vec![], vec![]));
    assert_eq!(project.sh("git status --porcelain").ok(), "");
}

#[test]
fn a_first_cargo_build() {
    works(
        "cargo generate-lockfile --offline -q",
        "cargo test --offline -q && cargo clean -q && cargo build --offline -q",
    );
}

#[test]
fn npm_with_husky_tsc_and_vite() {
    let prepare = format!("{WEB_PROJECT}\ncp ../package.json .; npm install; rm -r node_modules");
    works(
        &prepare,
        "npm install; npm install; npx tsc; npx vite build; npx vite build; test -s dist/index.html -a -s tsconfig.tsbuildinfo",
    );
}

#[test]
fn pnpm_with_husky() {
    let pnpm = "$DIR/pnpm/node_modules/.bin/pnpm";
    let prepare = format!(
        "{WEB_PROJECT}\ncp ../package.json .; npm install --prefix ../pnpm pnpm@12.31.0
        echo 'allowBuilds: {{esbuild: true}}' > pnpm-workspace.yaml; {pnpm} install; rm -r node_modules"
    );
    works(
        &prepare,
        &format!("{pnpm} install; {pnpm} install; {pnpm} exec vite build; test -s dist/index.html"),
    );
}

#[test]
fn pip_into_a_venv_and_pytest() {
    let prepare = "printf '.venv/\\n__pycache__/\\n' >> .gitignore; printf 'def test_one():\\n    assert 1\\n' > tests/test_one.py";
    works(
        prepare,
        "python3 -m venv .venv; .venv/bin/pip install -q pytest==8.3.5; .venv/bin/pytest -q; test -d .pytest_cache -a -d tests/__pycache__",
    );
}
