//! The certificates by which the person's tools trust their own mirror or proxy.

use std::fs;
use std::path::{Path, PathBuf};

use super::View;
use crate::mask::Format;
use crate::sandbox::environment::Environment;

/// What the name of such a setting or variable has in it, once it is down to lowercase letters.
const NAMES: &[&str] =
    &["cabundle", "cafile", "cainfo", "cert", "rootsfile", "sslverify", "truststore"];
const LARGEST: u64 = 4 << 20;

impl View {
    /// Shows the certificates that the person's variables and files of `settings` name.
    pub(super) fn add_certificates(&mut self, env: &Environment, settings: &[PathBuf]) {
        let mut named: Vec<_> = std::env::vars_os()
            .flat_map(|(name, value)| paths_in(&format!("{}={}", name.display(), value.display())))
            .collect();
        for file in settings {
            let found = read(file).map(|text| paths_in(&String::from_utf8_lossy(&text)));
            named
                .extend(found.filter(|it| !it.is_empty() && self.trusts(file)).unwrap_or_default());
        }
        named.sort();
        named.dedup();
        for path in named {
            let Ok(Some(path)) = env.expand(&path, Path::new("/")) else { continue };
            let is_out_of_sight = self.layout.is_vacant(&path)
                || path.is_symlink()
                    && path.canonicalize().is_ok_and(|real| self.layout.is_vacant(&real));
            if is_out_of_sight && read(&path).is_some_and(|text| is_public(&path, &text)) {
                self.reveal(&path);
            }
        }
    }
}

/// The paths that follow one of the names, in INI, TOML, YAML or a list of options.
fn paths_in(text: &str) -> Vec<String> {
    let mut found = Vec::new();
    for line in text.lines().filter(|line| line.contains('/')) {
        let words = line.split(|c: char| c.is_whitespace() || "=\"',".contains(c));
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        for (name, path) in words.iter().zip(words.iter().skip(1)) {
            if path.starts_with(['/', '~', '$']) && names_certificates(name) {
                found.push(path.to_string());
                // The path may have spaces in it.
                let rest = line.find(path).and_then(|start| line.get(start..));
                found.extend(rest.map(|rest| rest.trim_end_matches(['"', '\'', ' ']).into()));
            }
        }
    }
    found
}

fn names_certificates(name: &str) -> bool {
    let letters = name.to_ascii_lowercase().replace(['_', '-'], "");
    NAMES.iter().any(|known| letters.contains(known))
}

/// Whether a file has certificates and no private key. Java's stores are binary, and go by name.
fn is_public(path: &Path, text: &[u8]) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let has_certificate = memchr::memmem::find(text, b" CERTIFICATE-----").is_some();
    (has_certificate || name.contains("cacerts") || name.contains("trust"))
        && Format::MaybeKey.apply(text).is_none()
}

fn read(file: &Path) -> Option<Vec<u8>> {
    file.metadata().ok().filter(|found| found.is_file() && found.len() <= LARGEST)?;
    fs::read(file).inspect_err(|error| log::debug!("{}: {error}", file.display())).ok()
}
