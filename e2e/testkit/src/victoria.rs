//! A real VictoriaMetrics on loopback, with samples already in its database.

use std::io::Write;
use std::process::{Child, Command, Stdio};

use tempfile::{NamedTempFile, TempDir};

use crate::host::{free_port, program, wait_for};
use crate::prometheus::Seed;

/// Stops when dropped.
pub struct VictoriaMetrics {
    child: Child,
    port: u16,
    _folder: TempDir,
}

impl VictoriaMetrics {
    /// `None` where it is not installed; see [`program`].
    pub fn start(seed: &Seed) -> Option<Self> {
        let binary = program("victoria-metrics")?;
        let curl = program("curl")?;
        let folder = tempfile::tempdir().expect("a temporary folder");
        let port = free_port();
        let child = Command::new(binary)
            .args([
                "-storageDataPath=data",
                "-retentionPeriod=100y",
                &format!("-httpListenAddr=127.0.0.1:{port}"),
            ])
            .current_dir(&folder)
            .stderr(Stdio::null())
            .spawn()
            .expect("victoria-metrics runs");
        let server = Self { child, port, _folder: folder };
        let call = |path: &str, arguments: &[&str]| {
            let mut curl = Command::new(&curl);
            let output =
                curl.args(["--fail", "--noproxy", "*"]).args(arguments).arg(server.url() + path).output();
            let output = output.expect("curl runs");
            output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
        };
        wait_for("VictoriaMetrics to be ready", || call("/health", &[]));

        // Samples are taken in after the call has returned. The server's own count shows when they are in.
        let mut file = NamedTempFile::new().expect("a temporary file");
        write!(file, "{}", seed.0).expect("the seed is written");
        let upload = format!("@{}", file.path().display());
        call("/api/v1/import/prometheus", &["--data-binary", &upload]).expect("the seed is imported");
        let inserted = format!("vm_rows_added_to_storage_total {}\n", seed.0.lines().count());
        wait_for("the samples to be stored", || {
            call("/metrics", &[]).filter(|text| text.contains(&inserted))
        });
        call("/internal/force_flush", &[]).expect("the samples can be searched");
        Some(server)
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }
}

impl Drop for VictoriaMetrics {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
