//! Where spans go, by OpenTelemetry's standard variables.

use std::env;
use std::future::ready;

use opentelemetry_otlp::tonic_types::transport::ClientTlsConfig;
use opentelemetry_otlp::{ExporterBuildError, SpanExporter, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{self, SdkTracerProvider, SpanData};
use tokio::runtime::Handle;

/// `None` unless the variables ask for spans. As the standard has it, a wrong setting does not stop the program.
pub(super) fn provider() -> Option<SdkTracerProvider> {
    let is_disabled = variable("OTEL_SDK_DISABLED").is_some_and(|value| value == "true");
    let is_asked_for = match variable("OTEL_TRACES_EXPORTER") {
        Some(exporters) => exporters.split(',').any(|name| name.trim() == "otlp"),
        None => exporter_setting("ENDPOINT").is_some(),
    };
    if is_disabled || !is_asked_for {
        return None;
    }
    let exporter = exporter().inspect_err(|error| tracing::error!(%error, "no spans are exported"));
    let exporter = OnRuntime {
        exporter: exporter.ok()?,
        runtime: Handle::current(),
    };
    let builder = SdkTracerProvider::builder().with_resource(resource());
    Some(builder.with_batch_exporter(exporter).build())
}

fn variable(name: &str) -> Option<String> {
    let value = env::var(name).ok().filter(|value| !value.is_empty());
    value.map(|value| value.to_lowercase())
}

fn exporter_setting(name: &str) -> Option<String> {
    let for_traces = variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"));
    for_traces.or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn exporter() -> Result<SpanExporter, ExporterBuildError> {
    let is_grpc = exporter_setting("PROTOCOL").is_some_and(|protocol| protocol == "grpc");
    let has_tls = exporter_setting("ENDPOINT").is_some_and(|url| url.starts_with("https:"));
    if is_grpc && has_tls {
        // By itself, this client would trust no certificate.
        let tls = ClientTlsConfig::new().with_native_roots();
        SpanExporter::builder()
            .with_tonic()
            .with_tls_config(tls)
            .build()
    } else {
        SpanExporter::builder().build()
    }
}

fn resource() -> Resource {
    let from_variables = Resource::builder().build();
    let name = from_variables.get(&"service.name".into());
    if name.is_some_and(|name| !name.as_str().starts_with("unknown_service")) {
        return from_variables;
    }
    Resource::builder().with_service_name("tokenweir").build()
}

/// Batches are exported on a thread of the library's own, but the clients need the runtime's sockets and timers.
#[derive(Debug)]
struct OnRuntime {
    exporter: SpanExporter,
    runtime: Handle,
}

impl trace::SpanExporter for OnRuntime {
    fn export(&self, batch: Vec<SpanData>) -> impl Future<Output = OTelSdkResult> + Send {
        ready(self.runtime.block_on(self.exporter.export(batch)))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
