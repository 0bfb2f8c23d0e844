//! A run's network, with real clients, against servers that each test starts.

mod clients;
mod defaults;
mod localhost;
mod rules;
pub mod world;
