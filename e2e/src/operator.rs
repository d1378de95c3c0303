//! A running `tidemark operator`.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use crate::cluster::Cluster;
use crate::process::{Daemon, Scratch, free_port};
use crate::wait::{PATIENCE, until};

pub struct Operator {
    pub process: Daemon,
    pub grpc: String,
    pub http: String,
    _scratch: Scratch,
}

impl Operator {
    /// Starts `binary` on free ports with the credentials of `cluster`, and waits until it is ready.
    pub fn start(binary: &str, cluster: &Cluster, flags: &[&str]) -> Self {
        Self::start_with(Command::new(binary), cluster, flags)
    }

    /// As [`Self::start`], with a command that has an environment of its own.
    pub fn start_with(mut command: Command, cluster: &Cluster, flags: &[&str]) -> Self {
        let scratch = Scratch::default();
        let [grpc, http] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
        command.current_dir(scratch.path()).env("KUBECONFIG", cluster.kubeconfig());
        command.args(["operator", "--grpc", &grpc, "--http", &http]).args(flags);
        let process = Daemon::start(&mut command, scratch.path().join("operator.log"));
        let mut operator = Self { process, grpc, http, _scratch: scratch };
        let ready = || {
            operator.process.assert_alive();
            operator.call("GET", "/readyz", None, "")
        };
        until("the operator", ready, |(status, _)| *status == 200);
        operator
    }

    pub fn call(&self, method: &str, path: &str, token: Option<&str>, body: &str) -> (u16, String) {
        http(&self.http, method, path, token, body)
    }
}

/// One HTTP call with a JSON body: the status, 0 if there was no answer, and the body.
pub fn http(address: &str, method: &str, path: &str, token: Option<&str>, body: &str) -> (u16, String) {
    let authorization = token.map_or_else(String::new, |token| format!("Authorization: Bearer {token}\r\n"));
    let mut answer = String::new();
    let exchange = TcpStream::connect(address).and_then(|mut stream| {
        stream.set_read_timeout(Some(PATIENCE))?;
        // HTTP/1.0, so that the answer is not chunked and ends with the connection.
        let head = format!("{method} {path} HTTP/1.0\r\nHost: {address}\r\n{authorization}");
        write!(
            stream,
            "{head}Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )?;
        stream.read_to_string(&mut answer)
    });
    if let Err(error) = exchange {
        return (0, error.to_string());
    }
    let status = answer.split(' ').nth(1).and_then(|status| status.parse().ok());
    (status.unwrap_or(0), answer.split_once("\r\n\r\n").unwrap_or_default().1.to_owned())
}
