//! Commands that set kaizafs up, check it, manage its keys and print its reference.

pub mod doctor;
pub mod init;
pub mod key;
pub mod manual;
