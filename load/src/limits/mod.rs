//! What the largest and the most awkward input costs, each on a new process with a cap on its memory.

mod outputs;
mod refusals;
mod requests;

use std::fmt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::{RequestBuilder, StatusCode};
use serde_json::{Value, json};
use tokenweir_standin::Dialect;
use tokio::time::timeout;

use crate::api::{ClientApi, with};
use crate::process::Process;
use crate::server::ServerProcess;
use crate::verdict::RunVerdict;
use crate::workers::{MockWorkers, WorkerBehaviour};

/// In MiB, beyond what the process has at rest.
const MEMORY_CAP: f64 = 1024.0;
const TIME_CAP: Duration = Duration::from_secs(120);

/// Ten times the job may cost this many times as much, which leaves room for noise but not for a square.
const MOST_GROWTH: f64 = 25.0;
/// A cost below this says little.
const NOISE: Cost = Cost {
    milliseconds: 5.0,
    memory: 4.0,
};

#[derive(clap::Args)]
pub(crate) struct LimitsArgs {
    /// The tables to make
    #[arg(value_enum, default_values = ["refusals", "requests", "outputs"])]
    tables: Vec<LimitsTable>,

    /// Only the cases with this in their name
    #[arg(long, default_value = "")]
    only: String,
}

#[derive(Clone, clap::ValueEnum)]
enum LimitsTable {
    Refusals,
    Requests,
    Outputs,
}

struct LimitsRun<'a> {
    binary: &'a Path,
    workers: MockWorkers,
    only: String,
    verdict: RunVerdict,
}

/// CPU time, and the MiB by which memory rose at its peak.
#[derive(Clone, Copy)]
struct Cost {
    milliseconds: f64,
    memory: f64,
}

struct MeasuredReply {
    status: StatusCode,
    body: String,
}

pub(crate) async fn run(
    binary: &Path,
    LimitsArgs { tables, only }: LimitsArgs,
) -> Result<RunVerdict> {
    let workers = MockWorkers::start(&[Dialect::Vllm], WorkerBehaviour::default()).await?;
    let run = LimitsRun {
        binary,
        workers,
        only,
        verdict: RunVerdict::default(),
    };
    for table in tables {
        match table {
            LimitsTable::Refusals => run.refusals().await?,
            LimitsTable::Requests => run.requests().await,
            LimitsTable::Outputs => run.outputs().await,
        }
    }
    Ok(run.verdict)
}

impl LimitsRun<'_> {
    /// Sends one request to a new server.
    async fn ask(
        &self,
        flags: &[&str],
        request: impl FnOnce(&ServerProcess) -> RequestBuilder,
    ) -> Result<(MeasuredReply, Cost)> {
        let server = ServerProcess::start(
            self.binary,
            &self.workers,
            &[&["--store", "none"], flags].concat(),
        )
        .await?;
        let (request, meter) = (request(&server), UsageAtStart::start(&server.process)?);
        let reply = in_time(async {
            let response = request.send().await?;
            Ok(MeasuredReply {
                status: response.status(),
                body: response.text().await?,
            })
        });
        Ok((reply.await?, meter.stop(&server.process)?))
    }

    /// Prints a row with the costs of a job at the usual size and at ten times that, and judges their ratio.
    async fn compare(&self, name: &str, job: impl AsyncFn(usize) -> Result<Cost>) {
        let compare = async {
            let (usual, large) = (job(1).await?, job(10).await?);
            println!("| {name} | {usual} | {large} |");
            ensure!(
                large.milliseconds <= usual.milliseconds.max(NOISE.milliseconds) * MOST_GROWTH,
                "its time soars"
            );
            ensure!(
                large.memory <= usual.memory.max(NOISE.memory) * MOST_GROWTH,
                "its memory soars"
            );
            Ok(())
        };
        if name.contains(&self.only) {
            self.verdict
                .check(compare.await.with_context(|| name.to_owned()));
        }
    }
}

/// What a process had used when a job began.
struct UsageAtStart {
    cpu_time: Duration,
    memory: f64,
}

impl UsageAtStart {
    fn start(process: &Process) -> Result<Self> {
        process.cap_memory(MEMORY_CAP)?;
        process.forget_peak()?;
        Ok(Self {
            cpu_time: process.cpu_time()?,
            memory: process.memory()?,
        })
    }

    fn stop(self, process: &Process) -> Result<Cost> {
        let milliseconds = (process.cpu_time()? - self.cpu_time).as_secs_f64() * 1000.0;
        let memory = (process.peak_memory()? - self.memory).max(0.0);
        // The allocator may have mapped much before the cap was set.
        ensure!(memory <= MEMORY_CAP, "it took {memory:.0} MiB");
        Ok(Cost {
            milliseconds,
            memory,
        })
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0} ms, {:.0} MiB", self.milliseconds, self.memory)
    }
}

async fn in_time<T>(job: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(TIME_CAP, job)
        .await
        .context("it ran into the cap on time")?
}

/// A Chat Completions request that says "Hi", unless `more` has messages.
fn chat(server: &ServerProcess, more: Value) -> RequestBuilder {
    server.post_json(ClientApi::Chat.path(), &with(saying("Hi"), more))
}

fn saying(text: &str) -> Value {
    json!({"messages": [{"role": "user", "content": text}]})
}

/// Words and numbers that come to about this many tokens.
fn prose(tokens: usize) -> String {
    (0..tokens / 10)
        .map(|line| format!("The river rose by {} feet.\n", 1_000_000 + line))
        .collect()
}

fn stops(count: usize) -> Value {
    list(count, |number| format!("{number:-<1024}"))
}

fn tool(name: impl fmt::Display, parameters: Value) -> Value {
    json!({"type": "function", "function": {"name": format!("{name}"), "parameters": parameters}})
}

/// A request whose answer must fit this schema, which is therefore made into a grammar.
fn answering(schema: Value) -> Value {
    json!({"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}})
}

/// A schema that begins at the first of `count` definitions. Each is made from a reference to the next.
fn chain(count: usize, link: impl Fn(Value) -> Value) -> Value {
    let reference = |index| json!({"$ref": format!("#/$defs/d{index}")});
    let links = (0..count).map(|index| (format!("d{index}"), link(reference(index + 1))));
    let definitions =
        Value::from_iter(links.chain([(format!("d{count}"), json!({"type": "string"}))]));
    json!({"type": "object", "properties": {"a": reference(0)}, "$defs": definitions})
}

fn list<T: Into<Value>>(count: usize, entry: impl Fn(usize) -> T) -> Value {
    (0..count).map(entry).collect()
}

fn object(count: usize, value: impl Fn(usize) -> Value) -> Value {
    json!({"type": "object", "properties": Value::from_iter((0..count).map(|key| (format!("k{key}"), value(key))))})
}
