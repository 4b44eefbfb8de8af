//! Models on the Hugging Face hub, from a mock of it on loopback.

use std::collections::BTreeMap;
use std::fs;
use std::future::{IntoFuture, pending};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde_json::json;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::cli::finish;
use crate::gguf_file::{gguf, small_model};
use crate::model::TestModel;
use crate::rig::{PATIENCE, tokenweir};

const MODEL: &str = "maker/model";

type Files = BTreeMap<String, Vec<u8>>;

#[derive(Default)]
struct HubState {
    /// The files of each commit of `MODEL`. The last is `main`, and each also has a tag: `v0`, `v1` and so on.
    commits: Vec<Files>,
    token: Option<&'static str>,
    /// As a mirror that serves only files.
    lacks_api: bool,
    /// A request whose path has this in it is never answered.
    hangs_on: Option<&'static str>,
    /// One whose path has this in it gets a 500.
    fails_on: Option<&'static str>,
    /// A GET of the template gets an error page with this status, although its HEAD succeeds.
    error_page: Option<StatusCode>,
    /// Each as `METHOD PATH`.
    requests: Vec<String>,
}

fn commit_id(number: usize) -> String {
    format!("{number:040x}")
}

fn digest(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..40].to_owned()
}

impl HubState {
    fn commit(&self, revision: &str) -> Option<(String, &Files)> {
        let is_named = |&number: &usize| {
            let is_main = revision == "main" && number + 1 == self.commits.len();
            is_main || revision == format!("v{number}") || revision == commit_id(number)
        };
        let number = (0..self.commits.len()).find(is_named)?;
        Some((commit_id(number), &self.commits[number]))
    }

    fn api_answer(&self, route: &str) -> Option<Response> {
        let (kind, revision) = route.split_once('/').filter(|_| !self.lacks_api)?;
        let (sha, files) = self.commit(revision)?;
        let answer = if kind == "tree" {
            let entry = |(path, bytes): (_, &Vec<u8>)| json!({"type": "file", "path": path, "oid": digest(bytes), "size": bytes.len()});
            files.iter().map(entry).collect()
        } else {
            let siblings = Vec::from_iter(files.keys().map(|name| json!({"rfilename": name})));
            json!({"id": MODEL, "sha": sha, "siblings": siblings})
        };
        Some(Json(answer).into_response())
    }

    fn file_answer(&self, route: &str, headers: &HeaderMap) -> Option<Response> {
        let (revision, name) = route.split_once('/')?;
        let (sha, files) = self.commit(revision)?;
        let bytes = files.get(name)?;
        let etag = format!("\"{}\"", digest(bytes));
        let is_known = headers
            .get("if-none-match")
            .is_some_and(|known| *known == etag);
        let about = [("etag", etag), ("x-repo-commit", sha)];
        Some(if is_known {
            (StatusCode::NOT_MODIFIED, about).into_response()
        } else {
            (about, bytes.clone()).into_response()
        })
    }
}

async fn answer(
    State(state): State<Arc<Mutex<HubState>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let path = uri.path();
    let matches = |part: Option<&str>| part.is_some_and(|part| path.contains(part));
    if matches(state.lock().unwrap().hangs_on) {
        pending::<()>().await;
    }
    let mut state = state.lock().unwrap();
    state.requests.push(format!("{method} {path}"));
    let sent = headers
        .get("authorization")
        .map(|value| value.to_str().unwrap());
    if state
        .token
        .is_some_and(|token| sent != Some(&format!("Bearer {token}")))
    {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    if matches(state.fails_on) {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    }
    if let Some(status) = state.error_page
        && method == Method::GET
        && path.ends_with(".jinja")
    {
        return (status, "<html>Try again later</html>").into_response();
    }
    let found = match path.strip_prefix(&format!("/api/models/{MODEL}/")) {
        Some(route) => state.api_answer(route),
        None => path
            .strip_prefix(&format!("/{MODEL}/resolve/"))
            .and_then(|route| state.file_answer(route, &headers)),
    };
    found.unwrap_or_else(|| StatusCode::NOT_FOUND.into_response())
}

/// A hub, and the home of a user of it.
struct MockHub {
    endpoint: String,
    state: Arc<Mutex<HubState>>,
    home: TempDir,
}

impl MockHub {
    /// Its model's one commit has a template that renders `first`.
    async fn start() -> Self {
        let tokenizer = fs::read(TestModel::tiny().folder.path().join("tokenizer.json")).unwrap();
        let hub = Self::empty().await;
        hub.push(&[
            ("tokenizer.json", &tokenizer),
            ("tokenizer_config.json", b"{}"),
            ("chat_template.jinja", &template("first")),
        ]);
        hub
    }

    async fn empty() -> Self {
        let state = Arc::default();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let routes = Router::new()
            .fallback(answer)
            .with_state(Arc::clone(&state));
        tokio::spawn(axum::serve(listener, routes).into_future());
        let home = TempDir::new().unwrap();
        Self {
            endpoint,
            state,
            home,
        }
    }

    fn state(&self) -> MutexGuard<'_, HubState> {
        self.state.lock().unwrap()
    }

    /// Makes a commit that adds or changes these files.
    fn push(&self, changes: &[(&str, &[u8])]) {
        let commits = &mut self.state().commits;
        let mut files = commits.last().cloned().unwrap_or_default();
        files.extend(
            changes
                .iter()
                .map(|&(name, bytes)| (name.to_owned(), bytes.to_vec())),
        );
        commits.push(files);
    }

    fn push_template(&self, word: &str) {
        self.push(&[("chat_template.jinja", &template(word))]);
    }

    fn snapshot(&self, commit: usize) -> PathBuf {
        let snapshots = self.home.path().join("hub/models--maker--model/snapshots");
        snapshots.join(commit_id(commit))
    }

    async fn render(&self) -> Result<String, String> {
        self.render_with(&[MODEL], &[]).await
    }

    /// The prompt of a message that says `!`.
    async fn render_with(
        &self,
        args: &[&str],
        variables: &[(&str, &str)],
    ) -> Result<String, String> {
        let mut command = tokenweir();
        command.env_clear().envs(variables.iter().copied());
        command
            .env("HF_ENDPOINT", &self.endpoint)
            .env("HF_HOME", self.home.path());
        let request = json!({"messages": [{"role": "user", "content": "!"}]});
        let rendering = finish(command.arg("render").args(args), request.to_string());
        timeout(PATIENCE, rendering).await.expect("the start hangs")
    }
}

fn template(word: &str) -> Vec<u8> {
    format!("{word}{{% for message in messages %}}{{{{ message.content }}}}{{% endfor %}}").into()
}

/// When each file, link and folder in a folder was last changed.
fn change_times(path: &Path) -> Vec<(PathBuf, SystemTime)> {
    let own = (
        path.to_owned(),
        path.symlink_metadata().unwrap().modified().unwrap(),
    );
    let entries = fs::read_dir(path).into_iter().flatten();
    let inner = entries.flat_map(|entry| change_times(&entry.unwrap().path()));
    inner.chain([own]).collect()
}

#[tokio::test]
async fn a_commit_that_changes_only_the_template_is_picked_up() {
    for lacks_api in [false, true] {
        let hub = MockHub::start().await;
        hub.state().lacks_api = lacks_api;
        assert_eq!(hub.render().await.unwrap(), "first!");
        hub.push_template("second");
        hub.state().requests.clear();
        assert_eq!(hub.render().await.unwrap(), "second!");
        let is_download = |request: &String| request.starts_with("GET /maker");
        let downloads = Vec::from_iter(hub.state().requests.drain(..).filter(is_download));
        assert_eq!(
            downloads,
            [format!(
                "GET /{MODEL}/resolve/{}/chat_template.jinja",
                commit_id(1)
            )]
        );

        for variable in ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"] {
            let prompt = hub.render_with(&[MODEL], &[(variable, "1")]).await;
            assert_eq!(prompt.unwrap(), "second!");
            assert_eq!(hub.state().requests, [""; 0]);
        }
    }
}

#[tokio::test]
async fn weights_that_a_commit_leaves_alone_stay_in_the_cache() {
    let hub = MockHub::start().await;
    hub.push(&[
        ("same.safetensors", b"same"),
        ("changed.safetensors", b"old"),
    ]);
    hub.render().await.unwrap();
    for name in ["same.safetensors", "changed.safetensors"] {
        let sparse = fs::File::create(hub.snapshot(1).join(name)).unwrap();
        sparse.set_len(1 << 30).unwrap();
    }
    hub.push(&[("changed.safetensors", b"new")]);
    hub.render().await.unwrap();
    assert!(hub.snapshot(2).join("same.safetensors").exists());
    assert!(!hub.snapshot(2).join("changed.safetensors").exists());
}

#[tokio::test]
async fn a_revision_is_a_tag_or_a_commit() {
    let hub = MockHub::start().await;
    hub.push_template("second");
    let at = async |revision: &str, variables| {
        hub.render_with(&[MODEL, "--revision", revision], variables)
            .await
    };
    for variables in [&[][..], &[("HF_HUB_OFFLINE", "1")]] {
        assert_eq!(at("v0", variables).await.unwrap(), "first!");
        assert_eq!(at(&commit_id(0), variables).await.unwrap(), "first!");
        assert_eq!(at("main", variables).await.unwrap(), "second!");
    }
    for (revision, variables, cause) in [
        ("v9", &[][..], "with a revision `v9`"),
        ("../main", &[], "no branch, tag or commit"),
        (
            "v1",
            &[("TRANSFORMERS_OFFLINE", "1")],
            "TRANSFORMERS_OFFLINE is set",
        ),
    ] {
        let error = at(revision, variables).await.unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    let error = hub.render_with(&["maker/other"], &[]).await.unwrap_err();
    assert!(error.contains("neither a folder nor a model"), "{error}");
}

#[tokio::test]
async fn the_tokenizer_and_its_template_may_be_another_models() {
    let (hub, folder) = (MockHub::start().await, TempDir::new().unwrap());
    hub.push_template("second");
    let folder = folder.path().to_str().unwrap();
    let error = hub.render_with(&[folder], &[]).await.unwrap_err();
    assert!(error.contains("--tokenizer"), "{error}");
    let args = [folder, "--tokenizer", MODEL, "--tokenizer-revision", "v0"];
    assert_eq!(hub.render_with(&args[..3], &[]).await.unwrap(), "second!");
    assert_eq!(hub.render_with(&args, &[]).await.unwrap(), "first!");
}

#[tokio::test]
async fn the_cache_stands_in_for_a_hub_that_hangs_or_fails() {
    let check = async |trouble: fn(&mut HubState)| {
        let hub = MockHub::start().await;
        hub.render().await.unwrap();
        hub.push_template("second");
        trouble(&mut hub.state());
        assert_eq!(hub.render().await.unwrap(), "first!");
        // A commit that came only in part is not taken for the model.
        let offline = hub.render_with(&[MODEL], &[("HF_HUB_OFFLINE", "1")]).await;
        assert_eq!(offline.unwrap(), "first!");
    };
    tokio::join!(
        check(|hub| hub.hangs_on = Some("/")),
        check(|hub| hub.hangs_on = Some("tokenizer.json")),
        check(|hub| hub.fails_on = Some("/")),
        check(|hub| hub.fails_on = Some("chat_template.jinja")),
        check(|hub| hub.error_page = Some(StatusCode::FORBIDDEN)),
        check(|hub| hub.token = Some("lost")),
    );
}

#[tokio::test]
async fn a_file_that_exists_but_cannot_be_had_is_not_passed_over() {
    let hub = MockHub::start().await;
    hub.render().await.unwrap();
    hub.push(&[("generation_config.json", b"{}")]);
    hub.state().fails_on = Some("generation_config.json");
    let error = hub.render().await.unwrap_err();
    assert!(
        error.contains("generation_config.json: HTTP error: 500"),
        "{error}"
    );
}

#[tokio::test]
async fn an_error_page_is_neither_loaded_nor_cached() {
    for (status, cause) in [
        (StatusCode::SERVICE_UNAVAILABLE, "503"),
        (StatusCode::FORBIDDEN, "refused"),
        (StatusCode::OK, "28 bytes came"),
    ] {
        let hub = MockHub::start().await;
        hub.state().error_page = Some(status);
        let error = hub.render().await.unwrap_err();
        assert!(error.contains(cause), "{error}");
        hub.state().error_page = None;
        assert_eq!(hub.render().await.unwrap(), "first!");
    }
}

/// Permissions would not hold for root, so it is shown that nothing is written, and a write is made to fail otherwise.
#[tokio::test]
async fn a_full_cache_may_be_read_only() {
    let hub = MockHub::start().await;
    hub.render().await.unwrap();
    let before = change_times(hub.home.path());
    assert_eq!(hub.render().await.unwrap(), "first!");
    assert_eq!(change_times(hub.home.path()), before);

    hub.push_template("second");
    fs::write(hub.snapshot(1), "in the way").unwrap();
    assert_eq!(hub.render().await.unwrap(), "first!");
}

#[tokio::test]
async fn a_token_has_two_names() {
    for (variables, is_let_in) in [
        (&[][..], false),
        (&[("HUGGING_FACE_HUB_TOKEN", "right")], true),
        (
            &[("HF_TOKEN", "right"), ("HUGGING_FACE_HUB_TOKEN", "wrong")],
            true,
        ),
    ] {
        let hub = MockHub::start().await;
        hub.state().token = Some("right");
        match hub.render_with(&[MODEL], variables).await {
            Ok(_) => assert!(is_let_in),
            Err(error) => assert!(!is_let_in && error.contains("HF_TOKEN"), "{error}"),
        }
    }
}

#[tokio::test]
async fn a_gguf_is_named_by_its_quantization() {
    let hub = MockHub::empty().await;
    let model = |word| {
        let template = String::from_utf8(template(word)).unwrap();
        gguf(&small_model(json!({"tokenizer.chat_template": template})))
    };
    hub.push(&[
        ("m-Q4_K_M.gguf", &model("four")),
        ("Q8_0/m-Q8_0.gguf", &model("eight")),
    ]);
    for variables in [&[][..], &[("HF_HUB_OFFLINE", "1")]] {
        for (quant, prompt) in [("q4_k_m", "<s>four!"), ("Q8_0", "<s>eight!")] {
            let rendered = hub
                .render_with(&[&format!("{MODEL}:{quant}")], variables)
                .await;
            assert_eq!(rendered.unwrap(), prompt);
        }
    }
    for name in [MODEL, &format!("{MODEL}:Q2_K")] {
        let error = hub.render_with(&[name], &[]).await.unwrap_err();
        assert!(error.trim_end().ends_with("Q4_K_M, Q8_0"), "{error}");
    }
}
