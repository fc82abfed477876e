fn main() -> std::process::ExitCode {
    muster_step::main()
}
