//! The source keeps to the layers in `docs/architecture.md`, and no folder has an import cycle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A module or an item, from the crate's root.
type Name = Vec<String>;

/// Each module's code as tokens, without its comments, literals and unit tests.
struct Source(BTreeMap<Name, Vec<String>>);

impl Source {
    fn of_the_crate() -> Self {
        let src = Path::new(ROOT).join("src");
        let mut files = Vec::new();
        let mut dirs = vec![src.clone()];
        while let Some(dir) = dirs.pop() {
            for entry in fs::read_dir(dir).unwrap() {
                let path = entry.unwrap().path();
                if path.is_dir() {
                    dirs.push(path);
                } else if path.extension().is_some_and(|it| it == "rs") {
                    let name = path.strip_prefix(&src).unwrap().display().to_string();
                    files.push((name, fs::read_to_string(path).unwrap()));
                }
            }
        }
        Self::of(&files)
    }

    /// Takes each file's path below `src/`, and its text.
    fn of(files: &[(impl AsRef<str>, impl AsRef<str>)]) -> Self {
        let skipped =
            r###"//[^\n]*|r##".*?"##|r#".*?"#|\bb?r".*?"|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)'"###;
        let token = Regex::new(&format!(r"(?s){skipped}|(::|\w+|[{{}},;*])")).unwrap();
        let unit_tests = Regex::new(r"(?ms)^#\[cfg\(test\)\]\nmod \w+ \{.*").unwrap();
        let mut modules = BTreeMap::new();
        for (path, text) in files {
            let path = path.as_ref().trim_end_matches(".rs").trim_end_matches("/mod");
            if ["lib", "main"].contains(&path) || path.split('/').any(|part| part == "tests") {
                continue;
            }
            let code = unit_tests.replace(text.as_ref(), "");
            let tokens = token.captures_iter(&code).filter_map(|it| it.get(1));
            let tokens = tokens.map(|it| it.as_str().to_owned()).collect();
            modules.insert(path.split('/').map(String::from).collect(), tokens);
        }
        Self(modules)
    }

    /// All that a module names by a path into this crate, in a `use` or in its code.
    fn imports(&self, module: &[String]) -> Vec<Name> {
        let tokens = &self.0[module];
        let mut names = Vec::new();
        for (at, pair) in tokens.windows(2).enumerate() {
            if pair[1] != "::" || at > 0 && tokens[at - 1] == "::" {
                continue;
            }
            let is_child = self.0.contains_key(&[module, &pair[..1]].concat());
            if is_child || ["crate", "super", "self"].contains(&pair[0].as_str()) {
                read_path(&mut &tokens[at..], module.to_vec(), &mut names);
            }
        }
        names
    }

    /// The module that defines an item, which may lie behind its folder's re-exports.
    fn home_of(&self, name: &[String]) -> Name {
        let depth = (1..=name.len()).take_while(|n| self.0.contains_key(&name[..*n])).count();
        let (module, rest) = name.split_at(depth);
        let Some(item) = rest.first().filter(|_| depth > 0) else { return module.to_vec() };
        for import in self.imports(module) {
            let (last, from) = import.split_last().unwrap();
            let is_below = from.len() > depth && from.starts_with(module);
            let has_it = |tokens: &Vec<String>| {
                let kinds = ["struct", "enum", "trait", "type", "fn", "const", "static"];
                tokens.windows(2).any(|it| kinds.contains(&it[0].as_str()) && it[1] == *item)
            };
            if is_below && (last == item || last == "*" && self.0.get(from).is_some_and(has_it)) {
                return self.home_of(&[from, rest].concat());
            }
        }
        module.to_vec()
    }

    fn layer_violations(&self, rows: &[Vec<String>]) -> BTreeSet<String> {
        let row_of = |top: &String| rows.iter().position(|row| row.contains(top));
        let mut violations = BTreeSet::new();
        for (module, tokens) in &self.0 {
            let top = &module[0];
            let shown = module.join("::");
            if row_of(top).is_none() {
                violations.insert(format!("{top} is in no layer"));
                continue;
            }
            for import in self.imports(module) {
                if import[0] != *top && row_of(&import[0]) <= row_of(top) {
                    violations.insert(format!("{shown} uses {}", import[0]));
                }
            }
            if top != "mount" && tokens.iter().any(|token| token == "fuser") {
                violations.insert(format!("{shown} uses fuser"));
            }
        }
        violations
    }

    /// Each set of siblings that all lead to each other. A folder counts as one with its contents.
    fn cycles(&self) -> BTreeSet<Vec<String>> {
        let mut uses = BTreeMap::<String, BTreeSet<String>>::new();
        for module in self.0.keys() {
            for import in self.imports(module) {
                let target = self.home_of(&import);
                if let Some(fork) = module.iter().zip(&target).position(|(a, b)| a != b) {
                    let siblings = uses.entry(module[..=fork].join("::")).or_default();
                    siblings.insert(target[..=fork].join("::"));
                }
            }
        }
        let reachable = |start: &String| {
            let mut reached = BTreeSet::new();
            let mut next = vec![start.clone()];
            while let Some(module) = next.pop() {
                let used = uses.get(&module).into_iter().flatten();
                next.extend(used.filter(|it| reached.insert(*it)).cloned());
            }
            reached
        };
        let cycle_through = |module: &String| -> Vec<String> {
            let leads_back = |other: &&String| reachable(other).contains(module);
            reachable(module).into_iter().filter(leads_back).cloned().collect()
        };
        uses.keys().map(cycle_through).filter(|cycle| !cycle.is_empty()).collect()
    }
}

/// Reads one path from `tokens`, which may end in a group as in `a::{b, c::d}`. It starts at `name`.
fn read_path(tokens: &mut &[String], mut name: Name, names: &mut Vec<Name>) {
    while let Some(token) = tokens.split_off_first() {
        match token.as_str() {
            "{" => {
                while tokens[0] != "}" {
                    read_path(tokens, name.clone(), names);
                    let end = tokens.iter().position(|it| it == "," || it == "}").unwrap();
                    *tokens = &tokens[end + usize::from(tokens[end] == ",")..];
                }
                *tokens = &tokens[1..];
                return;
            }
            "crate" => name.clear(),
            "super" => name.truncate(name.len() - 1),
            "self" => {}
            _ => name.push(token.clone()),
        }
        if tokens.first().is_none_or(|next| next != "::") {
            break;
        }
        *tokens = &tokens[1..];
    }
    names.push(name);
}

/// The rows of the table of layers, highest first. A row's description starts at a fixed column.
fn documented_layers() -> Vec<Vec<String>> {
    const DESCRIPTION: usize = 39;
    let manual = fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    let (_, section) = manual.split_once("## Layers").unwrap();
    let table = section.split("```").nth(1).unwrap();
    let modules = |row: &str| row[..DESCRIPTION].split_whitespace().map(String::from).collect();
    table.lines().skip(1).map(modules).collect()
}

#[test]
fn a_module_uses_only_those_in_rows_below_its_own() {
    let source = Source::of_the_crate();
    let layers = documented_layers();
    assert_eq!(source.layer_violations(&layers), BTreeSet::new());
    for name in layers.concat() {
        assert!(source.0.contains_key(&vec![name.clone()]), "there is no module {name}");
    }
}

/// The modules that the manual's table for a folder names, in their order.
fn documented_order(folder: &str) -> Vec<String> {
    let manual = fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    let (_, table) = manual.split_once(&format!("| `{folder}/` | has |\n")).unwrap();
    let rows = table.lines().take_while(|row| row.starts_with('|'));
    let names = rows.flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2));
    names.map(|name| name.trim_end_matches(".rs").trim_end_matches('/').to_owned()).collect()
}

#[test]
fn in_a_mapped_folder_a_module_uses_only_those_named_after_it() {
    let source = Source::of_the_crate();
    for folder in ["workspace", "workspace/session", "mount"] {
        let order = documented_order(folder);
        let folder: Name = folder.split('/').map(String::from).collect();
        let child = |name: &Name| name.strip_prefix(&folder[..])?.first().cloned();
        let children: BTreeSet<_> = source.0.keys().filter_map(child).collect();
        assert_eq!(children, BTreeSet::from_iter(order.clone()));
        let place = |name: &String| order.iter().position(|other| other == name);
        for module in source.0.keys() {
            let Some(user) = child(module) else { continue };
            for used in source.imports(module).iter().filter_map(|it| child(&source.home_of(it))) {
                assert!(place(&user) <= place(&used), "{module:?} uses {used}");
            }
        }
    }
}

#[test]
fn no_siblings_import_each_other() {
    let cycles = Source::of_the_crate().cycles();
    assert!(cycles.is_empty(), "{cycles:#?}");
}

#[test]
fn an_import_from_above_or_beside_is_noticed() {
    let source = Source::of(&[
        ("ops.rs", "use crate::{gate, types::Error}; use fuser::Reply;"),
        ("mount.rs", "use fuser::Reply;"),
        ("gate/mod.rs", "// crate::ops\nconst A: &str = \"crate::ops\";"),
        ("gate/scope.rs", "fn f() { super::super::mount::start() }"),
        ("types.rs", "use crate::{ops::{self as o, a}, gate::b};"),
        ("stray.rs", ""),
    ]);
    let rows = ["ops", "mount gate", "types"].map(|row| row.split(' ').map(String::from).collect());
    assert_eq!(
        Vec::from_iter(source.layer_violations(&rows)),
        [
            "gate::scope uses mount",
            "ops uses fuser",
            "stray is in no layer",
            "types uses gate",
            "types uses ops"
        ]
    );
}

#[test]
fn a_cycle_is_noticed_through_folders_and_re_exports() {
    let cycles_with = |last: &str| {
        let source = Source::of(&[
            ("top/mod.rs", "pub use a::Named; pub use glob::*; pub struct Shared;"),
            ("top/a.rs", "use super::b::inner::Thing; pub struct Named;"),
            ("top/b/mod.rs", ""),
            ("top/b/inner.rs", "fn f() { crate::top::Globbed::new() }"),
            ("top/glob.rs", &format!("pub struct Globbed; {last}")),
        ]);
        Vec::from_iter(source.cycles())
    };
    assert!(cycles_with("use super::Shared;").is_empty());
    assert!(cycles_with("\n#[cfg(test)]\nmod tests { use crate::top::a; }").is_empty());
    for closing in ["use super::a;", "use crate::top::{Shared, Named};"] {
        assert_eq!(cycles_with(closing), [["top::a", "top::b", "top::glob"]]);
    }
}
