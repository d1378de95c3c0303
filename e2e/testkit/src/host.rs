//! Programs, ports and waits on the machine that runs the tests.

use std::io::Write;
use std::net::TcpListener;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// Finds a program on PATH. Without it a test should return: this says so loudly, and fails the
/// test when the variable `CI` is set.
pub fn program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file());
    if found.is_none() {
        assert!(std::env::var_os("CI").is_none(), "{name} is not on PATH, and CI is set");
        let test = std::thread::current().name().unwrap_or("a test").to_owned();
        // The harness would swallow `eprintln!` from a test that passes.
        let _ = writeln!(std::io::stderr(), "SKIPPED {test}: {name} is not on PATH");
    }
    found
}

/// Distinct loopback ports that were free a moment ago. Prefer port 0 where a program takes it.
pub fn free_ports<const N: usize>() -> [u16; N] {
    let listeners: [_; N] = std::array::from_fn(|_| TcpListener::bind("127.0.0.1:0").expect("a free port"));
    listeners.each_ref().map(|listener| listener.local_addr().expect("a bound address").port())
}

pub fn free_port() -> u16 {
    free_ports::<1>()[0]
}

/// Polls until `check` gives a value, for at most two minutes.
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}
