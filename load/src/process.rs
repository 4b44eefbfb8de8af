//! A child process, and what it costs.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rlimit::Resource;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

/// Dropping it kills the process.
pub(crate) struct Process {
    child: Child,
    id: libc::pid_t,
    output: Lines<BufReader<ChildStdout>>,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Result<Self> {
        let spawned = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn();
        let mut child = spawned
            .with_context(|| format!("cannot run {}", command.as_std().get_program().display()))?;
        let id = child.id().expect("it was not waited for").try_into()?;
        let output = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        Ok(Self { child, id, output })
    }

    pub(crate) async fn read_line(&mut self) -> Result<String> {
        self.output
            .next_line()
            .await?
            .context("the process has ended")
    }

    pub(crate) async fn write(&mut self, text: &str) -> Result<()> {
        Ok(self
            .child
            .stdin
            .as_mut()
            .expect("it is piped")
            .write_all(text.as_bytes())
            .await?)
    }

    /// Lets it map only this many MiB more. An allocation that fails ends the process.
    pub(crate) fn cap_memory(&self, more: f64) -> Result<()> {
        let bytes = ((self.status("VmData:")? + more) as u64) << 20;
        Ok(rlimit::prlimit(
            self.id,
            Resource::DATA,
            Some((bytes, bytes)),
            None,
        )?)
    }

    /// Of all its threads, in user and system mode. The figures in `/proc` count only whole ticks of 10 ms.
    pub(crate) fn cpu_time(&self) -> Result<Duration> {
        let (mut clock, mut time) = (
            0,
            libc::timespec {
                tv_sec: 0,
                tv_nsec: 0,
            },
        );
        // SAFETY: each call writes one value, through a pointer to a local of that type.
        let is_read = unsafe {
            libc::clock_getcpuclockid(self.id, &mut clock) == 0
                && libc::clock_gettime(clock, &mut time) == 0
        };
        ensure!(is_read, "the process has ended");
        Ok(Duration::new(
            time.tv_sec.try_into()?,
            time.tv_nsec.try_into()?,
        ))
    }

    /// Its resident memory, in MiB.
    pub(crate) fn memory(&self) -> Result<f64> {
        self.status("VmRSS:")
    }

    /// The part of that which it allocated. The rest is the program's file, whose pages the kernel takes back at will.
    pub(crate) fn allocated_memory(&self) -> Result<f64> {
        self.status("RssAnon:")
    }

    /// The most that [`memory`](Self::memory) has been since [`forget_peak`](Self::forget_peak).
    pub(crate) fn peak_memory(&self) -> Result<f64> {
        self.status("VmHWM:")
    }

    pub(crate) fn forget_peak(&self) -> Result<()> {
        Ok(fs::write(format!("/proc/{}/clear_refs", self.id), "5")?)
    }

    fn status(&self, name: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id)).unwrap_or_default();
        let size = status
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_suffix("kB"));
        Ok(size
            .context("the process has ended")?
            .trim()
            .parse::<f64>()?
            / 1024.0)
    }
}
