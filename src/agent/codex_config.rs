//! Adds kaizafs's server to Codex's `config.toml`, or takes it out. The rest of the file keeps its
//! bytes.

use super::mcp;
use crate::types::{InputError, Result};

/// The keys of the server's table. Codex passes a server only the variables that are named, and
/// these two lead to the store.
pub(super) const CODEX_SERVER: [(&str, &str); 3] = [
    ("command", r#""kaizafs""#),
    ("args", r#"["mcp"]"#),
    ("env_vars", r#"["KAIZA_HOME", "XDG_STATE_HOME"]"#),
];

/// Returns the new text. The server's table goes at the end, where it cannot capture another
/// table's keys.
pub fn edit(text: &str, remove: bool) -> Result<String, InputError> {
    let has_server = |text: &str| {
        let table: toml::Table = toml::from_str(text).map_err(|fault| {
            let before = fault.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            InputError::new(format!("it is not TOML: {}", fault.message()))
                .at_line(before.split('\n').count())
        })?;
        Ok(table.get("mcp_servers").is_some_and(|servers| servers.get(mcp::NAME).is_some()))
    };
    if has_server(text)? != remove {
        return Ok(text.into());
    }
    let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let header = format!("[mcp_servers.{}", mcp::NAME);
    let new = if remove {
        let mut rest = String::new();
        let mut is_ours = false;
        for line in text.split_inclusive('\n') {
            let bare = line.trim_start_matches('\u{feff}').trim();
            if bare.starts_with('[') {
                let was_ours = is_ours;
                is_ours = bare.strip_prefix(&header).is_some_and(|it| it.starts_with([']', '.']));
                // The line end that was put before the table goes with it.
                if is_ours && !was_ours && rest.ends_with(&end.repeat(2)) {
                    rest.truncate(rest.len() - end.len());
                }
            }
            if !is_ours || bare.is_empty() || bare.starts_with('#') {
                rest.push_str(line);
            }
        }
        rest
    } else {
        let keys: String =
            CODEX_SERVER.iter().map(|(key, value)| format!("{key} = {value}{end}")).collect();
        format!("{text}{}{header}]{end}{keys}", if text.is_empty() { "" } else { end })
    };
    match has_server(&new) {
        Ok(present) if present != remove => Ok(new),
        _ => Err(InputError::new("`mcp_servers` is written in a way that cannot be edited")
            .hint("Give each server a table of its own: [mcp_servers.NAME].")),
    }
}
