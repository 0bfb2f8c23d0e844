//! What an agent's hooks and MCP tools ask for: its briefing, and edits that go through the gates.

pub mod briefing;
pub mod edit;
