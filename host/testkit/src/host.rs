//! A running `oarlock run`, or another program that takes `--listen` and serves /metrics there.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use crate::{Metrics, Process, Scratch, free_port, http_get, until};

pub struct Host {
    pub process: Process,
    pub port: u16,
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

    #[track_caller]
    fn assert_running(&self) {
        assert!(self.process.is_running(), "the host has ended");
    }

    /// Whether /readyz answers 200. A host that does not listen yet is not ready. Panics if the host has ended.
    #[track_caller]
    pub fn is_ready(&self) -> bool {
        self.assert_running();
        http_get(self.port, "/readyz").is_ok_and(|(code, _)| code == 200)
    }

    /// Reads /metrics, once the host listens. Panics if the host has ended.
    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        let (code, page) = until("the host listens", || {
            self.assert_running();
            http_get(self.port, "/metrics")
        });
        assert_eq!(code, 200, "{page}");
        Metrics(page)
    }

    /// See [`Metrics::sum`].
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &str) -> f64 {
        self.metrics().sum(name, labels)
    }

    /// See [`Metrics::sum_or_zero`].
    #[track_caller]
    pub fn metric_or_zero(&self, name: &str, labels: &str) -> f64 {
        self.metrics().sum_or_zero(name, labels)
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
        self.metrics().reconciles()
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
        until("the host has come to rest", || {
            let metrics = self.metrics();
            let finished = metrics.reconciles();
            let work = finished + metrics.sum_or_zero("oarlock_api_requests_total", "controller=");
            if work != last_work || metrics.is_busy() {
                last_work = work;
                idle_since = Instant::now();
            }
            if finished < reconciles as f64 {
                Err(format!(
                    "it has finished {finished} of {reconciles} reconciles"
                ))
            } else if idle_since.elapsed() <= Duration::from_millis(500) {
                Err("it is still at work".into())
            } else {
                Ok(())
            }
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
