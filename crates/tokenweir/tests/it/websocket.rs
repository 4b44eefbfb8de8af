//! Responses over a WebSocket.

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokenweir_standin::{Fault, Script};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{WebSocketStream, client_async};

use crate::client::*;
use crate::fleet::{Fleet, Speaker, key};
use crate::rig::{PATIENCE, Rig, Server, eventually};

pub(crate) struct Socket(WebSocketStream<TcpStream>);

impl Server {
    pub(crate) async fn socket(&self) -> Socket {
        self.socket_with(&[]).await.unwrap()
    }

    /// The error is the status of a refused handshake.
    async fn socket_with(&self, headers: &[(&'static str, &str)]) -> Result<Socket, u16> {
        let url = format!("ws://{}{RESPONSES}", self.address);
        let mut request = url.into_client_request().unwrap();
        for (name, value) in headers {
            request.headers_mut().insert(*name, value.parse().unwrap());
        }
        match client_async(request, self.connect("").await).await {
            Ok((stream, _)) => Ok(Socket(stream)),
            Err(Error::Http(refusal)) => Err(refusal.status().as_u16()),
            Err(error) => panic!("{error}"),
        }
    }
}

impl Socket {
    async fn send(&mut self, request: Value) {
        let defaults = json!({"type": "response.create", "store": false});
        let message = Message::text(with(&defaults, request).to_string());
        self.0.send(message).await.unwrap();
    }

    async fn next(&mut self) -> Message {
        let next = timeout(PATIENCE, self.0.next()).await;
        next.unwrap().unwrap().unwrap()
    }

    async fn event(&mut self) -> Value {
        loop {
            match self.next().await {
                Message::Text(text) => return serde_json::from_str(&text).unwrap(),
                message => assert!(message.is_ping(), "{message:?}"),
            }
        }
    }

    /// The events that are left of a turn.
    async fn events(&mut self) -> Vec<Value> {
        let mut events = Vec::new();
        loop {
            let event = self.event().await;
            let status = event["response"]["status"].as_str();
            let is_last = event["type"] == "error" || status.is_some_and(|is| is != "in_progress");
            events.push(event);
            if is_last {
                return events;
            }
        }
    }

    async fn last_event(&mut self) -> Value {
        self.events().await.pop().unwrap()
    }

    pub(crate) async fn answer(&mut self, request: Value) -> Value {
        self.send(request).await;
        let mut last = self.last_event().await;
        assert_eq!(last["type"], "response.completed", "{last}");
        last["response"].take()
    }

    /// The status, the code and the field of the error that comes next.
    async fn error(&mut self) -> Value {
        let event = self.event().await;
        json!([
            event["status"],
            event["error"]["code"],
            event["error"]["param"]
        ])
    }

    async fn close_code(&mut self) -> CloseCode {
        match self.next().await {
            Message::Close(frame) => frame.unwrap().code,
            message => panic!("{message:?}"),
        }
    }
}

fn after(response: &Value, input: Value) -> Value {
    json!({"previous_response_id": response["id"], "input": input})
}

fn not_found() -> Value {
    json!([404, "previous_response_not_found", "previous_response_id"])
}

#[tokio::test]
async fn turns_that_are_sent_together_get_the_events_of_http_one_after_another() {
    let rig = Rig::start(&[]).await;
    rig.say(&format!("<think>\nHm.\n</think>\n\nLooking.\n{CALL}"));
    let outline = |events: &[Value]| {
        let mut types = Vec::from_iter(events.iter().map(|event| event["type"].clone()));
        types.dedup();
        let deltas = events.iter().filter_map(|event| event["delta"].as_str());
        (types, String::from_iter(deltas))
    };
    let over_http = events(rig.post(RESPONSES, &streamed(RESPONSES)).await).await;
    let mut socket = rig.socket().await;
    // More than are read ahead.
    let lanes = || (0..20).map(|number| format!("lane \"{number}\""));
    for lane in lanes() {
        socket
            .send(request(RESPONSES, json!({"stream_id": lane})))
            .await;
    }
    for lane in lanes() {
        let events = socket.events().await;
        assert_eq!(outline(&events), outline(&over_http));
        for (number, event) in events.iter().enumerate() {
            assert!(event["sequence_number"] == number && event["stream_id"] == lane);
        }
    }
    let counted = r#"requests_total{route="/v1/responses",status="200"}"#;
    assert_eq!(rig.metric(counted).await, Some(21.0));
}

#[tokio::test]
async fn a_turns_first_event_has_what_http_tells_in_headers() {
    const OMITTED: &str = "x-tokenweir-omitted-media";
    let rig = Rig::start(&[]).await;
    let image = json!({"type": "input_image", "image_url": "data:image/png;base64,AAAA"});
    let showing = json!({"input": [{"role": "user", "content": [image]}]});
    let over_http = rig.post(RESPONSES, &showing).await;
    let told = over_http.headers()[OMITTED].to_str().unwrap();
    let mut socket = rig.socket().await;
    for (request, expected) in [(showing, Some(told)), (json!({"input": "Hi"}), None)] {
        socket.send(request).await;
        let events = socket.events().await;
        assert_eq!(events[0]["headers"][OMITTED].as_str(), expected);
        assert_eq!(events[1].get("headers"), None);
    }
}

#[tokio::test]
async fn each_turn_has_a_request_id_of_its_own() {
    let rig = Rig::start(&[]).await;
    let socket = rig.socket_with(&[("x-request-id", "mine")]).await;
    let mut socket = socket.unwrap();
    socket.answer(json!({"input": "Hi"})).await;
    socket.send(json!({"input": 7})).await;
    let log = rig.log_with("refused").await;
    for (id, message) in [("mine.1", "answered"), ("mine.2", "refused")] {
        let tells_of_it = |line: &str| line.contains(id) && line.contains(message);
        assert!(log.lines().any(tells_of_it), "{log}");
    }
}

#[tokio::test]
async fn a_socket_continues_its_last_response_with_no_store() {
    let rig = Rig::start(&["--store", "none"]).await;
    let mut socket = rig.socket().await;
    let warm = socket.answer(json!({"generate": false, "input": []})).await;
    assert_eq!(warm["output"], json!([]));
    assert!(rig.engine.exchanges().is_empty());
    rig.say(CALL);
    let first = request(RESPONSES, json!({"previous_response_id": warm["id"]}));
    let first = socket.answer(first).await;
    let call = &first["output"][0];
    let result =
        json!({"type": "function_call_output", "call_id": call["call_id"], "output": "Sunny."});
    socket
        .answer(request(RESPONSES, after(&first, json!([result]))))
        .await;
    let continued = rig.last_prompt();
    let whole = json!({"input": [{"role": "user", "content": "Hi"}, call, result]});
    body(rig.post(RESPONSES, &request(RESPONSES, whole)).await, 200).await;
    assert_eq!(continued, rig.last_prompt());

    socket.send(after(&first, json!("Again"))).await;
    assert_eq!(socket.error().await, not_found());
}

#[tokio::test]
async fn a_chain_may_pass_between_the_socket_and_the_store() {
    let rig = Rig::start(&[]).await;
    let mut socket = rig.socket().await;
    let mut last = Value::Null;
    let turns = [
        ("One", true),
        ("Two", false),
        ("Three", false),
        ("Four", true),
    ];
    for (text, store) in turns {
        last = socket
            .answer(with(&after(&last, json!(text)), json!({"store": store})))
            .await;
        let path = format!("{RESPONSES}/{}", last["id"].as_str().unwrap());
        assert_eq!(rig.get(&path).await.status() == 200, store);
    }
    body(rig.post(RESPONSES, &after(&last, json!("Five"))).await, 200).await;
    let prompt = rig.last_prompt();
    let places = turns.map(|(text, _)| prompt.find(&format!("user\n{text}")).unwrap());
    assert!(places.is_sorted());
    assert_eq!(prompt.matches("Hello world").count(), 4);
}

#[tokio::test]
async fn only_a_continuation_that_fails_makes_the_socket_forget() {
    let rig = Rig::start(&[]).await;
    let mut socket = rig.socket().await;
    let first = socket.answer(json!({"input": "Hi"})).await;
    let mut other = rig.socket().await;
    other.send(after(&first, json!("Hi"))).await;
    assert_eq!(other.error().await, not_found());
    for (message, field) in [
        ("not JSON", Value::Null),
        (r#"{"type": "response.steer"}"#, json!("type")),
        (r#"{"type": "response.create", "input": 7}"#, json!("input")),
        (
            r#"{"type": "response.create", "background": true}"#,
            json!("background"),
        ),
    ] {
        socket.0.send(Message::text(message)).await.unwrap();
        assert_eq!(
            socket.error().await,
            json!([400, "invalid_request_error", field])
        );
    }
    let second = socket.answer(after(&first, json!("Hi"))).await;

    let orphan = json!([{"type": "function_call_output", "call_id": "call_1", "output": "?"}]);
    socket.send(after(&second, orphan.clone())).await;
    assert_eq!(socket.error().await[2], "input");
    socket.send(after(&second, json!("Hi"))).await;
    assert_eq!(socket.error().await, not_found());

    // In a whole history, the same result is no fault.
    let third = socket.answer(json!({"input": orphan})).await;
    rig.play(Script::new(rig.model.turn("Hello")).failing(1, Fault::Error(500, "it broke")));
    socket.send(after(&third, json!("Hi"))).await;
    let failed = socket.last_event().await;
    assert_eq!(failed["type"], "response.failed");
    for forgotten in [&third, &failed["response"]] {
        socket.send(after(forgotten, json!("Hi"))).await;
        assert_eq!(socket.error().await, not_found());
    }
}

#[tokio::test]
async fn the_handshake_has_the_rules_of_http() {
    let allowing = ["--allow-origin", "https://friend.example"];
    let (locked, open) = tokio::join!(Rig::start(&["--api-key", "one,two"]), Rig::start(&allowing));
    for (rig, header, refusal) in [
        (&locked, ("accept", "*/*"), Some(401)),
        (&locked, ("authorization", "Bearer three"), Some(401)),
        (&locked, ("x-api-key", "one"), None),
        (&open, ("origin", "https://stranger.example"), Some(403)),
        (&open, ("host", "stranger.example"), Some(403)),
        (&open, ("origin", "https://friend.example"), None),
    ] {
        assert_eq!(
            rig.socket_with(&[header]).await.err(),
            refusal,
            "{header:?}"
        );
    }
    assert!(
        refusal(open.get(RESPONSES).await, 400)
            .await
            .contains("WebSocket")
    );

    let as_key = async |key| locked.socket_with(&[("x-api-key", key)]).await.unwrap();
    let stored = json!({"input": "Hi", "store": true});
    let stored = as_key("one").await.answer(stored).await;
    let mut stranger = as_key("two").await;
    stranger.send(after(&stored, json!("Hi"))).await;
    assert_eq!(stranger.error().await, not_found());
    as_key("one")
        .await
        .answer(after(&stored, json!("Hi")))
        .await;
}

#[tokio::test]
async fn a_turn_is_an_open_request_and_ends_when_its_client_leaves() {
    let rig = Rig::start(&["--max-open-requests", "1"]).await;
    let (mut busy, mut other) = (rig.socket().await, rig.socket().await);
    rig.say_and_hang("Hello");
    busy.send(json!({"input": "Hi"})).await;
    rig.until_running(1).await;
    other.send(json!({"input": "Hi"})).await;
    assert_eq!(
        other.error().await,
        json!([429, "rate_limit_exceeded", null])
    );

    busy.0.send(Message::Ping("there?".into())).await.unwrap();
    while !busy.next().await.is_pong() {}
    drop(busy);
    rig.until_running(0).await;
    eventually(async || rig.metric("open_requests").await == Some(0.0)).await;
    rig.say("Hello");
    other.answer(json!({"input": "Hi"})).await;
}

#[tokio::test]
async fn a_message_has_the_size_limit_of_a_body() {
    let rig = Rig::start(&["--max-body-bytes", "1000"]).await;
    let mut socket = rig.socket().await;
    socket.send(json!({"input": "a".repeat(8 << 20)})).await;
    assert_eq!(
        socket.error().await,
        json!([413, "request_too_large", null])
    );
    assert_eq!(socket.close_code().await, CloseCode::Size);
}

#[tokio::test]
async fn only_a_client_that_is_slow_or_gone_times_out() {
    let rig = Rig::start(&["--client-timeout", "2"]).await;
    let (mut alive, mut silent, mut slow) = tokio::join!(rig.socket(), rig.socket(), rig.socket());
    let start_of_a_frame = [0x81, 0x80 | 100, 0, 0, 0, 0, b'{'];
    slow.0.get_mut().write_all(&start_of_a_frame).await.unwrap();
    // Reading a ping answers it.
    for _ in 0..4 {
        assert!(alive.next().await.is_ping());
    }
    alive.answer(json!({"input": "Hi"})).await;
    assert_eq!(slow.error().await, json!([408, "request_timeout", null]));
    let mut unread = Vec::new();
    let to_the_end = silent.0.get_mut().read_to_end(&mut unread);
    timeout(PATIENCE, to_the_end).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_frame_that_breaks_the_protocol_gets_an_error_and_its_close_code() {
    let rig = Rig::start(&[]).await;
    let frames: [(&[u8], _); 5] = [
        // A continuation of nothing, a reserved opcode, a reserved bit, no mask, and text that is not UTF-8.
        (&[0x80, 0x80, 0, 0, 0, 0], CloseCode::Protocol),
        (&[0x83, 0x80, 0, 0, 0, 0], CloseCode::Protocol),
        (&[0xc1, 0x80, 0, 0, 0, 0], CloseCode::Protocol),
        (&[0x81, 0x02, b'{', b'}'], CloseCode::Protocol),
        (&[0x81, 0x81, 0, 0, 0, 0, 0xff], CloseCode::Invalid),
    ];
    for (frame, code) in frames {
        let mut socket = rig.socket().await;
        socket.0.get_mut().write_all(frame).await.unwrap();
        assert_eq!(socket.error().await[0], 400, "{frame:?}");
        assert_eq!(socket.close_code().await, code);
    }
}

#[tokio::test]
async fn a_socket_that_has_had_its_time_says_so_and_closes() {
    let rig = Rig::start(&["--websocket-lifetime", "0.1"]).await;
    let mut socket = rig.socket().await;
    let expired = json!([400, "websocket_connection_limit_reached", null]);
    assert_eq!(socket.error().await, expired);
    assert_eq!(socket.close_code().await, CloseCode::Normal);
}

#[tokio::test]
async fn a_shutdown_waits_for_a_turn_and_not_for_an_idle_socket() {
    let mut rig = Rig::start(&["--shutdown-timeout", "3600"]).await;
    let (mut busy, mut idle, mut late) = tokio::join!(rig.socket(), rig.socket(), rig.socket());
    rig.say_and_hang("Hello");
    busy.send(json!({"input": "Hi"})).await;
    busy.event().await;
    rig.signal("TERM").await;
    eventually(async || rig.socket_with(&[]).await.err() == Some(503)).await;
    late.send(json!({"input": "Hi"})).await;
    assert_eq!(late.error().await[0], 503);
    assert_eq!(late.close_code().await, CloseCode::Away);
    assert_eq!(rig.engine.running(), 1);

    rig.signal("TERM").await;
    assert_eq!(busy.last_event().await["type"], "response.failed");
    assert_eq!(busy.close_code().await, CloseCode::Away);
    assert_eq!(idle.close_code().await, CloseCode::Away);
    assert!(rig.server.exit_status().await.success());
}

#[tokio::test]
async fn a_socket_follows_its_key_as_that_changes_and_goes() {
    let speaker = Speaker::of("Hi").await;
    let file = |keys: &str| speaker.table(&["m"]) + &key("other", "other") + keys;
    let fleet = Fleet::start(&file(&key("team", "s")), &[]).await;
    eventually(async || fleet.get("/health").await.status() == 200).await;
    let mut socket = fleet.socket_with(&[("x-api-key", "s")]).await.unwrap();
    let request = json!({"input": "a"});
    socket.answer(request.clone()).await;

    fleet.log_with(r#"key="team"}: answered"#).await;

    let limited = key("team", "s") + "requests_per_minute = 1";
    fleet.rewrite(&file(&limited)).await;
    socket.answer(request.clone()).await;
    socket.send(request.clone()).await;
    assert_eq!(socket.error().await[0], 429);

    fleet.rewrite(&file("")).await;
    socket.send(request).await;
    assert_eq!(socket.error().await[0], 401);
    assert_eq!(socket.close_code().await, CloseCode::Policy);
}
