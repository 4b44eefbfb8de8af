//! What a server prints once it is ready.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};

use serde_json::json;
use tokenweir_model::PromptError;

use crate::server::{ServedModel, Server};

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
    let served = loaded.next().expect("a server starts with a model");
    let is_base_model = served.model().is_base_model();
    let (route, request) = if is_base_model {
        let request = json!({"model": served.name(), "prompt": "Once upon a time"});
        ("completions", request)
    } else {
        let messages = json!([{"role": "user", "content": "Hello!"}]);
        (
            "chat/completions",
            json!({"model": served.name(), "messages": messages}),
        )
    };
    let mut out = io::stdout().lock();
    for served in [served].into_iter().chain(loaded) {
        writeln!(out, "Serving {} at http://{address}", served.name())?;
        describe(server, served, &mut out)?;
    }
    writeln!(out, "  page:    http://{local}/")?;
    writeln!(out, "Try it:")?;
    writeln!(
        out,
        "  curl http://{local}/v1/{route} -H 'Content-Type: application/json'{key} \\"
    )?;
    writeln!(
        out,
        "    -d '{}'",
        request.to_string().replace('\'', r"'\''")
    )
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
