//! Keeps other people's text from driving the terminal.

use crate::types::printable;

/// Escapes the control characters in each line.
pub fn safe_lines(bytes: &[u8]) -> String {
    let lines = bytes.split_inclusive(|&byte| byte == b'\n');
    lines
        .map(|line| {
            printable(line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line))
                + "\n"
        })
        .collect()
}
