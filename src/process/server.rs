//! A provider that orch starts for its engines.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::watchdog::Notice;
use super::{Captured, Processes, detach, send};
use crate::diagnostic::{IoContext, Result};

/// As long as the engines wait for a provider to announce itself.
const PATIENCE: Duration = Duration::from_secs(60);

/// It has a session of its own, which no interrupt reaches, and is killed with its children when this is dropped.
pub struct Server<'a> {
    processes: &'a Processes,
    child: tokio::process::Child,
    pub pid: u32,
    stdout: Captured,
    pub stderr: Captured,
}

impl Processes {
    pub fn serve(&self, mut command: Command) -> Result<Server<'_>> {
        let scratch = self.scratch()?.path();
        let (stdout, stderr) = (Captured::new(scratch)?, Captured::new(scratch)?);
        detach(&mut command).stdin(Stdio::null()).stdout(stdout.writer()?).stderr(stderr.writer()?);
        let child = tokio::process::Command::from(command).spawn().cannot("start", "a provider".as_ref())?;
        let pid = child.id().unwrap_or_default();
        self.tell_watchdog(Notice::StartedProvider, pid);
        Ok(Server { processes: self, child, pid, stdout, stderr })
    }
}

impl Server<'_> {
    /// `None` if it ends or stays silent, or if the run is stopped.
    pub async fn first_line(&mut self) -> Option<String> {
        let started = Instant::now();
        loop {
            if let Some((line, _)) = self.stdout.text().split_once('\n') {
                return Some(line.to_owned());
            }
            if !matches!(self.child.try_wait(), Ok(None)) || started.elapsed() > PATIENCE {
                return None;
            }
            self.processes.sleep(Duration::from_millis(2).max(started.elapsed() / 20)).await.ok()?;
        }
    }
}

impl Drop for Server<'_> {
    fn drop(&mut self) {
        // Once it has been waited for, its number may be another's.
        if self.child.id().is_some() {
            send(self.pid, true, Signal::KILL);
        }
        self.processes.tell_watchdog(Notice::Ended, self.pid);
    }
}
