//! `--config`: several models and named keys, which change while the server runs.

mod adapters;
mod keys;
mod models;
mod pooling;
#[cfg(feature = "embedded")]
mod real_models;

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;

use reqwest::{Method, Response};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokenweir_standin::{Config, Dialect, Fault, Script, StandIn};

use crate::client::*;
use crate::model::TestModel;
use crate::rig::{Server, eventually};

/// A server, and its file.
pub(crate) struct Fleet {
    server: Server,
    file: PathBuf,
    _folder: TempDir,
}

impl Fleet {
    pub(crate) async fn start(text: &str, flags: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("fleet.toml");
        fs::write(&file, text).unwrap();
        let args = [flags, &["--config", file.to_str().unwrap()]].concat();
        Self {
            server: Server::start(&args).await,
            file,
            _folder: folder,
        }
    }

    /// Writes the file, and waits until the server has applied or refused it.
    pub(crate) async fn rewrite(&self, text: &str) {
        let before = self.readings();
        let next = self.file.with_extension("next");
        fs::write(&next, text).unwrap();
        fs::rename(next, &self.file).unwrap();
        eventually(async || self.readings() > before).await;
    }

    fn readings(&self) -> usize {
        let log = self.log();
        log.matches(" reloaded ").count() + log.matches("keeping the configuration").count()
    }

    pub(crate) async fn send(&self, secret: &str, path: &str, request: &Value) -> Response {
        let method = [Method::POST, Method::GET][usize::from(request.is_null())].clone();
        let request = self.request(method, path).bearer_auth(secret).json(request);
        request.send().await.unwrap()
    }

    async fn ask(&self, secret: &str, model: &str) -> Response {
        let request = request(CHAT, json!({"model": model}));
        self.send(secret, CHAT, &request).await
    }

    /// What a model says, once it is up.
    async fn answer(&self, secret: &str, model: &str) -> Value {
        eventually(async || self.ask(secret, model).await.status() != 503).await;
        let mut reply = body(self.ask(secret, model).await, 200).await;
        reply["choices"][0]["message"]["content"].take()
    }

    async fn model_names(&self, secret: &str) -> Value {
        let list = body(self.send(secret, "/v1/models", &Value::Null).await, 200).await;
        let models = list["data"].as_array().unwrap();
        Value::from_iter(models.iter().map(|model| model["id"].clone()))
    }

    async fn metrics(&self, secret: &str) -> String {
        let response = self.send(secret, "/metrics", &Value::Null).await;
        response.text().await.unwrap()
    }
}

impl Deref for Fleet {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

/// A model whose one worker always says the same. Asked with a seed, it then hangs.
pub(crate) struct Speaker {
    model: TestModel,
    engine: StandIn,
}

impl Speaker {
    pub(crate) async fn of(text: &str) -> Self {
        Self::with(TestModel::tiny(), Dialect::Vllm, text).await
    }

    async fn with(model: TestModel, dialect: Dialect, text: &str) -> Self {
        let mut config = Config::new(dialect, model.vocabulary.clone(), model.end_id);
        config.context_length = 1 << 20;
        let ids = model.turn(text);
        let engine = StandIn::start(config, move |asked| match asked.seed {
            Some(_) => Script::new(ids.clone()).failing(ids.len() - 1, Fault::Hang),
            None => Script::new(ids.clone()),
        });
        let engine = engine.await;
        Self { model, engine }
    }

    /// A field of the last request that the worker got.
    fn last_sent(&self, field: &str) -> Value {
        let request = self.engine.exchanges().pop().unwrap().body;
        serde_json::from_slice::<Value>(&request).unwrap()[field].take()
    }

    pub(crate) fn table(&self, names: &[&str]) -> String {
        let (folder, engine) = (self.model.folder.path(), self.engine.address());
        format!(
            "[[models]]\nmodel = {folder:?}\nnames = {names:?}\nengines = [{engine:?}]\nformat = 'qwen3'\n"
        )
    }
}

pub(crate) fn key(name: &str, secret: &str) -> String {
    format!("[[keys]]\nname = {name:?}\nsecrets = [{secret:?}]\n")
}

fn hanging(model: &str) -> Value {
    request(CHAT, json!({"model": model, "stream": true, "seed": 1}))
}
