//! Gives pnpm the same store inside as outside.
//!
//! Left alone, pnpm keeps its store on the project's own filesystem, which inside is the mount. It then
//! refuses to change a `node_modules` that was installed from another.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::environment::Environment;

pub const STORE_VARIABLE: &str = "pnpm_config_store_dir";
/// What pnpm reads before version 11. npm warns of it.
const OLD_VARIABLE: &str = "npm_config_store_dir";
const LARGEST_RECORD: u64 = 16 << 20;

/// Names the store in the environment, if the tree is a pnpm project. The sandbox has its own there.
pub fn name_store(env: &mut Environment, root: &Path) {
    if !["pnpm-lock.yaml", "pnpm-workspace.yaml"].iter().any(|name| root.join(name).exists()) {
        return;
    }
    let used = store_in_use(root);
    if used.as_ref().is_some_and(|store| store.starts_with(root)) {
        return;
    }
    let is_new = used.as_deref().and_then(version).is_some_and(|version| version >= 11);
    // A run can write that record, so it counts only for a directory that is a store already.
    let is_store = |store: &PathBuf| version(store).is_some() && store.join("files").is_dir();
    let used = used.filter(is_store).and_then(|store| Some(store.parent()?.to_owned()));
    let named = env.path(STORE_VARIABLE).or_else(|| env.path(OLD_VARIABLE));
    let Some(store) = named.or(used).or_else(|| usual_store(env)) else { return };
    env.set(STORE_VARIABLE, &store);
    if !is_new {
        env.set(OLD_VARIABLE, &store);
    }
}

fn usual_store(env: &Environment) -> Option<PathBuf> {
    let data = env.path("XDG_DATA_HOME").or_else(|| Some(env.path("HOME")?.join(".local/share")));
    Some(env.path("PNPM_HOME").or(data.map(|data| data.join("pnpm")))?.join("store"))
}

/// The number in a store's last name, such as `v10`.
fn version(store: &Path) -> Option<u32> {
    store.file_name()?.to_str()?.strip_prefix('v')?.parse().ok()
}

/// The store that `node_modules` was installed from. Its record is YAML or JSON, by pnpm's version.
fn store_in_use(root: &Path) -> Option<PathBuf> {
    let record = Some(root.join("node_modules/.modules.yaml")).filter(|it| it.is_file())?;
    let mut text = String::new();
    let read = File::open(record).and_then(|it| it.take(LARGEST_RECORD).read_to_string(&mut text));
    read.inspect_err(|error| log::debug!("cannot read pnpm's record: {error}")).ok()?;
    text.lines().find_map(|line| {
        let (key, value) = line.split_once(':')?;
        let is_it = key.trim_matches([' ', '"']) == "storeDir";
        is_it.then(|| value.trim_matches([' ', '"', '\'', ',']).into())
    })
}
