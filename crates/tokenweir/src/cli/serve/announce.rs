//! What a server prints once it is ready.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};

use serde_json::{Value, json};
use tokenweir_engine::PoolingTask;
use tokenweir_model::PromptError;

use crate::server::{ListedModel, ServedModel, Server};

pub(super) fn announce(server: &Server, address: SocketAddr) -> io::Result<()> {
    let local = if address.ip().is_unspecified() {
        (Ipv4Addr::LOCALHOST, address.port()).into()
    } else {
        address
    };
    let key = if server.asks_for_key() {
        r#" -H "Authorization: Bearer $API_KEY""#
    } else {
        ""
    };
    let models = server.catalog().models();
    let mut loaded = models.iter().flat_map(|(_, model)| model);
    let scheme = server.scheme();
    let mut out = io::stdout().lock();
    // The one that has loaded may have lost its name to one that has not.
    let Some(served) = loaded.next() else {
        return writeln!(out, "Serving no model yet at {scheme}://{address}");
    };
    let (route, request) = example(served);
    for served in [served].into_iter().chain(loaded) {
        writeln!(out, "Serving {} at {scheme}://{address}", served.name())?;
        match served {
            ListedModel::Generating(model) if model.adapter().is_some() => {
                writeln!(out, "  adapter: on the workers above")?
            }
            ListedModel::Generating(model) => describe(server, model, &mut out)?,
            ListedModel::Pooling(_) => writeln!(out, "  engine:  {}", served.backend())?,
        }
    }
    writeln!(out, "  page:    {scheme}://{local}/")?;
    writeln!(out, "Try it:")?;
    writeln!(
        out,
        "  curl {scheme}://{local}/v1/{route} -H 'Content-Type: application/json'{key} \\"
    )?;
    writeln!(
        out,
        "    -d '{}'",
        request.to_string().replace('\'', r"'\''")
    )
}

/// A route that the model serves, and a request for it.
fn example(served: &ListedModel) -> (&'static str, Value) {
    let name = served.name();
    match served {
        ListedModel::Generating(model) if model.model().is_base_model() => (
            "completions",
            json!({"model": name, "prompt": "Once upon a time"}),
        ),
        ListedModel::Generating(_) => {
            let messages = json!([{"role": "user", "content": "Hello!"}]);
            (
                "chat/completions",
                json!({"model": name, "messages": messages}),
            )
        }
        ListedModel::Pooling(model) if model.task == PoolingTask::Embed => {
            ("embeddings", json!({"model": name, "input": "Hello!"}))
        }
        ListedModel::Pooling(_) => (
            "rerank",
            json!({"model": name, "query": "A pet", "documents": ["A car", "A cat"]}),
        ),
    }
}

fn describe(server: &Server, served: &ServedModel, out: &mut impl Write) -> io::Result<()> {
    let detection = served.model().detection();
    writeln!(
        out,
        "  format:  {} ({})",
        detection.format().name(),
        detection.reason()
    )?;
    if served.model().is_base_model() {
        writeln!(out, "  chat:    refused, since {}", PromptError::NoTemplate)?;
    } else if let Some(problem) = detection.tools_problem() {
        writeln!(out, "  tools:   refused, since {problem}")?;
    }
    if served.model().images_problem().is_none() {
        match server.images_problem(served) {
            Some(problem) => writeln!(out, "  images:  become notes: {problem}")?,
            None => writeln!(out, "  images:  yes")?,
        }
    }
    writeln!(out, "  engine:  {}", served.backend())?;
    let proviso = if served.engine().is_ready() {
        ""
    } else {
        ", until a worker is up to tell its own"
    };
    writeln!(
        out,
        "  context: {} tokens{proviso}",
        served.context_length()
    )
}
