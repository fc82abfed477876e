//! Runs a child in the supervisor's own memory until its exec, which spares it a fork's copying.
//!
//! Unlike with vfork, the supervisor goes on meanwhile: the child may hang on a user's file, and must then be killed.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, Ordering::SeqCst};

use nix::unistd::Pid;

use super::child::Child;
use super::raw;

/// Many times what the child needs. Pages that it does not touch cost nothing.
const STACK_WORDS: usize = 16 << 10;

static mut STACK: [u128; STACK_WORDS] = [0; STACK_WORDS];
/// Not 0 while a child uses the stack. The kernel clears it when that runs its program or ends.
static OCCUPIED: AtomicI32 = AtomicI32::new(0);
/// The last child's, freed when the next starts.
static LODGER: AtomicPtr<Child> = AtomicPtr::new(null_mut());
static IS_SAFE: AtomicBool = AtomicBool::new(false);

/// A child that has become the user must not be open to that user's debugger, as it is with `fs.suid_dumpable = 1`.
pub fn allow_if_safe() {
    let setting = std::fs::read_to_string("/proc/sys/fs/suid_dumpable").unwrap_or_default();
    IS_SAFE.store(raw::ARE_DIRECT && ["0", "2"].contains(&setting.trim()), SeqCst);
}

/// Gives the child back if it has to be forked.
pub fn start(child: Box<Child>) -> Result<Pid, Box<Child>> {
    if child.runs_hooks() || !IS_SAFE.load(SeqCst) || OCCUPIED.swap(1, SeqCst) != 0 {
        return Err(child);
    }
    let (child, flags) = (Box::into_raw(child), libc::CLONE_VM | libc::CLONE_CHILD_CLEARTID | libc::SIGCHLD);
    let last = LODGER.swap(child, SeqCst);
    // SAFETY: the last child has left, so its data and the stack are free. The new one touches only these, which
    // the supervisor leaves alone until OCCUPIED is clear, and its setting, which never changes. It has its own
    // descriptors and no signal handlers.
    unsafe {
        if !last.is_null() {
            drop(Box::from_raw(last));
        }
        let top = (&raw mut STACK).add(1).cast();
        match libc::clone(enter, top, flags, child.cast(), null_mut::<c_int>(), null_mut::<c_void>(), OCCUPIED.as_ptr())
        {
            ..0 => {
                LODGER.store(null_mut(), SeqCst);
                OCCUPIED.store(0, SeqCst);
                Err(Box::from_raw(child))
            }
            pid => Ok(Pid::from_raw(pid)),
        }
    }
}

extern "C" fn enter(child: *mut c_void) -> c_int {
    // SAFETY: `start` has given it to this process alone.
    unsafe { &mut *child.cast::<Child>() }.run()
}

/// In the builds that the tests run, a lodging child that uses the heap ends at once.
#[cfg(debug_assertions)]
mod guard {
    use std::alloc::{GlobalAlloc, Layout, System};

    use super::STACK;

    struct Guarded;

    #[global_allocator]
    static ALLOCATOR: Guarded = Guarded;

    fn check() {
        let (here, stack) = (0u8, &raw const STACK);
        if (stack.addr()..stack.wrapping_add(1).addr()).contains(&(&raw const here).addr()) {
            let _ = super::raw::write(libc::STDERR_FILENO, b"muster-step: a lodging child used the heap\n");
            // SAFETY: it takes no pointer.
            unsafe { libc::_exit(libc::EFAULT) }
        }
    }

    // SAFETY: it passes each call on unchanged.
    unsafe impl GlobalAlloc for Guarded {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            check();
            // SAFETY: as the caller has promised.
            unsafe { System.alloc(layout) }
        }

        unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
            check();
            // SAFETY: as the caller has promised.
            unsafe { System.dealloc(pointer, layout) }
        }
    }
}
