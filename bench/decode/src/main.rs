//! Checks and times subjects on workloads, and prints a line of JSON for each pair. `bench/run decode` calls it.

mod ours;
#[cfg(feature = "llm-tokenizer")]
mod peers;
mod workload;

use std::hint::black_box;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use cpu_time::ThreadTime;
use serde_json::json;

use crate::workload::{Decoded, Workload};

/// The subjects take turns, and the best round of each counts: other work on the machine only ever adds time.
const ROUNDS: usize = 15;
/// A slow subject sits out the remaining rounds once it has had this much.
const BUDGET: Duration = Duration::from_millis(400);

/// Decodes one output, an id at a time, including all the set-up that a request needs.
type Decode<'a> = Box<dyn FnMut(&[u32], &mut Decoded) -> Result<()> + 'a>;

/// A decoder, with what it can prepare once for a model.
trait Subject {
    /// Returns `None` for a workload that the subject cannot run.
    fn prepare<'a>(&'a self, workload: &'a Workload) -> Option<Decode<'a>>;
}

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [tokenizer, names, workloads @ ..] = &args[..] else {
        bail!("usage: decode TOKENIZER SUBJECTS WORKLOAD...")
    };
    let subjects: Vec<_> = names
        .split(',')
        .map(|name| Ok((name, load(name, tokenizer)?)))
        .collect::<Result<_>>()?;

    for file in workloads {
        let workload = Workload::read(Path::new(file))?;
        let mut trials: Vec<_> = subjects
            .iter()
            .filter_map(|(name, subject)| Some(Trial::new(name, subject.prepare(&workload)?)))
            .collect();
        for trial in &mut trials {
            trial
                .check(&workload)
                .with_context(|| format!("{} on {}", trial.subject, workload.name))?;
        }
        for _ in 0..ROUNDS {
            trials
                .iter_mut()
                .filter(|trial| trial.spent < BUDGET)
                .try_for_each(|trial| trial.time(&workload))?;
        }
        let (count, unit) = workload.measure();
        for Trial { subject, best, .. } in trials {
            let value = best.as_nanos() as f64 / count as f64;
            println!(
                "{}",
                json!({"workload": workload.name, "subject": subject, "value": value, "unit": unit})
            );
        }
    }
    Ok(())
}

fn load(name: &str, tokenizer: &str) -> Result<Box<dyn Subject>> {
    Ok(match name {
        "tokenweir" => Box::new(ours::Tokenweir::load(tokenizer)?),
        "floor" => Box::new(ours::Floor::load(tokenizer)?),
        #[cfg(feature = "llm-tokenizer")]
        _ => Box::new(peers::Peer::load(name, tokenizer)?),
        #[cfg(not(feature = "llm-tokenizer"))]
        _ => bail!("this build has no subject named {name}"),
    })
}

/// One subject on one workload.
struct Trial<'a> {
    subject: &'a str,
    decode: Decode<'a>,
    best: Duration,
    spent: Duration,
}

impl<'a> Trial<'a> {
    fn new(subject: &'a str, decode: Decode<'a>) -> Self {
        Self {
            subject,
            decode,
            best: Duration::MAX,
            spent: Duration::ZERO,
        }
    }

    fn check(&mut self, workload: &Workload) -> Result<()> {
        workload
            .samples
            .iter()
            .enumerate()
            .try_for_each(|(index, sample)| {
                let mut decoded = Decoded::default();
                (self.decode)(&sample.ids, &mut decoded)?;
                sample
                    .check(&decoded)
                    .with_context(|| format!("sample {index}"))
            })
    }

    fn time(&mut self, workload: &Workload) -> Result<()> {
        let mut decoded = Decoded::with_room_for(workload);
        let start = ThreadTime::now();
        for sample in &workload.samples {
            decoded.clear();
            (self.decode)(black_box(&sample.ids), black_box(&mut decoded))?;
        }
        let elapsed = start.elapsed();
        self.best = self.best.min(elapsed);
        self.spent += elapsed;
        Ok(())
    }
}
