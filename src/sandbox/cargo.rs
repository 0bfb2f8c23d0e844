//! Gives the sandbox's cargo the packages that a project has locked and the user already has.
//!
//! They appear at the paths that they have outside, which cargo's fingerprints depend on. Cargo
//! unpacks them itself, and does not look at the times of what it unpacked.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::paths::{entries, name};

const MAX_LOCK_BYTES: u64 = 16 << 20;

/// The paths in `cargo_home`, existing or not, that the packages of the project's `Cargo.lock` need.
pub fn locked_files(cargo_home: &Path, project: &Path) -> BTreeSet<String> {
    let lock = project.join("Cargo.lock");
    if !lock.metadata().is_ok_and(|found| found.is_file() && found.len() <= MAX_LOCK_BYTES) {
        return BTreeSet::new();
    }
    let lock = fs::read_to_string(lock).unwrap_or_default();
    let names =
        |directory| entries(&cargo_home.join(directory)).into_iter().map(|path| name(&path));
    let registries: Vec<_> = names("registry/index").collect();
    let repositories: Vec<_> = names("git/db").collect();
    let mut wanted: BTreeSet<_> = registries
        .iter()
        .map(|registry| format!("registry/index/{registry}/config.json"))
        .collect();
    for package in lock.split("[[package]]") {
        let field = |key| value(package, key);
        let (Some(name), Some(version), Some(source)) =
            (field("name"), field("version"), field("source"))
        else {
            continue;
        };
        if let Some(url) = source.strip_prefix("git+") {
            let url = url.split(['?', '#']).next().unwrap_or(url).trim_end_matches('/');
            let stem = url.rsplit('/').next().unwrap_or(url).trim_end_matches(".git");
            let clones = repositories.iter().filter(|clone| {
                clone.rsplit_once('-').is_some_and(|(start, _)| start.eq_ignore_ascii_case(stem))
            });
            wanted.extend(clones.map(|clone| format!("git/db/{clone}")));
        } else if let Some(entry) = index_entry(name).filter(|_| !version.contains('/')) {
            for registry in &registries {
                wanted.insert(format!("registry/index/{registry}/.cache/{entry}"));
                wanted.insert(format!("registry/cache/{registry}/{name}-{version}.crate"));
            }
        }
    }
    wanted
}

fn value<'a>(package: &'a str, key: &str) -> Option<&'a str> {
    package
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(" = \"")?.strip_suffix('"'))
}

/// Where a registry's index describes a package; nowhere if that is no package's name.
fn index_entry(name: &str) -> Option<String> {
    if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
        return None;
    }
    let name = name.to_ascii_lowercase();
    Some(match name.len() {
        length @ (1 | 2) => format!("{length}/{name}"),
        3 => format!("3/{}/{name}", name.get(..1)?),
        _ => format!("{}/{}/{name}", name.get(..2)?, name.get(2..4)?),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn index_entries_follow_the_length_of_the_name() {
        let found = ["a", "cc", "syn", "Inflector", "", "../x"].map(index_entry);
        let expected =
            [Some("1/a"), Some("2/cc"), Some("3/s/syn"), Some("in/fl/inflector"), None, None];
        assert_eq!(found.each_ref().map(Option::as_deref), expected);
    }
}
