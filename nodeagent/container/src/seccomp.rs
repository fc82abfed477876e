//! A container's root has one uid, so changing an owner or becoming another user fails there. Package managers need both
//! to succeed.
#![allow(unsafe_code)]

use std::io;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter};

#[cfg(target_arch = "x86_64")]
const AUDIT_ARCH: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const AUDIT_ARCH: u32 = 0xc000_00b7;

const CALLS: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_setuid,
    libc::SYS_setgid,
    libc::SYS_setreuid,
    libc::SYS_setregid,
    libc::SYS_setresuid,
    libc::SYS_setresgid,
    libc::SYS_setgroups,
];

/// In the calling thread and what it starts, those calls do nothing and report success.
pub fn pretend_to_change_ids() -> io::Result<()> {
    let instruction =
        |code: u32, k: u32, jt: usize, jf: usize| sock_filter { code: code as u16, jt: jt as u8, jf: jf as u8, k };
    let load = |offset: usize| instruction(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0);
    let compare = |value: u32, if_equal, if_not| instruction(BPF_JMP | BPF_JEQ | BPF_K, value, if_equal, if_not);
    let verdict = |action: u32| instruction(BPF_RET | BPF_K, action, 0, 0);

    let mut filter = vec![
        load(std::mem::offset_of!(libc::seccomp_data, arch)),
        compare(AUDIT_ARCH, 0, CALLS.len() + 1),
        load(std::mem::offset_of!(libc::seccomp_data, nr)),
    ];
    filter.extend(CALLS.iter().enumerate().map(|(at, &call)| compare(call as u32, CALLS.len() - at, 0)));
    filter.extend([verdict(libc::SECCOMP_RET_ALLOW), verdict(libc::SECCOMP_RET_ERRNO)]);

    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // Without the flag, older kernels slow a filtered process down to guard it against speculation.
    let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the kernel reads the program, which outlives the call.
    let result = unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) };
    Ok(nix::errno::Errno::result(result).map(drop)?)
}
