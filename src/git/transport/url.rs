//! Git's URLs.

use std::path::{Component, Path, PathBuf};

use percent_encoding::percent_decode_str;

use crate::git::locate::expand_home;

/// Takes passwords and tokens out of a URL, or of each URL in a text. An SSH login's name stays.
pub fn without_credentials(text: &str) -> String {
    let mut parts = text.split("://");
    let mut clean = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let is_ssh = clean.ends_with("ssh") || clean.ends_with("ssh+git");
        let authority = part.split(|c: char| c == '/' || c.is_whitespace()).next();
        let user = authority.and_then(|it| it.rsplit_once('@')).map(|(user, _)| user);
        let secret = user.filter(|user| !is_ssh || user.contains(':'));
        clean.push_str("://");
        clean.push_str(secret.and_then(|user| part.get(user.len() + 1..)).unwrap_or(part));
    }
    clean
}

/// The path of a repository on disk, if the URL is of one.
pub fn path(url: &str) -> Option<PathBuf> {
    if let Some(rest) = url.strip_prefix("file://") {
        let rest = percent_decode_str(rest).decode_utf8_lossy();
        return Some(rest.get(rest.find('/').unwrap_or(0)..)?.into());
    }
    let has_host = url.split('/').next().is_some_and(|first| first.contains(':'));
    (!has_host).then(|| expand_home(url.as_bytes()))
}

/// A URL that leads to the same place from any directory as this one does from `dir`.
pub fn absolute(url: &str, dir: &Path) -> String {
    let Some(path) = path(url).filter(|_| !url.starts_with("file://")) else { return url.into() };
    let mut plain = PathBuf::new();
    for part in dir.join(path).components() {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain.to_string_lossy().into_owned()
}

/// A submodule's URL, which counts from its superproject's if it starts with `./` or `../`.
pub fn of_submodule(mut url: &str, superproject: &str) -> String {
    if !url.starts_with("./") && !url.starts_with("../") {
        return url.to_owned();
    }
    let mut base = superproject.trim_end_matches('/');
    let mut separator = '/';
    while let Some((step @ ("." | ".."), rest)) = url.split_once('/') {
        url = rest;
        if step == ".." {
            separator = if base.contains('/') { '/' } else { ':' };
            base = base.rsplit_once(separator).map_or("", |(above, _)| above);
        }
    }
    format!("{base}{separator}{}", url.trim_end_matches('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_and_the_rest_stays() {
        for (text, clean) in [
            ("https://me:p@ss@host/a@b", "https://host/a@b"),
            ("for 'https://token@host': no", "for 'https://host': no"),
            ("https://host/a@b", "https://host/a@b"),
            ("ssh://git@host/a", "ssh://git@host/a"),
            ("ssh://git:word@host/a", "ssh://host/a"),
            ("git@host:a", "git@host:a"),
        ] {
            assert_eq!(without_credentials(text), clean);
        }
    }

    #[test]
    fn relative_urls_are_resolved_as_git_resolves_them() {
        assert_eq!(of_submodule("../b.git", "https://h/o/a.git/"), "https://h/o/b.git");
        assert_eq!(of_submodule("../../p/b", "git@h:o/a"), "git@h:p/b");
        assert_eq!(of_submodule("./b", "/x/a"), "/x/a/b");
        assert_eq!(absolute("../o.git/", Path::new("/x/a")), "/x/o.git");
        assert_eq!(absolute("h:../o", Path::new("/x/a")), "h:../o");
    }
}
