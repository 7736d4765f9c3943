//! What a plugin logs or prints during one call, up to a cap.

use oarlock_core::model::{Level, LogLine};

const MOST_LINES: usize = 200;
const MOST_BYTES: usize = 64 << 10;

/// Collects the output of one call as lines, and counts those that it drops.
#[derive(Default)]
pub struct Log {
    lines: Vec<LogLine>,
    bytes: usize,
    dropped: usize,
    /// The bytes that have been printed since the last newline.
    partial: Vec<u8>,
    /// The last error that was logged. It is kept even past the cap, since it may explain a trap.
    last_error: Option<String>,
    last_printed: Option<String>,
}

impl Log {
    pub fn add(&mut self, level: Level, text: String) {
        // An overlong line is dropped rather than cut, since half of a secret would not be masked.
        if level == Level::Error && text.len() <= MOST_BYTES {
            self.last_error = Some(text.clone());
        }
        if self.lines.len() < MOST_LINES && self.bytes + text.len() <= MOST_BYTES {
            self.bytes += text.len();
            self.lines.push(LogLine { level, text });
        } else {
            self.dropped += 1;
        }
    }

    /// Takes bytes from standard output or standard error, and logs each complete line.
    pub fn print(&mut self, bytes: impl IntoIterator<Item = u8>) {
        for byte in bytes {
            match byte {
                b'\n' => self.end_line(),
                // An overlong line is kept to one byte over the cap, so that `add` sees that it is too long and drops
                // it.
                _ if self.partial.len() <= MOST_BYTES => self.partial.push(byte),
                _ => {}
            }
        }
    }

    fn end_line(&mut self) {
        let line = String::from_utf8_lossy(&std::mem::take(&mut self.partial)).into_owned();
        if !line.trim().is_empty() {
            self.last_printed = (line.len() <= MOST_BYTES).then(|| line.clone());
            self.add(Level::Info, line);
        }
    }

    /// Takes the line that best explains a crash: the last error logged, or else the last line
    /// printed.
    pub fn last_output(&mut self) -> Option<String> {
        self.end_line();
        self.last_error.take().or(self.last_printed.take())
    }

    pub fn finish(mut self) -> Vec<LogLine> {
        self.end_line();
        if self.dropped > 0 {
            self.lines.push(LogLine {
                level: Level::Warn,
                text: format!("{} more lines were dropped", self.dropped),
            });
        }
        self.lines
    }
}
