//! llama.cpp's LoRA adapters, which have numbers and no names.
//!
//! The server applies all that it has loaded to a request that lists none. So the base model has to turn off those that
//! are served under names of their own. Any others stay as the server was launched.

use std::path::Path;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use crate::failure::WorkerFailure;
use crate::transport::Http;

pub(super) struct Adapters {
    named: Vec<String>,
    loaded: Mutex<Vec<LoadedAdapter>>,
}

#[derive(Deserialize)]
struct LoadedAdapter {
    id: u32,
    path: String,
    scale: f32,
}

#[derive(Serialize)]
pub(super) struct AdapterScale {
    id: u32,
    scale: f32,
}

impl LoadedAdapter {
    /// Its file's name, without `.gguf`.
    fn name(&self) -> &str {
        let stem = Path::new(&self.path).file_stem();
        stem.and_then(|stem| stem.to_str()).unwrap_or_default()
    }
}

impl Adapters {
    pub(super) fn new(named: Vec<String>) -> Self {
        Self {
            named,
            loaded: Mutex::default(),
        }
    }

    /// Asks the server what it has loaded, and gives the names.
    pub(super) async fn learn(&self, http: &Http) -> Result<Vec<String>, WorkerFailure> {
        if self.named.is_empty() {
            return Ok(Vec::new());
        }
        // Without this answer, the base model might be served with an adapter on.
        let loaded: Vec<LoadedAdapter> = http.get_json("/lora-adapters").await?;
        let names = loaded.iter().map(|adapter| adapter.name().to_owned());
        let names = names.collect();
        *self.loaded.lock().unwrap() = loaded;
        Ok(names)
    }

    /// If they do, the server's cache must not be used: what it keeps in host memory, it gives to any adapter.
    pub(super) fn differ_between_requests(&self) -> bool {
        let loaded = self.loaded.lock().unwrap();
        loaded.iter().any(|adapter| self.is_named(adapter))
    }

    fn is_named(&self, adapter: &LoadedAdapter) -> bool {
        self.named.iter().any(|name| name == adapter.name())
    }

    /// The `lora` of a request for this adapter or for the base model, or `None` if the server lacks the adapter.
    pub(super) fn scales(&self, wanted: Option<&str>) -> Option<Vec<AdapterScale>> {
        let loaded = self.loaded.lock().unwrap();
        let is_wanted = |adapter: &LoadedAdapter| wanted == Some(adapter.name());
        let scale_of = |adapter: &LoadedAdapter| {
            let scale = match (is_wanted(adapter), self.is_named(adapter)) {
                // As after --lora-init-without-apply.
                (true, _) if adapter.scale == 0.0 => 1.0,
                (false, true) => 0.0,
                _ => adapter.scale,
            };
            AdapterScale {
                id: adapter.id,
                scale,
            }
        };
        let is_there = wanted.is_none() || loaded.iter().any(is_wanted);
        is_there.then(|| loaded.iter().map(scale_of).collect())
    }
}
