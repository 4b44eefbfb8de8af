//! OpenTelemetry spans, as a collector gets them.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{HeaderMap, Uri};
use bytes::Bytes;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use reqwest::Method;
use serde_json::{Value, json};
use tokenweir_standin::{Fault, Script};
use tokio::net::TcpListener;

use crate::client::{CHAT, asking, events};
use crate::rig::{Rig, Server, tokenweir};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CLIENT_SPAN: &str = "b7ad6b7169203331";
const SECRET: &str = "swordfish";

/// Takes OTLP over HTTP and over gRPC.
struct Collector {
    url: String,
    exports: Arc<Mutex<Vec<(HeaderMap, Bytes)>>>,
}

impl Collector {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let exports = Arc::<Mutex<Vec<_>>>::default();
        let kept = exports.clone();
        let take = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let message = match uri.path() {
                "/v1/traces" => body,
                "/opentelemetry.proto.collector.trace.v1.TraceService/Export" => body.slice(5..),
                other => panic!("no route {other}"),
            };
            kept.lock().unwrap().push((headers, message));
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(take)).into_future());
        Self { url, exports }
    }

    async fn server(&self, rig: &Rig, variables: &[(&str, &str)]) -> Server {
        let mut command = tokenweir();
        command
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", &self.url)
            .env("NO_PROXY", "127.0.0.1");
        command.envs(variables.iter().copied());
        rig.another_server(command, None).await
    }

    /// Stops the server, and gives all its spans with the name of their service.
    async fn spans_of(&self, mut server: Server) -> Vec<(Value, Span)> {
        server.signal("TERM").await;
        assert!(server.exit_status().await.success());
        let mut spans = Vec::new();
        for (_, message) in &*self.exports.lock().unwrap() {
            assert!(!String::from_utf8_lossy(message).contains(SECRET));
            for batch in ExportTraceServiceRequest::decode(&**message)
                .unwrap()
                .resource_spans
            {
                let service =
                    attributes(&batch.resource.unwrap().attributes)["service.name"].clone();
                let each = batch.scope_spans.into_iter().flat_map(|scope| scope.spans);
                spans.extend(each.map(|span| (service.clone(), span)));
            }
        }
        spans
    }
}

fn attributes(pairs: &[KeyValue]) -> Value {
    fn plain(value: &AnyValue) -> Value {
        match value.value.as_ref().unwrap() {
            any_value::Value::StringValue(text) => json!(text),
            any_value::Value::BoolValue(flag) => json!(flag),
            any_value::Value::IntValue(number) => json!(number),
            any_value::Value::DoubleValue(number) => json!(number),
            any_value::Value::ArrayValue(array) => array.values.iter().map(plain).collect(),
            other => panic!("{other:?}"),
        }
    }
    let pairs = pairs.iter();
    pairs
        .map(|pair| (pair.key.clone(), plain(pair.value.as_ref().unwrap())))
        .collect()
}

fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

async fn ask(server: &Server, sampled: &str) -> reqwest::Response {
    let more = json!({"stream": true, "temperature": 0.7, "max_tokens": 50, "stream_options": {"include_usage": true}});
    let request = server
        .request(Method::POST, CHAT)
        .json(&asking(CHAT, SECRET, more));
    let traced = request.header("traceparent", format!("00-{TRACE}-{CLIENT_SPAN}-{sampled}"));
    traced.header("tracestate", "a=b").send().await.unwrap()
}

#[tokio::test]
async fn an_answer_lies_between_the_clients_span_and_the_engines() {
    let rig = Rig::start(&[]).await;
    rig.say(SECRET);
    for protocol in ["http/protobuf", "grpc"] {
        let collector = Collector::start().await;
        let variables = [
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
            ("OTEL_EXPORTER_OTLP_HEADERS", "x-team=a%20b"),
        ];
        let server = collector.server(&rig, &variables).await;
        let chunks = events(ask(&server, "01").await).await;
        let usage = &chunks[chunks.len() - 2]["usage"];
        let spans = collector.spans_of(server).await;
        let [(service, answer), (_, request)] = &spans[..] else {
            panic!("{protocol}: {spans:?}");
        };
        assert_eq!(service, "tokenweir");
        assert_eq!(collector.exports.lock().unwrap()[0].0["x-team"], "a b");
        assert_eq!(request.name, "POST /v1/chat/completions");
        assert_eq!(
            attributes(&request.attributes)["http.response.status_code"],
            200
        );
        assert_eq!(
            [hex(&request.trace_id), hex(&request.parent_span_id)],
            [TRACE, CLIENT_SPAN]
        );
        assert_eq!(answer.parent_span_id, request.span_id);
        assert!(answer.end_time_unix_nano <= request.end_time_unix_nano);
        let at_engine = rig.last_exchange().headers;
        assert_eq!(
            at_engine["traceparent"],
            format!("00-{TRACE}-{}-01", hex(&answer.span_id))
        );
        assert_eq!(at_engine["tracestate"], "a=b");

        let model = chunks[0]["model"].as_str().unwrap();
        assert_eq!(answer.name, format!("chat {model}"));
        let told = attributes(&answer.attributes);
        let expected = json!({
            "gen_ai.operation.name": "chat", "gen_ai.request.model": model, "gen_ai.request.max_tokens": 50,
            "gen_ai.request.temperature": 0.7, "gen_ai.response.finish_reasons": ["stop"],
            "gen_ai.usage.input_tokens": usage["prompt_tokens"], "gen_ai.usage.output_tokens": usage["completion_tokens"],
            "tokenweir.workers": [rig.engine.address()], "error.type": null,
        });
        for (name, value) in expected.as_object().unwrap() {
            assert_eq!(told[name], *value, "{name}");
        }
    }
}

#[tokio::test]
async fn a_failure_is_told_by_its_kind_and_not_its_words() {
    let (rig, collector) = (Rig::start(&[]).await, Collector::start().await);
    let server = collector
        .server(&rig, &[("OTEL_SERVICE_NAME", "gateway")])
        .await;
    for after in [0, 1] {
        rig.play(
            Script::new(rig.model.turn("Hello world")).failing(after, Fault::Error(500, SECRET)),
        );
        assert!(
            ask(&server, "01")
                .await
                .text()
                .await
                .unwrap()
                .contains(SECRET)
        );
    }
    let spans = collector.spans_of(server).await;
    assert!(spans.iter().all(|(service, _)| service == "gateway"));
    let errors = spans
        .iter()
        .map(|(_, span)| attributes(&span.attributes)["error.type"].clone());
    assert_eq!(
        Value::from_iter(errors),
        json!(["Engine", "502", "Engine", null])
    );
}

#[tokio::test]
async fn nothing_is_exported_when_spans_are_off_or_not_sampled() {
    let rig = Rig::start(&[]).await;
    for (variable, sampled) in [
        (("OTEL_SDK_DISABLED", "TRUE"), "01"),
        (("OTEL_TRACES_EXPORTER", "none"), "01"),
        (("OTEL_TRACES_SAMPLER", "always_off"), "01"),
        (("OTEL_TRACES_EXPORTER", "otlp"), "00"),
    ] {
        let collector = Collector::start().await;
        let server = collector.server(&rig, &[variable]).await;
        events(ask(&server, sampled).await).await;
        assert_eq!(collector.spans_of(server).await, [], "{variable:?}");
        assert!(
            rig.last_exchange().headers["traceparent"]
                .to_str()
                .unwrap()
                .contains(TRACE)
        );
    }
}
