//! Talking to the terminal: output, questions, colour and progress.

pub mod colour;
pub mod escape;
pub mod follow;
pub mod output;
pub mod progress;
pub mod prompt;
pub mod stat;
