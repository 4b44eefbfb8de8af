//! OpenTelemetry spans: one for an HTTP request, and in it one for the model's work, by the GenAI conventions.
//!
//! They hold names and numbers, and never a prompt, an output or an error's message.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, Method, StatusCode};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span as _, SpanKind, Status, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Array, Context, KeyValue, StringValue, Value};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, Span};
use tokenweir_api::{ApiError, Request, Usage};
use tokenweir_engine::{EngineAddress, TraceContext};
use tokenweir_model::Sampling;
use tokio::task::spawn_blocking;

use super::otlp;

const TRACE_HEADERS: [&str; 2] = ["traceparent", "tracestate"];

/// How long the last spans may hold up the exit.
const LAST_EXPORT_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Spans {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

/// It ends when it is dropped.
pub(crate) struct RequestSpan(Span);

/// It ends when it is dropped.
pub(crate) struct ModelSpan(Span);

impl Spans {
    pub(super) fn from_environment() -> Option<Arc<Self>> {
        let provider = otlp::provider()?;
        let tracer = provider.tracer("tokenweir");
        Some(Arc::new(Self { provider, tracer }))
    }

    /// Exports the spans that are left.
    pub(super) async fn close(&self) {
        let provider = self.provider.clone();
        let closing = spawn_blocking(move || provider.shutdown_with_timeout(LAST_EXPORT_TIMEOUT));
        if let Ok(Err(error)) = closing.await {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }

    /// Starts a span under the one that the headers name, and has them name the new one.
    pub(crate) fn start_request(
        &self,
        method: &Method,
        route: &str,
        headers: &mut HeaderMap,
    ) -> RequestSpan {
        // Any other is the client's own text.
        let is_known = [
            Method::GET,
            Method::POST,
            Method::DELETE,
            Method::OPTIONS,
            Method::HEAD,
        ]
        .contains(method);
        let (in_name, method) = match is_known {
            true => (method.as_str(), method.as_str()),
            false => ("HTTP", "_OTHER"),
        };
        let mut span = self.start(format!("{in_name} {route}"), SpanKind::Server, headers);
        span.set_attributes([
            text("http.request.method", method),
            text("http.route", route),
        ]);
        name_in(headers, &span);
        RequestSpan(span)
    }

    /// `operation` is the conventions' word, such as `chat`.
    pub(crate) fn start_model(
        &self,
        operation: &str,
        model: &str,
        parent: Option<&TraceContext>,
    ) -> ModelSpan {
        let mut headers = HeaderMap::new();
        parent.inspect(|parent| parent.add_to(&mut headers));
        let mut span = self.start(format!("{operation} {model}"), SpanKind::Client, &headers);
        span.set_attributes([
            text("gen_ai.operation.name", operation),
            text("gen_ai.provider.name", "tokenweir"),
            text("gen_ai.request.model", model),
        ]);
        ModelSpan(span)
    }

    fn start(&self, name: String, kind: SpanKind, headers: &HeaderMap) -> Span {
        let given = |name: &str| {
            Some((
                name.to_owned(),
                headers.get(name)?.to_str().ok()?.to_owned(),
            ))
        };
        let carrier: HashMap<_, _> = TRACE_HEADERS.into_iter().filter_map(given).collect();
        let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier);
        let builder = self.tracer.span_builder(name).with_kind(kind);
        builder.start_with_context(&self.tracer, &parent)
    }
}

fn name_in(headers: &mut HeaderMap, span: &Span) {
    let context = Context::new().with_remote_span_context(span.span_context().clone());
    let mut carrier = HashMap::<String, String>::new();
    TraceContextPropagator::new().inject_context(&context, &mut carrier);
    for name in TRACE_HEADERS {
        let value = carrier.remove(name).filter(|value| !value.is_empty());
        match value.and_then(|value| value.try_into().ok()) {
            Some(value) => headers.insert(name, value),
            None => headers.remove(name),
        };
    }
}

impl RequestSpan {
    pub(crate) fn note_response(&mut self, status: StatusCode, headers: &HeaderMap) {
        let span = &mut self.0;
        span.set_attribute(KeyValue::new(
            "http.response.status_code",
            i64::from(status.as_u16()),
        ));
        let id = headers.get("x-request-id").and_then(|id| id.to_str().ok());
        span.set_attributes(id.map(|id| text("tokenweir.request_id", id)));
        if status.is_server_error() {
            fail(span, status.as_str());
        }
    }
}

impl ModelSpan {
    /// What puts the engine's own spans under this one.
    pub(crate) fn context(&self) -> Option<TraceContext> {
        let mut headers = HeaderMap::new();
        name_in(&mut headers, &self.0);
        TraceContext::from_headers(&headers)
    }

    pub(crate) fn note_request(&mut self, request: &Request, sampling: &Sampling) {
        let span = &mut self.0;
        span.set_attributes([
            KeyValue::new("gen_ai.request.stream", request.stream),
            count("gen_ai.request.choice.count", request.choices),
            decimal("gen_ai.request.temperature", sampling.temperature),
            decimal("gen_ai.request.top_p", sampling.top_p),
        ]);
        let max_tokens = request.max_tokens.map(|tokens| tokens as usize);
        span.set_attributes(max_tokens.map(|tokens| count("gen_ai.request.max_tokens", tokens)));
    }

    pub(crate) fn note_input_tokens(&mut self, tokens: usize) {
        self.0
            .set_attribute(count("gen_ai.usage.input_tokens", tokens));
    }

    pub(super) fn note_answer<'a>(
        &mut self,
        outcome: &str,
        usage: Usage,
        finish_reasons: impl Iterator<Item = &'a str>,
    ) {
        self.note_input_tokens(usage.prompt_tokens);
        self.0.set_attributes([
            count("gen_ai.usage.cache_read.input_tokens", usage.cached_tokens),
            count("gen_ai.usage.output_tokens", usage.output_tokens),
            count(
                "gen_ai.usage.reasoning.output_tokens",
                usage.reasoning_tokens,
            ),
            texts("gen_ai.response.finish_reasons", finish_reasons),
            text("tokenweir.outcome", outcome),
        ]);
    }

    pub(super) fn note_first_token(&mut self, waited: Duration) {
        let name = "gen_ai.response.time_to_first_chunk";
        self.0
            .set_attribute(KeyValue::new(name, waited.as_secs_f64()));
    }

    pub(crate) fn note_workers(&mut self, workers: &[Arc<EngineAddress>]) {
        self.0
            .set_attribute(texts("tokenweir.workers", workers.iter()));
    }

    pub(crate) fn note_error(&mut self, error: &ApiError) {
        fail(&mut self.0, &format!("{:?}", error.kind()));
    }
}

fn fail(span: &mut Span, kind: &str) {
    span.set_attribute(text("error.type", kind));
    span.set_status(Status::error(""));
}

fn text(name: &'static str, value: &str) -> KeyValue {
    KeyValue::new(name, value.to_owned())
}

fn texts(name: &'static str, values: impl Iterator<Item = impl ToString>) -> KeyValue {
    let values = values.map(|value| StringValue::from(value.to_string()));
    KeyValue::new(name, Value::Array(Array::String(values.collect())))
}

fn count(name: &'static str, value: usize) -> KeyValue {
    KeyValue::new(name, value as i64)
}

/// By its digits, so that 0.7 does not become 0.699999988.
fn decimal(name: &'static str, value: f32) -> KeyValue {
    KeyValue::new(name, value.to_string().parse().unwrap_or(f64::NAN))
}
