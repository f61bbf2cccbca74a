//! Survives a file that shrinks while a library has it mapped: what is gone reads as zeroes.

use std::ffi::{c_int, c_void};
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

static PAGE_BYTES: AtomicUsize = AtomicUsize::new(0);

pub fn tolerate() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        PAGE_BYTES.store(procfs::page_size() as usize, Relaxed);
        let action = SigAction::new(SigHandler::SigAction(patch), SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler makes only system calls.
        _ = unsafe { sigaction(Signal::SIGBUS, &action) };
    });
}

extern "C" fn patch(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let (bytes, flags) =
        (PAGE_BYTES.load(Relaxed), libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the kernel passes valid details. With this code, the page is of a file and has no contents to lose.
    unsafe {
        let page = (*info).si_addr().map_addr(|address| address / bytes * bytes);
        if (*info).si_code != libc::BUS_ADRERR
            || libc::mmap(page, bytes, libc::PROT_READ, flags, -1, 0) != page
        {
            libc::abort();
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_was_cut_off_reads_as_zeroes() {
        super::tolerate();
        let file = tempfile::tempfile().unwrap();
        std::io::Write::write_all(&mut &file, &[7; 1 << 17]).unwrap();
        // SAFETY: that the file changes is the point.
        let map = unsafe { memmap2::Mmap::map(&file) }.unwrap();
        file.set_len(1).unwrap();
        assert_eq!((map[0], map[100_000]), (7, 0));
    }
}
