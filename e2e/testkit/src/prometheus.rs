//! A real Prometheus on loopback, with samples already in its database.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use crate::host::{free_port, program, wait_for};

/// Samples to start with.
#[derive(Clone, Debug, Default)]
pub struct Seed(pub(crate) String);

impl Seed {
    /// Adds a series such as `up{job="a"}`, with its (unix seconds, value) in order of time.
    pub fn series(&mut self, series: &str, samples: impl IntoIterator<Item = (i64, f64)>) -> &mut Self {
        for (time, value) in samples {
            writeln!(self.0, "{series} {value} {time}").expect("a string takes any text");
        }
        self
    }
}

/// Stops when dropped.
pub struct Prometheus {
    child: Child,
    port: u16,
    folder: TempDir,
}

impl Prometheus {
    /// `None` where Prometheus is not installed; see [`program`].
    pub fn start(seed: &Seed) -> Option<Self> {
        Self::start_with(seed, "", &[])
    }

    /// Starts it with the text of a `prometheus.yml`, and more flags.
    pub fn start_with(seed: &Seed, config: &str, flags: &[&str]) -> Option<Self> {
        Self::start_with_parts([seed.clone()], config, flags)
    }

    /// For more samples than fit in memory. Each part is of a later time than the one before.
    pub fn start_with_parts(
        parts: impl IntoIterator<Item = Seed>,
        config: &str,
        flags: &[&str],
    ) -> Option<Self> {
        let prometheus = program("prometheus")?;
        let promtool = program("promtool")?;
        let folder = tempfile::tempdir().expect("a temporary folder");
        fs::write(folder.path().join("prometheus.yml"), config).expect("the configuration is written");
        for Seed(lines) in parts.into_iter().filter(|part| !part.0.is_empty()) {
            fs::write(folder.path().join("seed"), lines + "# EOF\n").expect("the seed is written");
            let output = Command::new(&promtool)
                .args([
                    "tsdb",
                    "create-blocks-from",
                    "--max-block-duration=1000h",
                    "openmetrics",
                    "seed",
                    "data",
                ])
                .current_dir(&folder)
                .output()
                .expect("promtool runs");
            assert!(output.status.success(), "promtool: {}", String::from_utf8_lossy(&output.stderr));
        }
        let spawn = |folder: &TempDir, port: u16| {
            Command::new(&prometheus)
                .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
                .args([
                    "--storage.tsdb.retention.time=100y",
                    &format!("--web.listen-address=127.0.0.1:{port}"),
                ])
                .args(flags)
                .current_dir(folder)
                .stdout(Stdio::null())
                .stderr(File::create(folder.path().join("log")).expect("a log file"))
                .spawn()
                .expect("prometheus runs")
        };
        let port = free_port();
        let mut server = Self { child: spawn(&folder, port), port, folder };
        wait_for("Prometheus to be ready", || {
            if server.child.try_wait().expect("a child's status").is_some() {
                // Another test may take the port between its choice and its use.
                assert!(
                    server.log().contains("address already in use"),
                    "Prometheus stopped: {}",
                    server.log()
                );
                server.port = free_port();
                server.child = spawn(&server.folder, server.port);
            }
            (server.log().contains("Server is ready") && server.is_ready()).then_some(())
        });
        Some(server)
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    fn is_ready(&self) -> bool {
        let mut status = [0; 12];
        let asked = TcpStream::connect(("127.0.0.1", self.port)).and_then(|mut stream| {
            stream.set_read_timeout(Some(Duration::from_secs(10)))?;
            stream.write_all(b"GET /-/ready HTTP/1.0\r\n\r\n")?;
            stream.read_exact(&mut status)
        });
        asked.is_ok() && status.ends_with(b"200")
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
