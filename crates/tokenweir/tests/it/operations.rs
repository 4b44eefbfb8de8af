//! Metrics, logs and shutdown.

use reqwest::Method;
use serde_json::{Value, json};
use tokenweir_standin::{Fault, Script};

use crate::client::*;
use crate::rig::{Rig, eventually, tokenweir, tokenweir_after};

#[tokio::test]
async fn metrics_count_requests_tokens_workers_and_what_the_decoder_did() {
    let rig = Rig::start(&[]).await;
    let output = "<|pad|><tool_call>\n{\"name\": \"weather\", \"arguments\": {\"a\": 1,}}\n</tool_call>\n\
                  <tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"Os";
    rig.say(output);
    rig.chat(&request(CHAT, json!({}))).await;
    rig.get("/some/path").await;
    let worker = format!("worker=\"{}\"", rig.engine.address());
    for (name, expected) in [
        (
            r#"requests_total{route="/v1/chat/completions",status="200"}"#,
            2,
        ),
        (r#"requests_total{route="unknown",status="404"}"#, 1),
        (r#"answers_total{outcome="completed"}"#, 2),
        (
            r#"tokens_total{kind="prompt"}"#,
            2 * rig.last_exchange().asked.prompt.len(),
        ),
        (
            r#"tokens_total{kind="output"}"#,
            2 * rig.model.turn(output).len(),
        ),
        (r#"tool_calls_total{status="complete"}"#, 2),
        (r#"tool_calls_total{status="truncated"}"#, 2),
        (r#"mends_total{kind="trailing_comma"}"#, 2),
        ("time_to_first_token_seconds_count", 2),
        ("open_requests", 0),
        (&format!("worker_state{{{worker},state=\"up\"}}"), 1),
        (&format!("worker_generations_total{{{worker}}}"), 2),
    ] {
        assert_eq!(rig.metric(name).await, Some(expected as f64), "{name}");
    }
    let dropped = rig
        .metric(r#"dropped_bytes_total{reason="control_token"}"#)
        .await
        .unwrap();
    assert!(dropped >= (2 * "<|pad|>".len()) as f64);
}

#[tokio::test]
async fn the_log_has_request_ids_and_has_content_only_if_asked() {
    for logs_content in [false, true] {
        let flags = [
            "--log-format",
            "json",
            "--log",
            "trace",
            "--api-key",
            "the-key",
            "--log-content",
        ];
        let rig = Rig::start(&flags[..flags.len() - usize::from(!logs_content)]).await;
        let send = async |id, request: Value| {
            let request = rig
                .request(Method::POST, CHAT)
                .bearer_auth("the-key")
                .json(&request);
            request.header("x-request-id", id).send().await.unwrap()
        };
        rig.say("the-output");
        assert_eq!(
            send("id-1", asking(CHAT, "the-prompt", json!({})))
                .await
                .headers()["x-request-id"],
            "id-1"
        );
        rig.play(Script::new([]).failing(0, Fault::Error(400, "the-quote")));
        let refused = send("not \"plain\"", request(CHAT, json!({}))).await;
        let new_id = refused.headers()["x-request-id"].to_str().unwrap();
        assert!(new_id.starts_with("req_"));

        let log = rig.log_with(r#""message":"refused""#).await;
        let lines = Vec::<Value>::from_iter(
            log.lines()
                .filter_map(|line| serde_json::from_str(line).ok()),
        );
        let line = |message, id| {
            lines
                .iter()
                .find(|line| line["message"] == message && line["span"]["request_id"] == id)
        };
        assert_eq!(line("answered", "id-1").unwrap()["output_tokens"], 11);
        assert_eq!(line("refused", new_id).unwrap()["status"], 400);
        assert_eq!(
            ["the-prompt", "the-output", "the-quote"].map(|text| log.contains(text)),
            [logs_content; 3]
        );
        assert!(!log.contains("the-key"));
    }
}

#[tokio::test]
async fn a_log_line_tells_how_a_turn_ended_and_where_and_which_field_was_refused() {
    let rig = Rig::start(&["--log-format", "json"]).await;
    rig.say(&format!(
        "{CALL}\n<tool_call>\n{{\"name\": \"weather\", \"arguments\": {{\"a\": 1,}}}}\n</tool_call>\n\
         <tool_call>\n{{\"name\": \"weather\", \"arguments\": {{\"city\": \"Os"
    ));
    body(rig.post(CHAT, &request(CHAT, json!({}))).await, 200).await;
    let wrong = json!({"messages": [{"role": "the-secret", "content": "Hi"}]});
    refusal(rig.post(CHAT, &wrong).await, 400).await;

    let log = rig.log_with(r#""status":400"#).await;
    let last_with = |text| -> Value {
        serde_json::from_str(log.lines().rfind(|line| line.contains(text)).unwrap()).unwrap()
    };
    let answered = last_with("answered");
    assert_eq!(answered["finish"], "length");
    assert_eq!(
        answered["calls"],
        "complete,complete+trailing_comma,truncated"
    );
    assert_eq!(answered["worker"], rig.engine.address());
    assert_eq!(last_with("refused")["field"], "messages[0].role");
    assert!(!log.contains("the-secret") && !log.contains("weather"));
}

#[cfg(unix)]
#[tokio::test]
async fn a_log_that_nobody_reads_loses_lines_and_stops_nothing() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    const REQUESTS: usize = 12_000;
    let rig = Rig::start(&[]).await;
    let (_unread, log) = std::io::pipe().unwrap();
    let mut server = rig.another_server(tokenweir(), Some(log.into())).await;
    let refused = "GET /none HTTP/1.1\r\nHost: localhost\r\n\r\n".repeat(REQUESTS);
    let last = "GET /health/live HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";
    let (mut from, mut to) = server.connect("").await.into_split();
    let (requests, mut said) = (refused + last, String::new());
    let exchange = async {
        tokio::try_join!(
            to.write_all(requests.as_bytes()),
            from.read_to_string(&mut said)
        )
    };
    let exchange = tokio::time::timeout(crate::rig::PATIENCE, exchange);
    exchange.await.unwrap().unwrap();
    assert!(said.contains("HTTP/1.1 200"));
    assert!(server.metric("dropped_log_lines_total").await.unwrap() > 0.0);
    server.signal("TERM").await;
    assert!(server.exit_status().await.success());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn sighup_drains_unless_it_is_ignored() {
    let rig = Rig::start(&[]).await;
    let under_nohup = rig
        .another_server(tokenweir_after("trap '' HUP"), None)
        .await;
    // The tests themselves may be under `nohup`, which a shell cannot undo.
    let by_default = tokenweir_after(r#"exec env --default-signal=HUP "$0" "$@""#);
    let mut server = rig.another_server(by_default, None).await;
    rig.say_and_hang("Hello");
    let stream = server.post(CHAT, &streamed(CHAT)).await;
    under_nohup.signal("HUP").await;
    server.signal("HUP").await;
    eventually(async || server.get("/health").await.status() == 503).await;
    server.signal("HUP").await;
    assert_eq!(server.metric("open_requests").await, Some(1.0));
    drop(stream);
    assert!(server.exit_status().await.success());
    assert!(!server.log().contains("cutting off"));
    assert_eq!(under_nohup.get("/health").await.status(), 200);
}

#[cfg(unix)]
#[tokio::test]
async fn during_the_shutdown_delay_readiness_fails_and_requests_are_answered() {
    let mut rig = Rig::start(&["--shutdown-delay", "600"]).await;
    rig.signal("TERM").await;
    eventually(async || rig.get("/health").await.status() == 503).await;
    let answer = rig.post(CHAT, &request(CHAT, json!({}))).await;
    assert_eq!(answer.headers()["connection"], "close");
    body(answer, 200).await;
    rig.signal("TERM").await;
    assert!(rig.server.exit_status().await.success());
}

#[cfg(unix)]
#[tokio::test]
async fn sigterm_fails_readiness_and_lets_open_requests_finish() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let mut rig = Rig::start(&["--shutdown-timeout", "600"]).await;
    // The request stays open for as long as the test withholds its body.
    let body = streamed(CHAT).to_string();
    let head = format!(
        "POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    let (mut open, _idle) = (rig.connect(&head).await, rig.connect("").await);
    eventually(async || rig.metric("open_requests").await == Some(1.0)).await;

    rig.signal("TERM").await;
    eventually(async || rig.get("/health").await.status() == 503).await;
    assert_eq!(rig.get("/health/live").await.status(), 200);
    assert_eq!(rig.metric("open_requests").await, Some(1.0));
    assert!(
        refusal(rig.post(CHAT, &streamed(CHAT)).await, 503)
            .await
            .contains("shutting down")
    );

    let mut said = String::new();
    open.write_all(body.as_bytes()).await.unwrap();
    open.read_to_string(&mut said).await.unwrap();
    assert!(said.contains("world") && said.contains("[DONE]"), "{said}");
    assert!(rig.server.exit_status().await.success());
}

#[cfg(unix)]
#[tokio::test]
async fn the_deadline_or_a_second_signal_ends_streams_with_their_apis_error() {
    for (deadline, signals) in [("0.05", &["TERM"][..]), ("600", &["TERM", "INT"])] {
        let mut rig = Rig::start(&["--shutdown-timeout", deadline]).await;
        rig.say_and_hang("Hello");
        let mut streams = Vec::new();
        for api in APIS {
            streams.push((api, rig.post(api, &streamed(api)).await));
        }
        for signal in signals {
            rig.signal(signal).await;
        }
        for (api, stream) in streams {
            assert_eq!(failure(api, stream).await, "the server is shutting down");
        }
        assert!(rig.server.exit_status().await.success());
    }
}
