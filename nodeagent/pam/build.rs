//! Compiles this crate a second time, as the shared library that the first carries in `MODULE`.
//!
//! `cargo install` installs only programs, and Cargo cannot make one crate's library an input of another. That is also
//! why this crate has no dependencies.

use std::env::{var, var_os};
use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=src");
    println!("cargo:rustc-check-cfg=cfg(pam_module)");
    let mut rustc = Command::new(var("RUSTC")?);
    rustc.args(["src/lib.rs", "--edition=2024", "--crate-name=pam_muster", "--crate-type=cdylib", "--cfg=pam_module"]);
    rustc.args(["-Copt-level=s", "-Clto", "-Cpanic=abort", "-Cstrip=symbols", "-Ctarget-feature=-crt-static"]);
    // Each half of a message is used by only one side.
    rustc.arg("-Adead-code").args(["--target", &var("TARGET")?, "--out-dir", &var("OUT_DIR")?]);
    if let Some(linker) = var_os("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={}", linker.display()));
    }
    if rustc.status()?.success() { Ok(()) } else { Err("cannot compile the PAM module".into()) }
}
