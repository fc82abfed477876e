fn main() -> std::process::ExitCode {
    musterd::main()
}
