//! What the agent is started with, and the files that its flags name.

use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct AgentConfig {
    pub node: String,
    /// URLs of the operator's gRPC port, tried in turn.
    pub operators: Vec<String>,
    pub operator_ca: Option<PathBuf>,
    pub kubelet: String,
    pub kubelet_ca: Option<PathBuf>,
    pub kubelet_insecure_tls: bool,
    /// The token is read anew for each call, since the kubelet replaces it.
    pub token_file: PathBuf,
    pub interval: Duration,
    /// How many reports to keep while the operator is away.
    pub buffer: usize,
    pub cgroup_root: PathBuf,
    pub state_dir: PathBuf,
}

/// The text of the file that a flag names.
pub fn read(flag: &str, file: &Path) -> Result<String, String> {
    std::fs::read_to_string(file).map_err(|error| format!("{flag} {}: {error}", file.display()))
}

pub fn token(file: &Path) -> Result<String, String> {
    let token = read("--token-file", file)?.trim_start_matches('\u{feff}').trim().to_owned();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(format!("--token-file {}: it must hold one token and nothing else", file.display()));
    }
    Ok(token)
}
