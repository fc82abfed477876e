//! Every `sbatch` and `squeue` starts `muster`, and loading it is a large part of their time.

use std::env;

fn main() {
    println!("cargo:rerun-if-changed=packaging/programs/build.rs");
    if env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|environment| environment == "gnu") {
        // It has no privileges for address randomisation to protect.
        println!("cargo:rustc-link-arg-bin=muster=-no-pie");
        // All four programs get GCC's unwinder in place of its shared library. Only with LTO does all of a program come
        // before it on the linker's command line. Zig, which links the packages, brings an unwinder of its own.
        if env::var("PROFILE").is_ok_and(|profile| profile == "release") && env::var_os("RUSTC_LINKER").is_none() {
            println!("cargo:rustc-link-lib=static:-bundle=gcc_eh");
        }
    }
}
