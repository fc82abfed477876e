fn main() -> std::process::ExitCode {
    musterctld::main()
}
