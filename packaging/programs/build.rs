//! Every `sbatch` and `squeue` starts `muster`, and relocating it is a large part of their time. It has no
//! privileges for address randomisation to protect.

fn main() {
    println!("cargo:rerun-if-changed=packaging/programs/build.rs");
    if std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|environment| environment == "gnu") {
        println!("cargo:rustc-link-arg-bin=muster=-no-pie");
    }
}
