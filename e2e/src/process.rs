//! Child processes and folders that do not outlive the tests.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, thread};

/// Finds a program on PATH, or else where `e2e/install` puts it.
pub fn program(name: &str) -> Option<PathBuf> {
    let cache =
        env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    let tools =
        env::var_os("TIDEMARK_TOOLS").map(PathBuf::from).or(cache.map(|cache| cache.join("tidemark-tools")));
    let path = env::var_os("PATH").unwrap_or_default();
    // The Python with the tests' packages comes before any other.
    let python = tools.as_ref().map(|tools| PathBuf::from(format!("{}-python/bin", tools.display())));
    let folders =
        python.into_iter().chain(env::split_paths(&path)).chain(tools.map(|tools| tools.join("bin")));
    folders.map(|folder| folder.join(name)).find(|file| file.is_file())
}

/// As [`program`], but a test that lacks it says so, and fails in CI.
pub fn require(name: &str) -> Option<PathBuf> {
    program(name).or_else(|| skip(&format!("{name} is not on PATH; run e2e/setup")))
}

/// Says loudly that a test cannot run, and fails it in CI.
pub fn skip<T>(why: &str) -> Option<T> {
    assert!(env::var_os("CI").is_none(), "{why}");
    // The test runner hides what `eprintln!` prints.
    let line = format!("SKIPPED {}: {why}\n", thread::current().name().unwrap_or("a test"));
    std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).ok();
    None
}

/// A loopback port that is free, and below those that the kernel gives to outgoing connections.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidates = (0..12_000).map(|_| {
        let offset = std::process::id().wrapping_mul(500).wrapping_add(NEXT.fetch_add(1, Ordering::Relaxed));
        20_000 + (offset % 12_000) as u16
    });
    candidates.into_iter().find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("a free port")
}

/// Runs a shell command when this process ends, however it ends: the shell waits on a pipe from us.
/// That covers statics, which are never dropped, and a test run that is killed.
struct ExitCleanup(Child);

impl ExitCleanup {
    fn new(action: &str, argument: impl AsRef<OsStr>) -> Self {
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!("trap '' INT TERM HUP; read -r _; {action}")).arg("sh").arg(argument);
        Self(
            shell
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .expect("sh starts"),
        )
    }

    fn cancel(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// A temporary folder.
pub struct Scratch {
    folder: tempfile::TempDir,
    cleanup: ExitCleanup,
}

impl Default for Scratch {
    fn default() -> Self {
        let folder = tempfile::Builder::new().prefix("tidemark-e2e-").tempdir().expect("a temporary folder");
        // The pause lets the processes that write there die first.
        Self { cleanup: ExitCleanup::new(r#"sleep 1; rm -rf -- "$1""#, folder.path()), folder }
    }
}

impl Scratch {
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) -> PathBuf {
        let file = self.path().join(name);
        fs::write(&file, text).expect("the temporary folder is writable");
        file
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.cleanup.cancel();
    }
}

/// A running program. It is killed when dropped, and a failing test prints the end of its log.
pub struct Daemon {
    child: Child,
    cleanup: ExitCleanup,
    log: PathBuf,
}

impl Daemon {
    pub fn start(command: &mut Command, log: PathBuf) -> Self {
        let file = File::options().create(true).append(true).open(&log).expect("the log opens");
        command.stdin(Stdio::null()).stdout(file.try_clone().expect("the log opens")).stderr(file);
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self { cleanup: ExitCleanup::new(r#"kill -9 "$1""#, child.id().to_string()), child, log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Sends a signal by name: `TERM`, `STOP`, `CONT`.
    pub fn signal(&mut self, name: &str) {
        assert_eq!(self.exit_status(), None, "it has already ended");
        let id = self.child.id().to_string();
        let sent = Command::new("sh").args(["-c", r#"kill -s "$1" "$2""#, "sh", name, &id]).status();
        assert!(sent.is_ok_and(|status| status.success()), "sending {name}");
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        // Once it has been reaped, its id may go to another process.
        let status = self.child.try_wait().expect("the child is ours");
        if status.is_some() {
            self.cleanup.cancel();
        }
        status
    }

    pub fn kill(&mut self) {
        self.child.kill().ok();
        self.cleanup.cancel();
        self.child.wait().ok();
    }

    #[track_caller]
    pub fn assert_alive(&mut self) {
        assert_eq!(self.exit_status(), None, "{} has ended", self.log.display());
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let shown = if self.log.ends_with("operator.log") { 60 } else { 4 };
            eprintln!(
                "--- {}\n{}",
                self.log.display(),
                lines[lines.len().saturating_sub(shown)..].join("\n")
            );
        } else {
            // A panic ends only its own task, which the test may not have been looking at.
            let log = self.log();
            assert!(!log.contains("holds the read lock already"), "{log}");
        }
    }
}
