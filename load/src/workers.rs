//! Mock workers that say the samples, and that can be killed and started again.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use rand::seq::IndexedRandom;
use tokenweir_standin::{Asked, Config, Dialect, Fault, Script, StandIn};
use tokio::net::TcpSocket;
use tokio::time::{Instant, sleep};

use crate::sample::{OutputKind, ScriptedOutput, Speller};

pub(crate) const CONTEXT_LENGTH: u32 = 1 << 21;

const FAULTS: [Fault; 6] = [
    Fault::Garbage,
    Fault::Error(500, "out of memory"),
    Fault::Abort,
    Fault::Cut,
    Fault::Close,
    Fault::Hang,
];

/// How every worker behaves.
#[derive(Clone, Copy, Default)]
pub(crate) struct WorkerBehaviour {
    /// The time for each token.
    pub(crate) pace: Duration,
    /// The share of generations that it fails.
    pub(crate) fault_rate: f64,
}

pub(crate) struct MockWorkers {
    author: Arc<Author>,
    pub(crate) all: Vec<MockWorker>,
}

pub(crate) struct MockWorker {
    config: Config,
    address: String,
    /// While it has one, it fails every generation so before the first token, and still passes its health checks.
    illness: Arc<Mutex<Option<Fault>>>,
    /// `None` while it is dead.
    mock: Mutex<Option<StandIn>>,
    last_death: Mutex<Option<Instant>>,
    /// Bound but not listening, so that the port stays ours meanwhile.
    _port: TcpSocket,
}

/// Writes the workers' scripts.
struct Author {
    speller: Speller,
    behaviour: WorkerBehaviour,
    /// For each seed, the port of each worker that has been asked for it.
    deliveries: Mutex<HashMap<u64, Vec<u16>>>,
}

impl MockWorkers {
    /// One for each dialect.
    pub(crate) async fn start(dialects: &[Dialect], behaviour: WorkerBehaviour) -> Result<Self> {
        let speller = tokio::task::spawn_blocking(Speller::load).await??;
        let mut workers = Self {
            author: Arc::new(Author {
                speller,
                behaviour,
                deliveries: Mutex::default(),
            }),
            all: Vec::new(),
        };
        for &dialect in dialects {
            let port = TcpSocket::new_v4()?;
            port.set_reuseaddr(true)?;
            port.bind((Ipv4Addr::LOCALHOST, 0).into())?;
            let Speller {
                tokenizer, end_id, ..
            } = &workers.author.speller;
            let mut config = Config::new(dialect, tokenizer.vocabulary().clone(), *end_id);
            (config.port, config.context_length, config.records) =
                (port.local_addr()?.port(), CONTEXT_LENGTH, false);
            let illness = Arc::default();
            let mock = workers.launch(&config, &illness).await;
            let address = mock.address();
            workers.all.push(MockWorker {
                config,
                address,
                illness,
                mock: Some(mock).into(),
                last_death: Mutex::default(),
                _port: port,
            });
        }
        Ok(workers)
    }

    async fn launch(&self, config: &Config, illness: &Arc<Mutex<Option<Fault>>>) -> StandIn {
        let (author, illness, port) = (self.author.clone(), illness.clone(), config.port);
        StandIn::start(config.clone(), move |asked| {
            if let Some(seed) = asked.seed {
                let mut deliveries = author.deliveries.lock().unwrap();
                deliveries.entry(seed).or_default().push(port);
            }
            let script = author.script(asked);
            match *illness.lock().unwrap() {
                Some(fault) => script.failing(0, fault),
                None => script,
            }
        })
        .await
    }

    /// The ports of the workers that have been asked for a sample since the last call, once for each time.
    pub(crate) fn take_deliveries(&self, sample: ScriptedOutput) -> Vec<u16> {
        let mut deliveries = self.author.deliveries.lock().unwrap();
        deliveries.remove(&sample.seed).unwrap_or_default()
    }

    /// The ports of the workers that have died since then. Each may have been sent a request that it never read.
    pub(crate) fn deaths_since(&self, start: Instant) -> impl Iterator<Item = u16> {
        let has_died = move |worker: &&MockWorker| *worker.last_death.lock().unwrap() > Some(start);
        self.all
            .iter()
            .filter(has_died)
            .map(|worker| worker.config.port)
    }

    /// The value of `--engine`.
    pub(crate) fn addresses(&self) -> String {
        Vec::from_iter(self.all.iter().map(|worker| worker.address.as_str())).join(",")
    }

    /// Breaks a worker's connections, and refuses new ones for a time.
    pub(crate) async fn kill_for(&self, worker: &MockWorker, time: Duration) {
        let Some(mut mock) = worker.mock.lock().unwrap().take() else {
            return;
        };
        mock.kill().await;
        *worker.last_death.lock().unwrap() = Some(Instant::now());
        sleep(time).await;
        let mock = self.launch(&worker.config, &worker.illness).await;
        *worker.mock.lock().unwrap() = Some(mock);
    }

    pub(crate) fn running(&self) -> usize {
        self.all
            .iter()
            .filter_map(|worker| worker.mock.lock().unwrap().as_ref().map(StandIn::running))
            .sum()
    }

    pub(crate) fn check_idle(&self) -> Result<()> {
        let running = self.running();
        ensure!(
            running == 0,
            "{running} generations are still running at the workers"
        );
        Ok(())
    }
}

impl MockWorker {
    pub(crate) fn set_illness(&self, illness: Option<Fault>) {
        *self.illness.lock().unwrap() = illness;
    }

    pub(crate) fn has_crashed(&self) -> bool {
        let mock = self.mock.lock().unwrap();
        mock.as_ref().is_some_and(|mock| !mock.is_alive())
    }

    /// Has its next requests for a path answered with a status, unless it is dead.
    pub(crate) fn interfere(&self, path: &'static str, status: u16, times: usize) {
        if let Some(mock) = &*self.mock.lock().unwrap() {
            mock.interfere(path, status, times);
        }
    }
}

impl Author {
    fn script(&self, asked: &Asked) -> Script {
        let Some(sample) = asked.seed.map(ScriptedOutput::from_seed) else {
            return Script::new([self.speller.end_id]);
        };
        let ids = self.speller.ids(sample);
        let Some(done) = self.already_said(&asked.prompt, &ids) else {
            return Script::new([]).failing(
                0,
                Fault::Error(400, "the prompt does not end with the output so far"),
            );
        };
        let script = Script {
            pace: self.behaviour.pace,
            ..Script::new(&ids[done..])
        };
        match sample.kind {
            OutputKind::Flood => Script {
                batch: 5000,
                pace: Duration::ZERO,
                ..script
            },
            OutputKind::Doomed => {
                script.failing((ids.len() / 2).saturating_sub(done), Fault::Garbage)
            }
            OutputKind::Poison => script.failing(rand::random_range(0..2), Fault::Crash),
            _ if rand::random_bool(self.behaviour.fault_rate) => script.failing(
                rand::random_range(1..50),
                *FAULTS.choose(&mut rand::rng()).expect("there are some"),
            ),
            _ => script,
        }
    }

    /// How many of the ids another worker has generated. It goes by their bytes, since llama.cpp loses ids.
    fn already_said(&self, prompt: &[u32], ids: &[u32]) -> Option<usize> {
        let vocabulary = self.speller.tokenizer.vocabulary();
        let said = prompt
            .rsplit(|&id| id == self.speller.prompt_end_id)
            .next()?;
        let said = Vec::from_iter(said.iter().map(|&id| vocabulary.bytes(id))).concat();
        let mut rest = &said[..];
        for (count, &id) in ids.iter().enumerate() {
            if rest.is_empty() {
                return Some(count);
            }
            rest = rest.strip_prefix(vocabulary.bytes(id))?;
        }
        None
    }
}
