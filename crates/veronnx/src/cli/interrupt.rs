//! Signal handling. Ctrl-C removes partially written files and exits, unless a sweep defers the exit to
//! report its results.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Once};
use std::thread;
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};

use super::Exit;

/// A signal handler may only set a flag, so a thread polls that flag at this interval.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Set by the signal handler, and cleared by the polling thread.
static IS_SIGNAL_PENDING: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static IS_EXIT_DEFERRED: AtomicBool = AtomicBool::new(false);
static WAS_SIGNAL_RECEIVED: AtomicBool = AtomicBool::new(false);

/// Installs handlers for Ctrl-C and termination requests, once per process.
pub(super) fn install_handlers() {
    static INSTALLATION: Once = Once::new();
    INSTALLATION.call_once(|| {
        // Without the polling thread, the signals keep their default action.
        if thread::Builder::new().spawn(poll_signals).is_ok() {
            for signal in list_signals() {
                _ = signal_hook::flag::register(signal, Arc::clone(&IS_SIGNAL_PENDING));
            }
        }
    });
}

fn poll_signals() {
    loop {
        thread::sleep(POLL_INTERVAL);
        if IS_SIGNAL_PENDING.load(Ordering::SeqCst) {
            WAS_SIGNAL_RECEIVED.store(true, Ordering::SeqCst);
            IS_SIGNAL_PENDING.store(false, Ordering::SeqCst);
            if !IS_EXIT_DEFERRED.swap(false, Ordering::SeqCst) {
                let _barrier = veronnx_system::discard_pending_files();
                std::process::exit(Exit::Interrupted as i32);
            }
        }
    }
}

/// Includes `SIGHUP`, unless `nohup` has set the process to ignore it.
#[cfg(unix)]
fn list_signals() -> Vec<c_int> {
    use std::io::IsTerminal;

    use signal_hook::consts::SIGHUP;

    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored_mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let is_hangup_ignored = match ignored_mask {
        Some(mask) => mask & (1 << (SIGHUP - 1)) != 0,
        // Without the mask, `nohup` is inferred from its redirection of standard error.
        None => !std::io::stderr().is_terminal(),
    };
    if is_hangup_ignored { vec![SIGINT, SIGTERM] } else { vec![SIGINT, SIGTERM, SIGHUP] }
}

#[cfg(not(unix))]
fn list_signals() -> Vec<c_int> {
    vec![SIGINT, SIGTERM]
}

/// Prevents the next signal from ending the process, so the caller must poll [`is_requested`].
/// A second signal ends the process immediately.
pub(super) fn defer_exit() {
    IS_EXIT_DEFERRED.store(true, Ordering::SeqCst);
}

/// Returns whether the process has received a signal.
pub(super) fn is_requested() -> bool {
    IS_SIGNAL_PENDING.load(Ordering::SeqCst) || WAS_SIGNAL_RECEIVED.load(Ordering::SeqCst)
}
