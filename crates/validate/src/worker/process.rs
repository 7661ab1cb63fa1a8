//! A worker's child process and the threads that read its output.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use serde::Serialize;
use veronnx_onnx_ir::{Error, Result};

use super::{REPLY_PREFIX, Request};

/// The number of final lines of standard error that an exit message includes.
const STDERR_TAIL_LINE_COUNT: usize = 4;
/// The time to wait for those lines after standard output has closed.
const STDERR_TIMEOUT: Duration = Duration::from_secs(1);

/// A running worker, which is killed on drop.
pub(super) struct Process {
    child: Child,
    stdin: ChildStdin,
    replies: Receiver<String>,
    stderr_tail: Receiver<String>,
}

impl Process {
    pub fn spawn(command: &mut Command, forwards_logs: bool) -> io::Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let stdin = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let stderr = child.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?;

        let (reply_sender, replies) = mpsc::channel();
        thread::spawn(move || read_replies(stdout, &reply_sender, forwards_logs));
        let (tail_sender, stderr_tail) = mpsc::channel();
        thread::spawn(move || tail_sender.send(read_stderr_tail(stderr)));
        Ok(Self { child, stdin, replies, stderr_tail })
    }

    pub fn write_request<S: Serialize>(&mut self, request: &Request<S>) -> Result<()> {
        let line = serde_json::to_string(request).map_err(Error::input)? + "\n";
        // If the process has exited, the wait for its reply reports that.
        _ = self.stdin.write_all(line.as_bytes());
        Ok(())
    }

    /// Returns the JSON of the next reply.
    pub fn receive_line(&self, timeout: Duration) -> Result<String, RecvTimeoutError> {
        self.replies.recv_timeout(timeout)
    }

    /// Terminates the process if it still runs, and formats its exit status with the tail of its standard error.
    pub fn format_exit_message(&mut self) -> String {
        let stderr_tail = self.stderr_tail.recv_timeout(STDERR_TIMEOUT).unwrap_or_default();
        _ = self.child.kill();
        let status = self.child.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
        let separator = if stderr_tail.is_empty() { "" } else { ": " };
        format!("the worker process ended ({status}){separator}{stderr_tail}")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

fn read_replies(stdout: ChildStdout, sender: &Sender<String>, forwards_logs: bool) {
    for line in read_lines_lossy(stdout) {
        if let Some((_, reply)) = line.split_once(REPLY_PREFIX) {
            if sender.send(reply.to_owned()).is_err() {
                return;
            }
        } else if forwards_logs {
            _ = writeln!(io::stderr(), "{line}");
        }
    }
}

/// Reads `stderr` to its end, and joins the last lines. Blank lines and Rust's backtrace hint are skipped.
fn read_stderr_tail(stderr: ChildStderr) -> String {
    let mut tail = VecDeque::new();
    for line in read_lines_lossy(stderr) {
        if line.trim().is_empty() || line.starts_with("note: run with") {
            continue;
        }
        if tail.len() == STDERR_TAIL_LINE_COUNT {
            tail.pop_front();
        }
        tail.push_back(line);
    }
    Vec::from(tail).join(" ")
}

fn read_lines_lossy(stream: impl Read) -> impl Iterator<Item = String> {
    let lines = BufReader::new(stream).split(b'\n').map_while(io::Result::ok);
    lines.map(|line| String::from_utf8_lossy(&line).into_owned())
}
