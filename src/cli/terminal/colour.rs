//! Colour, for a stream that goes to a terminal. NO_COLOR and CLICOLOR_FORCE overrule that.

use std::fmt::Display;
use std::io;
use std::sync::LazyLock;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};

use super::escape::safe_lines;

pub static OUT: LazyLock<Ink> = LazyLock::new(|| Ink(AutoStream::choice(&io::stdout())));
pub static ERR: LazyLock<Ink> = LazyLock::new(|| Ink(AutoStream::choice(&io::stderr())));

/// Styles text for one stream. A colour only ever repeats what the words say.
pub struct Ink(ColorChoice);

impl Ink {
    fn paint(&self, style: Style, text: impl Display) -> String {
        match self.0 {
            ColorChoice::Never => text.to_string(),
            _ => format!("{style}{text}{style:#}"),
        }
    }

    pub fn good(&self, text: impl Display) -> String {
        self.paint(AnsiColor::Green.on_default(), text)
    }

    pub fn bad(&self, text: impl Display) -> String {
        self.paint(AnsiColor::Red.on_default(), text)
    }

    pub fn doubtful(&self, text: impl Display) -> String {
        self.paint(AnsiColor::Yellow.on_default(), text)
    }

    pub fn strong(&self, text: impl Display) -> String {
        self.paint(Style::new().bold(), text)
    }

    /// An error or a refusal, whose first line says what happened and the rest what to do.
    pub fn notice(&self, text: impl Display) -> String {
        let text = text.to_string();
        let (first, rest) = text.split_at(text.find('\n').unwrap_or(text.len()));
        self.bad(first) + rest
    }

    /// A diff in git's form, made safe for a terminal.
    pub fn diff(&self, diff: &[u8]) -> String {
        let mut in_hunk = false;
        let paint = |line: &str| {
            in_hunk = line.starts_with("@@") || in_hunk && line.starts_with([' ', '+', '-', '\\']);
            let painted = match line.chars().next() {
                _ if !in_hunk => self.strong(line),
                Some('+') => self.good(line),
                Some('-') => self.bad(line),
                Some('@') => self.paint(AnsiColor::Cyan.on_default(), line),
                _ => line.to_owned(),
            };
            painted + "\n"
        };
        safe_lines(diff).lines().map(paint).collect()
    }
}
