//! From a model's flags to a model that can be served.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Error, Result};
use tokenweir_engine::PoolingTask;
use tokenweir_model::{Checkpoint, Model};
use tokio::sync::oneshot;
use tokio::task::block_in_place;

use super::ModelArgs;
use crate::cli::engine::StartedEngine;
use crate::cli::llama_server::{self, LlamaServer};
use crate::server::{Caches, ListedModel, ServedModel};

pub(super) struct LoadedModel {
    pub(super) model: ListedModel,
    pub(super) adapters: Vec<ListedModel>,
    /// Tells if the process that runs it has ended, if it has one of its own.
    pub(super) failure: Option<oneshot::Receiver<Error>>,
}

pub(super) async fn load(args: &ModelArgs, caches: &Caches) -> Result<LoadedModel> {
    args.check_workers()?;
    if let Some(task) = args.config.pooling_task() {
        return load_pooling(args, task).await;
    }
    let mut options = args.overrides.load_options()?;
    options.trust_control_text = args.config.trust_control_text;
    options.prompt_cache = Some(caches.prompts.clone());
    let (checkpoint, names) = open(args).await?;
    let model = block_in_place(|| {
        let model = Model::load(&checkpoint, &options);
        // Loading a tokenizer leaves several times its size in freed memory.
        mimalloc::collect(true);
        model
    })?;
    for note in model.detection().notes() {
        tracing::warn!("{note}");
    }
    let starting = (args.engine).start(&checkpoint, &model, &args.config);
    let StartedEngine {
        backend,
        llama_server,
    } = starting.await?;
    let source = checkpoint.name().to_owned();
    let model = block_in_place(|| {
        drop(checkpoint);
        let model = ServedModel::new(args.config.clone(), source, names, model, backend, caches);
        mimalloc::collect(true);
        model
    });
    let failure = llama_server.map(|server| keep_running(server, &model));
    let listed = |model| ListedModel::Generating(Arc::new(model));
    let adapters = args.config.adapter.iter();
    Ok(LoadedModel {
        adapters: adapters
            .map(|name| listed(model.with_adapter(name, caches)))
            .collect(),
        model: listed(model),
        failure,
    })
}

async fn load_pooling(args: &ModelArgs, task: PoolingTask) -> Result<LoadedModel> {
    let (source, name) = if args.model == "auto" {
        let worker = args.engine.ask_model().await?;
        (worker.source.clone(), worker.name.unwrap_or(worker.source))
    } else {
        (args.model.clone(), args.model.clone())
    };
    let pool = args.engine.start_pooling(&source, &args.config).await?;
    Ok(LoadedModel {
        model: ListedModel::pooling(&args.config, task, name, pool),
        adapters: Vec::new(),
        failure: None,
    })
}

/// The model's files, and its names in the APIs unless a flag gives others.
async fn open(args: &ModelArgs) -> Result<(Checkpoint, Vec<String>)> {
    let (files, path) = (&args.overrides.checkpoint, Path::new(&args.model));
    let (checkpoint, worker_name) = if args.model == "auto" && !path.exists() {
        let worker = args.engine.ask_model().await?;
        let checkpoint = block_in_place(|| files.open_worker_model(&worker))?;
        (checkpoint, worker.name)
    } else {
        // A missing program shows before the download too.
        if args.model.contains(':') && !path.exists() && !args.engine.names_workers() {
            llama_server::find()?;
        }
        (block_in_place(|| files.open(path))?, None)
    };
    let mut names = Vec::from_iter(worker_name);
    for name in [checkpoint.name()]
        .into_iter()
        .chain(checkpoint.stated_name())
    {
        if !names.iter().any(|known| known == name) {
            names.push(name.to_owned());
        }
    }
    Ok((checkpoint, names))
}

/// The server runs until the model's last request has ended, which may be long after it has left the catalog.
fn keep_running(mut server: LlamaServer, model: &ServedModel) -> oneshot::Receiver<Error> {
    let (tell, failure) = oneshot::channel();
    let dropped = model.when_dropped();
    tokio::spawn(dropped.run_until_cancelled_owned(async move {
        _ = tell.send(server.failure().await);
    }));
    failure
}
