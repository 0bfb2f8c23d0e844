use std::process::ExitCode;

fn main() -> ExitCode {
    if let Some(status) = kaizafs::sandbox::stage() {
        return status;
    }
    kaizafs::diagnostics::init();
    kaizafs::cli::main()
}
