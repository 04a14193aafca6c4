//! The `driftwalk` command.

fn main() -> std::process::ExitCode {
    driftwalk::cli::main(std::env::args_os()).into()
}
