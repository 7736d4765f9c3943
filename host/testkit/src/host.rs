//! A running `oarlock run`, or another program that takes `--listen` and serves /metrics there.

use std::{
    io::{Read, Write},
    process::Command,
    time::{Duration, Instant},
};

use crate::{Process, Scratch, eventually, free_port};

pub struct Host {
    pub process: Process,
    pub port: u16,
}

/// Sends a GET to a port on loopback, and returns the status code and the body.
pub fn http_get(port: u16, path: &str) -> std::io::Result<(u16, String)> {
    let mut stream = std::net::TcpStream::connect(("127.0.0.1", port))?;
    let mut reply = String::new();
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut reply)?;
    let (head, body) = reply
        .split_once("\r\n\r\n")
        .ok_or(std::io::ErrorKind::UnexpectedEof)?;
    Ok((head[9..12].parse().unwrap(), body.into()))
}

impl Host {
    pub fn start(command: &mut Command, scratch: &Scratch) -> Self {
        let port = free_port();
        command.args(["--listen", &format!("127.0.0.1:{port}")]);
        Self {
            process: Process::start(command, scratch.path(&format!("host-{port}.log")).into()),
            port,
        }
    }

    pub fn is_ready(&self) -> bool {
        http_get(self.port, "/readyz").is_ok_and(|(code, _)| code == 200)
    }

    /// The sum of the series that have this name and this text among their labels.
    pub fn metric(&self, name: &str, labels: &str) -> f64 {
        let (_, page) = http_get(self.port, "/metrics").unwrap_or_default();
        let series = page
            .lines()
            .filter(|line| line.split(['{', ' ']).next() == Some(name) && line.contains(labels));
        series
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    /// The number of reconciles that the host has run.
    pub fn passes(&self) -> f64 {
        self.metric("oarlock_reconciles_total", "")
    }

    /// Waits until the host has run at least this many reconciles and has been idle for 500 ms.
    #[track_caller]
    pub fn settle(&self, reconciles: usize) {
        let mut last = (-1.0, Instant::now());
        eventually("the host has come to rest", || {
            let work = self.passes() + self.metric("oarlock_api_requests_total", "controller=");
            if work != last.0 || self.metric("oarlock_queue_depth", "") > 0.0 {
                last = (work, Instant::now());
            }
            self.passes() >= reconciles as f64 && last.1.elapsed() > Duration::from_millis(500)
        });
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.process.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "The end of a host's log:\n{}",
                lines[lines.len().saturating_sub(12)..].join("\n")
            );
        }
    }
}
