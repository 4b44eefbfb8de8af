//! Any frames on a WebSocket: each message gets one turn, and a frame that breaks RFC 6455 gets an error and a close.
//!
//! The whole server runs in this process, on loopback, in front of a scripted engine. An input is a JSON list of frames.
//! A frame is `[FIRST_BYTE, PAYLOAD]`, or an object, which is a text message. A string is a byte for each character.

#![no_main]

#[path = "shared/json.rs"]
mod json;
#[expect(dead_code)]
#[path = "../../crates/tokenweir/tests/it/model.rs"]
mod model;

use std::io::{ErrorKind, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::LazyLock;
use std::time::Duration;
use std::{process, thread};

use libfuzzer_sys::Corpus;
use serde_json::Value;
use tokenweir_standin::{Config, Dialect, Script, StandIn};
use tokio::runtime::Runtime;
use tungstenite::{Error, HandshakeError, Message, WebSocket};

use crate::model::TestModel;

const FINAL: u8 = 0x80;
const RESERVED: u8 = 0x70;
const CONTINUATION: u8 = 0;
const TEXT: u8 = 1;
const BINARY: u8 = 2;
const CLOSE: u8 = 8;
const PING: u8 = 9;
const PONG: u8 = 10;
const MOST_CONTROL_BYTES: usize = 125;

const ANSWER: &str =
    r#"<think>Hm.</think>Hello<tool_call>{"name": "f", "arguments": {}}</tool_call>"#;

static SERVER: LazyLock<SocketAddr> = LazyLock::new(|| {
    let any_port = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = any_port.local_addr().unwrap();
    drop(any_port);
    thread::spawn(move || serve(address.port()));
    while TcpStream::connect(address).is_err() {
        thread::sleep(Duration::from_millis(50));
    }
    address
});

fn serve(port: u16) {
    let model = TestModel::tiny();
    let script = Script::new(model.turn(ANSWER));
    let mut config = Config::new(Dialect::Vllm, model.vocabulary.clone(), model.end_id);
    config.records = false;
    let runtime = Runtime::new().unwrap();
    let engine = runtime.block_on(StandIn::start(config, move |_| script.clone()));
    // No input may make the server fetch anything.
    let flags = format!(
        "--host 127.0.0.1 --port {port} --engine {} --format qwen3 --served-model-name tiny --store none \
         --allowed-media-domains none --log off",
        engine.address()
    );
    let command = ["tokenweir", "serve", model.folder.path().to_str().unwrap()];
    let status = tokenweir::run(command.into_iter().chain(flags.split(' ')));
    process::exit(status.into());
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| -> Corpus {
    let Ok(frames) = serde_json::from_slice::<Vec<Value>>(input) else {
        return Corpus::Reject;
    };
    let (mut client, mut receiver) = (Client::connect(), Receiver::default());
    for frame in &frames {
        let (first_byte, payload) = client.send(frame);
        match receiver.receive(first_byte, &payload) {
            Due::Nothing => {}
            Due::Turn => client.read_turn(),
            Due::Pong => assert_eq!(client.read(), Message::Pong(payload.into())),
            Due::Close => {
                client.read_to_close();
                return Corpus::Keep;
            }
            Due::ErrorAndClose => {
                assert_clients_fault(&client.read_event());
                assert!(client.read().is_close());
                return Corpus::Keep;
            }
        }
    }
    // Nothing else was sent, and the socket still works.
    client.send_frame(FINAL | PING, b"end");
    assert_eq!(client.read(), Message::Pong("end".into()));
    Corpus::Keep
});

fn assert_clients_fault(event: &Value) {
    let is_4xx = matches!(event["status"].as_u64(), Some(400..500));
    assert!(event["type"] == "error" && is_4xx, "{event}");
}

/// What the server owes for a frame.
enum Due {
    Nothing,
    Turn,
    Pong,
    Close,
    ErrorAndClose,
}

/// The rules of RFC 6455 for one who receives frames.
#[derive(Default)]
struct Receiver {
    /// The opcode of the message whose fragments are arriving.
    open: Option<u8>,
    message: Vec<u8>,
}

impl Receiver {
    fn receive(&mut self, first_byte: u8, payload: &[u8]) -> Due {
        let (is_final, opcode) = (first_byte & FINAL != 0, first_byte & 0x0f);
        let may_control = is_final && payload.len() <= MOST_CONTROL_BYTES;
        match (opcode, self.open) {
            _ if first_byte & RESERVED != 0 => Due::ErrorAndClose,
            (CLOSE, _) if may_control => Due::Close,
            (PING, _) if may_control => Due::Pong,
            (PONG, _) if may_control => Due::Nothing,
            (kind @ (TEXT | BINARY), None) | (CONTINUATION, Some(kind)) => {
                self.add_fragment(kind, is_final, payload)
            }
            _ => Due::ErrorAndClose,
        }
    }

    fn add_fragment(&mut self, kind: u8, is_final: bool, payload: &[u8]) -> Due {
        self.open = (!is_final).then_some(kind);
        self.message.extend(payload);
        let fault = str::from_utf8(&self.message).err();
        let is_broken = fault.is_some_and(|fault| is_final || fault.error_len().is_some());
        if kind == TEXT && is_broken {
            Due::ErrorAndClose
        } else if is_final {
            self.message.clear();
            Due::Turn
        } else {
            Due::Nothing
        }
    }
}

struct Client {
    socket: WebSocket<TcpStream>,
    /// What `"previous_response_id": "last"` stands for.
    last_id: Value,
}

impl Client {
    fn connect() -> Self {
        let url = format!("ws://{}/v1/responses", *SERVER);
        let socket = loop {
            let stream = TcpStream::connect(*SERVER).unwrap();
            stream.set_nodelay(true).unwrap();
            match tungstenite::client(&url, stream) {
                Err(HandshakeError::Failure(error)) if is_fuzzers_timer(&error) => {}
                shaken => break shaken.unwrap().0,
            }
        };
        let last_id = Value::Null;
        Self { socket, last_id }
    }

    fn send(&mut self, frame: &Value) -> (u8, Vec<u8>) {
        let (first_byte, mut payload) = match frame[0].as_u64() {
            Some(number) => (number as u8, frame[1].clone()),
            None => (FINAL | TEXT, frame.clone()),
        };
        if payload["previous_response_id"] == "last" {
            payload["previous_response_id"] = self.last_id.clone();
        }
        let payload = match payload {
            Value::String(text) => text.chars().map(|letter| letter as u8).collect(),
            json => json.to_string().into_bytes(),
        };
        self.send_frame(first_byte, &payload);
        (first_byte, payload)
    }

    /// Its mask is zeros, which leaves the payload as it is.
    fn send_frame(&mut self, first_byte: u8, payload: &[u8]) {
        const MASKED: u8 = 0x80;
        let mut frame = vec![first_byte];
        if payload.len() < 126 {
            frame.push(MASKED | payload.len() as u8);
        } else {
            frame.push(MASKED | 127);
            frame.extend((payload.len() as u64).to_be_bytes());
        }
        frame.extend([0; 4].iter().chain(payload));
        self.socket.get_mut().write_all(&frame).unwrap();
    }

    /// One refusal, or the numbered events of a response that does not fail.
    fn read_turn(&mut self) {
        for number in 0.. {
            let mut event = self.read_event();
            if number == 0 && event["type"] == "error" {
                return assert_clients_fault(&event);
            }
            assert_eq!(event["sequence_number"], number, "{event}");
            match event["type"].as_str().unwrap() {
                "response.completed" | "response.incomplete" => {
                    self.last_id = event["response"]["id"].take();
                    return;
                }
                "response.failed" | "error" => panic!("{event}"),
                _ => {}
            }
        }
    }

    /// A close frame whose own payload is broken gets an error first.
    fn read_to_close(&mut self) {
        if let Message::Text(event) = self.read() {
            assert_clients_fault(&serde_json::from_str(&event).unwrap());
            assert!(self.read().is_close());
        }
    }

    fn read_event(&mut self) -> Value {
        match self.read() {
            Message::Text(event) => serde_json::from_str(&event).unwrap(),
            message => panic!("an event is due, and not {message:?}"),
        }
    }

    fn read(&mut self) -> Message {
        loop {
            match self.socket.read() {
                Err(error) if is_fuzzers_timer(&error) => {}
                Ok(Message::Ping(_)) => {}
                read => return read.unwrap(),
            }
        }
    }
}

/// That timer is a signal, which interrupts a read.
fn is_fuzzers_timer(error: &Error) -> bool {
    matches!(error, Error::Io(error) if error.kind() == ErrorKind::Interrupted)
}
