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

    /// The process id of a compiler that this host has started, if one is running.
    pub fn compiler(&self) -> Option<String> {
        let is_compiler = |id: &String| {
            let read = |file: &str| {
                std::fs::read_to_string(format!("/proc/{id}/{file}")).unwrap_or_default()
            };
            read("status").contains(&format!("PPid:\t{}\n", self.process.id()))
                && read("cmdline").contains("compile-stdin")
        };
        std::fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
            .find(is_compiler)
    }

    /// The number of reconciles that the host has finished.
    pub fn reconciles(&self) -> f64 {
        self.metric("oarlock_reconciles_total", "")
    }

    /// The number of reconciles that are under way.
    pub fn running(&self) -> f64 {
        let finished = self.reconciles();
        self.metric("oarlock_queue_wait_seconds_count", "") - finished
    }

    /// Whether a reconcile is running, or waiting for a worker.
    fn is_busy(&self) -> bool {
        self.running() > 0.0 || self.metric("oarlock_queue_depth", "") > 0.0
    }

    /// Waits until the host has finished at least this many reconciles, and has then had none
    /// running or waiting for 500 ms.
    ///
    /// That does not show that an event has reached the host. Before asserting that something did
    /// not happen, give a count that includes the reconcile that would have done it.
    ///
    /// Do not call this while a controller is suspended: a parent in its queue waits for ever.
    #[track_caller]
    pub fn settle(&self, reconciles: usize) {
        let mut last_work = -1.0;
        let mut idle_since = Instant::now();
        eventually("the host has come to rest", || {
            let finished = self.reconciles();
            let work = finished + self.metric("oarlock_api_requests_total", "controller=");
            if work != last_work || self.is_busy() {
                last_work = work;
                idle_since = Instant::now();
            }
            finished >= reconciles as f64 && idle_since.elapsed() > Duration::from_millis(500)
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
