//! Clients that send too much, too slowly or too often, or that stop reading.

use std::io::Write;
use std::thread::available_parallelism;

use flate2::write::GzEncoder;
use futures_util::future::join_all;
use reqwest::Method;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::json;
use tokenweir_standin::Script;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::client::*;
use crate::rig::{PATIENCE, Rig, eventually, tokenweir_after};

const HEAD: &str = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n";

/// All that the server says before it closes a connection.
async fn last_words(mut stream: TcpStream) -> String {
    let mut said = String::new();
    timeout(PATIENCE, stream.read_to_string(&mut said))
        .await
        .unwrap()
        .unwrap();
    said
}

#[tokio::test]
async fn a_body_over_the_limit_is_refused_before_it_has_all_come() {
    let rig = Rig::start(&["--max-body-bytes", "1000"]).await;
    let announced = format!("{HEAD}Connection: close\r\nContent-Length: 99999999999\r\n\r\n");
    let chunked = format!(
        "{HEAD}Connection: close\r\nTransfer-Encoding: chunked\r\n\r\n3e9\r\n{:1001}\r\n",
        ""
    );
    for request in [announced, chunked] {
        let said = last_words(rig.connect(&request).await).await;
        assert!(
            said.starts_with("HTTP/1.1 413") && said.contains("limit of 1000 bytes"),
            "{said}"
        );
    }
    let full = format!("{:1000}", request(CHAT, json!({})).to_string());
    body(
        rig.request(Method::POST, CHAT)
            .body(full)
            .send()
            .await
            .unwrap(),
        200,
    )
    .await;
}

#[tokio::test]
async fn a_client_that_reads_only_after_sending_a_large_body_gets_its_refusal() {
    let rig = Rig::start(&["--max-body-bytes", "1000"]).await;
    let request = format!(
        "{HEAD}Connection: close\r\nContent-Length: 20000000\r\n\r\n{}",
        " ".repeat(20_000_000)
    );
    assert!(
        last_words(rig.connect(&request).await)
            .await
            .starts_with("HTTP/1.1 413")
    );
}

#[tokio::test]
async fn requests_beyond_those_open_get_a_429_until_one_ends() {
    let rig = Rig::start(&["--max-open-requests", "2"]).await;
    rig.say_and_hang("Hello");
    let mut open = vec![
        rig.post(CHAT, &streamed(CHAT)).await,
        rig.post(MESSAGES, &streamed(MESSAGES)).await,
    ];
    let refused = rig.post(CHAT, &streamed(CHAT)).await;
    assert_eq!(refused.headers()["retry-after"], "1");
    assert!(refusal(refused, 429).await.contains("2 open requests"));
    assert_eq!(rig.get("/health").await.status(), 200);
    assert_eq!(rig.metric("open_requests").await, Some(2.0));

    open.pop();
    eventually(async || rig.post(CHAT, &streamed(CHAT)).await.status() == 200).await;
}

#[cfg(unix)]
#[tokio::test]
async fn a_low_limit_on_open_files_gives_429s_and_fails_no_worker() {
    let rig = Rig::start(&[]).await;
    let server = rig
        .another_server(tokenweir_after("ulimit -n 200"), None)
        .await;
    server.log_with("lowers --max-open-requests to 44").await;
    rig.say_and_hang("Hello");
    let (mut open, stream) = (Vec::new(), streamed(CHAT));
    for _ in 0..44 {
        open.push(server.post(CHAT, &stream).await.error_for_status().unwrap());
    }
    let crowd =
        join_all((0..200).map(async |_| refusal(server.post(CHAT, &stream).await, 429).await));
    timeout(PATIENCE, crowd).await.unwrap();
    assert_eq!(server.get("/health").await.status(), 200);
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    compress_to_vec(bytes, CompressionLevel::Fastest)
}

async fn post_encoded(rig: &Rig, api: &str, encoding: &str, body: Vec<u8>) -> reqwest::Response {
    let request = rig.request(Method::POST, api).body(body);
    request
        .header("content-encoding", encoding)
        .send()
        .await
        .unwrap()
}

#[tokio::test]
async fn a_compressed_body_is_read_as_the_plain_one_within_the_same_limit() {
    let rig = Rig::start(&["--max-body-bytes", "30000"]).await;
    for (encoding, compress) in [("GZIP", gzip as fn(&[u8]) -> Vec<u8>), ("zstd", zstd)] {
        for api in APIS {
            let full = format!("{:30000}", asking(api, encoding, json!({})).to_string());
            let (start, rest) = full.as_bytes().split_at(20);
            let two_frames = [compress(start), compress(rest)].concat();
            body(post_encoded(&rig, api, encoding, two_frames).await, 200).await;
            assert!(rig.last_prompt().contains(encoding));
        }
        let whole = compress(request(CHAT, json!({})).to_string().as_bytes());
        let mut wrong_checksum = whole.clone();
        *wrong_checksum.last_mut().unwrap() ^= 1;
        for (sent, status, words) in [
            (compress(&[b' '; 30_001]), 413, "limit of 30000 bytes"),
            (compress(b" ").repeat(1025), 400, "1024 compressed frames"),
            (whole[..whole.len() / 2].to_vec(), 400, "not valid"),
            (wrong_checksum, 400, "not valid"),
            (b"{\"messages\": []}".to_vec(), 400, "not valid"),
        ] {
            let message = refusal(post_encoded(&rig, CHAT, encoding, sent).await, status).await;
            assert!(message.contains(words), "{encoding}: {message}");
        }
    }
    let plain = request(CHAT, json!({})).to_string().into_bytes();
    body(post_encoded(&rig, CHAT, "UTF-8", plain).await, 200).await;
    for encoding in ["br", "gzip, gzip"] {
        let refused = post_encoded(&rig, CHAT, encoding, gzip(b"{}")).await;
        assert_eq!(refused.headers()["accept-encoding"], "gzip, zstd");
        assert!(refusal(refused, 415).await.contains(encoding));
    }
}

#[tokio::test]
async fn long_requests_wait_for_each_others_prompts_but_not_for_their_answers() {
    let rig = Rig::start(&[]).await;
    rig.say_and_hang("Hello");
    let mut open = Vec::new();
    for api in APIS
        .into_iter()
        .cycle()
        .take(8 * available_parallelism().unwrap().get())
    {
        let long = asking(api, &"word ".repeat(1000), json!({"stream": true}));
        open.push(timeout(PATIENCE, rig.post(api, &long)).await.unwrap());
    }
    rig.until_running(open.len()).await;
}

#[tokio::test]
async fn a_prompt_that_is_surely_too_long_is_refused_untokenized_but_can_be_counted() {
    let rig = Rig::start(&["--context-length", "1000"]).await;
    let text = "word ".repeat(220_000);
    let plain = json!({"prompt": text});
    for (api, request) in [
        (MESSAGES, &asking(MESSAGES, &text, json!({}))),
        ("/v1/completions", &plain),
    ] {
        let message = refusal(rig.post(api, request).await, 400).await;
        assert!(message.starts_with("prompt is too long: "), "{message}");
        assert!(message.ends_with(" tokens > 1000 maximum, not all counted"));
    }
    let stream = asking(RESPONSES, &text, json!({"stream": true}));
    let stream = rig.post(RESPONSES, &stream);
    assert!(
        failure(RESPONSES, stream.await)
            .await
            .ends_with("not all counted")
    );
    let input = json!({"input": text});
    let counted = rig.post("/v1/responses/input_tokens", &input);
    assert!(body(counted.await, 200).await["input_tokens"].as_u64() > Some(1_100_000));
}

#[tokio::test]
async fn ids_are_not_turned_into_more_text_than_a_limit() {
    let rig = Rig::start(&[]).await;
    let longest = rig.model.ids(r#"er", "arguments": {"ci"#)[0];
    for (id, count, limit) in [
        (0, 2_000_001, "2000000 tokens"),
        (longest, 1_600_000, "33554432 bytes"),
    ] {
        let body = format!(r#"{{"tokens": [{}0]}}"#, format!("{id},").repeat(count - 1));
        let refused = rig
            .request(Method::POST, "/detokenize")
            .body(body)
            .send()
            .await
            .unwrap();
        assert!(refusal(refused, 400).await.contains(limit));
    }
}

#[tokio::test]
async fn a_connection_serves_one_request_after_another() {
    let rig = Rig::start(&[]).await;
    let body = streamed(CHAT).to_string();
    let asking = |connection| {
        format!(
            "{HEAD}Connection: {connection}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
    };
    let said = last_words(
        rig.connect(&(asking("keep-alive") + &asking("close")))
            .await,
    )
    .await;
    assert_eq!(said.matches("data: [DONE]").count(), 2, "{said}");
}

#[tokio::test]
async fn silent_and_slow_clients_are_let_go() {
    let rig = Rig::start(&["--client-timeout", "1"]).await;
    let (silent, half_a_head) = (rig.connect("").await, rig.connect(HEAD).await);
    let half_a_body = rig
        .connect(&format!("{HEAD}Content-Length: 100\r\n\r\n{{"))
        .await;
    assert_eq!(
        [last_words(silent).await, last_words(half_a_head).await],
        ["", ""]
    );
    assert!(last_words(half_a_body).await.starts_with("HTTP/1.1 408"));
}

const FLOOD_TOKENS: usize = 1_000_000;

/// Asks for far more than a socket holds, and reads none of it.
async fn stall(rig: &Rig) -> TcpStream {
    rig.play(Script::new(vec![u32::from(b'a'); FLOOD_TOKENS]));
    let verbose = request(
        CHAT,
        json!({"stream": true, "logprobs": true, "top_logprobs": 20}),
    );
    let stalled = rig.connect_and_post(CHAT, &verbose).await;
    eventually(async || !rig.engine.exchanges().is_empty()).await;
    stalled
}

#[tokio::test]
async fn a_client_that_stops_reading_holds_up_no_other() {
    let rig = Rig::start(&["--client-timeout", "600"]).await;
    let _stalled = stall(&rig).await;
    rig.say("Hello");
    assert_eq!(
        rig.chat(&request(CHAT, json!({}))).await.choices[0].content,
        "Hello"
    );
    rig.until_running(1).await;
}

#[tokio::test]
async fn a_client_that_stops_reading_holds_its_generation_back_and_is_let_go() {
    let rig = Rig::start(&["--client-timeout", "1"]).await;
    let _stalled = stall(&rig).await;
    // The flood keeps the test's thread busy, so a request during it could itself be too slow.
    rig.until_running(0).await;
    eventually(async || rig.metric(r#"answers_total{outcome="disconnected"}"#).await == Some(1.0))
        .await;
    let taken = rig.metric(r#"tokens_total{kind="output"}"#).await.unwrap();
    assert!(
        taken < FLOOD_TOKENS as f64 / 10.0,
        "{taken} tokens were taken for a client that read none"
    );
}
