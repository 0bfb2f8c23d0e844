use std::process::ExitCode;

fn main() -> ExitCode {
    kaizafs::sandbox::stage().unwrap_or_else(kaizafs::cli::main)
}
