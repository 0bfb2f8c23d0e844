use std::process::ExitCode;

fn main() -> ExitCode {
    if let Some(status) = kaizafs::sandbox::stage() {
        return status;
    }
    kaizafs::types::search_path::leave_out_projects();
    kaizafs::diagnostics::init();
    kaizafs::cli::main()
}
