//! Images behind URLs. Every host here is the test's own, on loopback.

use std::future::pending;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Body;
use axum::extract::{Query, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use futures_util::stream;
use reqwest::Method;
use tokio::net::TcpListener;

use super::*;
use crate::client::{APIS, body, refusal};

const OWN_HOST: [&str; 2] = ["--allowed-media-domains", "127.0.0.1"];

/// A web server that counts its requests.
#[derive(Clone)]
struct ImageHost {
    port: u16,
    requests: Arc<Mutex<usize>>,
}

impl ImageHost {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let host = Self {
            port: listener.local_addr().unwrap().port(),
            requests: Arc::default(),
        };
        let router = Router::new()
            .fallback(Self::answer)
            .with_state(host.clone());
        tokio::spawn(axum::serve(listener, router).into_future());
        host
    }

    async fn answer(
        State(host): State<Self>,
        Query(query): Query<Vec<(String, String)>>,
        request: Request,
    ) -> axum::response::Response {
        *host.requests.lock().unwrap() += 1;
        assert!(!request.headers().contains_key("authorization"));
        match request.uri().path() {
            "/river" => PNG.into_response(),
            "/camera" => [PNG, JPEG, GIF][(host.requests() - 1) % 3].into_response(),
            "/once" if host.requests() == 1 => PNG.into_response(),
            "/moved" => Redirect::temporary(&query[0].1).into_response(),
            "/circle" => Redirect::temporary("circle").into_response(),
            "/page" => "<html>Please sign in</html>".into_response(),
            "/endless" => Body::from_stream(stream::repeat(Ok::<_, String>(PNG))).into_response(),
            "/silent" => pending().await,
            _ => StatusCode::NOT_FOUND.into_response(),
        }
    }

    fn url(&self, path: &str) -> String {
        self.url_at("127.0.0.1", path)
    }

    fn url_at(&self, name: &str, path: &str) -> String {
        format!("http://{name}:{}/{path}", self.port)
    }

    fn requests(&self) -> usize {
        *self.requests.lock().unwrap()
    }
}

#[tokio::test]
async fn the_engine_gets_the_file_and_never_the_url() {
    let (rig, host) = (seeing_rig(&OWN_HOST).await, ImageHost::start().await);
    for api in APIS {
        let urls = [
            &*host.url("river"),
            &data_url(GIF),
            &host.url("moved?to=/river"),
        ];
        assert_eq!(
            omissions(&rig.post(api, &history(api, [showing(api, &urls)])).await),
            ""
        );
        assert_eq!(rig.last_images(), [PNG, GIF, PNG]);
    }
}

#[tokio::test]
async fn loopback_is_not_reached_unless_it_is_listed() {
    let host = ImageHost::start().await;
    for flags in [&[][..], &["--allowed-media-domains", "none"]] {
        let rig = seeing_rig(flags).await;
        for name in ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"] {
            let error = refusal(rig.show(&[&host.url_at(name, "river")]).await, 400).await;
            assert!(error.contains("--allowed-media-domains"), "{name}: {error}");
        }
    }
    assert_eq!(host.requests(), 0);
}

#[tokio::test]
async fn each_redirect_is_checked_again() {
    let (listed, other) = (ImageHost::start().await, ImageHost::start().await);
    let rig = seeing_rig(&["--allowed-media-domains", "public,localhost"]).await;
    let file = format!(
        "file://{}/tests/images/river.png",
        env!("CARGO_MANIFEST_DIR")
    );
    let moved_to = |url: &str| listed.url_at("localhost", &format!("moved?to={url}"));
    for (url, cause) in [
        (moved_to(&other.url("river")), "not allowed"),
        (moved_to(&file), "not a valid http"),
        (file.clone(), "not a valid http"),
        (listed.url_at("localhost", "circle"), "redirected more than"),
    ] {
        assert!(
            refusal(rig.show(&[&url]).await, 400).await.contains(cause),
            "{url}"
        );
    }
    assert_eq!(other.requests(), 0);
    assert_eq!(omissions(&rig.show(&[&moved_to("/river")]).await), "");
}

#[tokio::test]
async fn a_failed_fetch_is_told_and_not_repeated_for_a_history() {
    let host = ImageHost::start().await;
    for (path, flags, cause) in [
        ("gone", &[][..], "status 404"),
        ("page", &[], "not a PNG"),
        (
            "endless",
            &["--max-image-bytes", "100000"],
            "--max-image-bytes",
        ),
        (
            "silent",
            &["--media-fetch-timeout", "0.2"],
            "--media-fetch-timeout",
        ),
    ] {
        let rig = seeing_rig(&[&OWN_HOST, flags].concat()).await;
        let (url, before) = (host.url(path), host.requests());
        assert!(refusal(rig.show(&[&url]).await, 400).await.contains(cause));
        assert!(omissions(&rig.show_in_history(&[&url]).await).contains(cause));
        assert!(host.requests() <= before + 1);
    }
}

fn said(role: &str, text: &str) -> Value {
    json!({"role": role, "content": text})
}

#[tokio::test]
async fn a_history_keeps_the_picture_that_each_turn_saw() {
    let rig = seeing_rig(&[&OWN_HOST[..], &["--max-images", "2"]].concat()).await;
    for tells_the_time in [false, true] {
        let host = ImageHost::start().await;
        let (mut turns, mut seen) = (vec![said("system", "Look.")], Vec::new());
        for (minute, picture) in [PNG, JPEG, GIF, PNG, JPEG].into_iter().enumerate() {
            if tells_the_time {
                turns[0] = said("system", &format!("It is 12:0{minute}."));
            }
            turns.push(showing(CHAT, &[&host.url("camera")]));
            omissions(&rig.post(CHAT, &history(CHAT, turns.clone())).await);
            turns.push(said("assistant", "I see."));
            seen.push(picture);
            assert_eq!(rig.last_images(), seen[minute.saturating_sub(1)..]);
        }
        assert_eq!(host.requests(), 5);
    }
}

#[tokio::test]
async fn each_conversation_keeps_its_own_picture() {
    let (rig, host) = (seeing_rig(&OWN_HOST).await, ImageHost::start().await);
    let openings = [("system", "One"), ("system", "Two"), ("user", "One")]
        .map(|(role, text)| [said(role, text), showing(CHAT, &[&host.url("camera")])]);
    for opening in &openings {
        omissions(&rig.post(CHAT, &history(CHAT, opening.clone())).await);
    }
    for (opening, picture) in openings.into_iter().zip([PNG, JPEG, GIF]) {
        let turns = opening.into_iter().chain(next_turn());
        omissions(&rig.post(CHAT, &history(CHAT, turns)).await);
        assert_eq!(rig.last_images(), [picture]);
    }
}

#[tokio::test]
async fn a_link_that_has_died_keeps_its_picture_where_it_was_answered() {
    let (rig, host) = (seeing_rig(&OWN_HOST).await, ImageHost::start().await);
    let opening = history(RESPONSES, [showing(RESPONSES, &[&host.url("once")])]);
    let first = body(rig.post(RESPONSES, &opening).await, 200).await;
    let mut next = json!({"previous_response_id": first["id"]});
    assert_eq!(
        omissions(&rig.post("/v1/responses/input_tokens", &next).await),
        ""
    );
    assert_eq!(host.requests(), 1);

    assert!(
        refusal(rig.post(RESPONSES, &opening).await, 400)
            .await
            .contains("status 404")
    );
    next["input"] = json!("More");
    for instructions in ["", "Be brief."] {
        next["instructions"] = json!(instructions);
        assert_eq!(omissions(&rig.post(RESPONSES, &next).await), "");
        assert_eq!(rig.last_images(), [PNG]);
    }
}

#[tokio::test]
async fn the_cache_is_each_keys_own_and_bounded() {
    for (cache_bytes, expected_requests) in [("100000", 2), ("1000", 3)] {
        let flags = ["--api-key", "a,b", "--media-cache-bytes", cache_bytes];
        let (rig, host) = (
            seeing_rig(&[&OWN_HOST[..], &flags].concat()).await,
            ImageHost::start().await,
        );
        let asked = history(
            CHAT,
            [showing(CHAT, &[&host.url("river")])]
                .into_iter()
                .chain(next_turn()),
        );
        for key in ["a", "a", "b"] {
            let request = rig
                .request(Method::POST, CHAT)
                .bearer_auth(key)
                .json(&asked);
            assert_eq!(omissions(&request.send().await.unwrap()), "");
        }
        assert_eq!(host.requests(), expected_requests);
    }
}
