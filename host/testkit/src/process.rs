//! Child processes and temporary folders that are cleaned up even if this program is killed.

use std::{
    fs::File,
    io::Write,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::atomic::{AtomicU16, Ordering},
};

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid,
};

/// A shell that runs a cleanup script when its standard input closes without a line. That happens
/// when this program dies, even by SIGKILL.
pub(crate) struct Reaper(Child);

impl Reaper {
    fn start(script: &str, argument: impl AsRef<std::ffi::OsStr>) -> Self {
        Self::shell(&format!("read -r _ || {{ {script}; }}"), argument)
    }

    /// One that also runs its script when it is dropped.
    pub(crate) fn always(script: &str, argument: &str) -> Self {
        Self::shell(&format!("read -r _; {script}"), argument)
    }

    fn shell(script: &str, argument: impl AsRef<std::ffi::OsStr>) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).arg(argument);
        // The shell gets its own process group, so that Ctrl-C does not reach it.
        Self(
            shell
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .process_group(0)
                .spawn()
                .unwrap(),
        )
    }
}

impl Drop for Reaper {
    /// Sends a line so that the shell skips its script: the owner has already cleaned up.
    fn drop(&mut self) {
        if let Some(mut input) = self.0.stdin.take() {
            input.write_all(b"\n").ok();
        }
        self.0.wait().ok();
    }
}

pub struct Process {
    child: Child,
    log: PathBuf,
    _reaper: Reaper,
}

impl Process {
    /// Starts the command, with its output written to the file `log`, which is truncated first.
    pub fn start(command: &mut Command, log: PathBuf) -> Self {
        let file = File::create(&log).unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .process_group(0)
            .spawn();
        let child = child.unwrap_or_else(|error| {
            panic!(
                "{:?} cannot be started: {error}; `make test` gets the tools",
                command.get_program()
            )
        });
        Self {
            _reaper: Reaper::start("kill -s KILL -- \"-$0\"", child.id().to_string()),
            child,
            log,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap()).into()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub fn is_running(&self) -> bool {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        matches!(
            waitid(WaitId::Pid(Pid::from_child(&self.child)), peek),
            Ok(None)
        )
    }

    /// Sends SIGTERM and waits.
    pub fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        crate::until("the process has ended", || {
            self.exit_status().ok_or("it still runs")
        })
    }

    /// The CPU time that it has used, in milliseconds.
    pub fn cpu_time(&self) -> f64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.id())).unwrap();
        let user_and_system = stat
            .rsplit(") ")
            .next()
            .unwrap()
            .split(' ')
            .skip(11)
            .take(2);
        user_and_system
            .map(|ticks| ticks.parse::<f64>().unwrap() * 10.0)
            .sum()
    }

    /// A field of /proc/PID/status, such as VmRSS, in MiB.
    pub fn memory(&self, field: &str) -> f64 {
        self.try_memory(field).unwrap()
    }

    /// Like [`Self::memory`], but returns `None` if the process has ended.
    pub fn try_memory(&self, field: &str) -> Option<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).ok()?;
        let kibibytes = status
            .lines()
            .find(|line| line.starts_with(field))?
            .split_whitespace()
            .nth(1)?;
        Some(kibibytes.parse::<f64>().ok()? / 1024.0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.exit_status().is_none() {
            kill_process_group(Pid::from_child(&self.child), Signal::KILL).ok();
            self.child.wait().ok();
        }
    }
}

pub struct Scratch {
    folder: tempfile::TempDir,
    _reaper: Reaper,
}

impl Default for Scratch {
    fn default() -> Self {
        let folder = tempfile::Builder::new()
            .prefix("oarlock-")
            .tempdir()
            .unwrap();
        Self {
            _reaper: Reaper::start("sleep 1; rm -rf \"$0\"", folder.path()),
            folder,
        }
    }
}

impl Scratch {
    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> String {
        self.root().join(name).display().to_string()
    }

    /// Writes a file, creating its folders, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        std::fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }
}

/// Returns a free port, a different one on each call. It is below the range that the kernel uses
/// for outgoing connections, so none of those can take it first.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let next = || {
        10_000
            + ((std::process::id() % 40) as u16 * 500 + NEXT.fetch_add(1, Ordering::Relaxed))
                % 20_000
    };
    std::iter::repeat_with(next)
        .find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}
