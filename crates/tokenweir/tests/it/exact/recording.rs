//! `--record`, and the commands that read what it wrote.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokenweir_standin::{Dialect, Fault, Script, logprob};

use super::agent::*;
use crate::client::*;
use crate::model::TestModel;
use crate::rig::{Rig, tokenweir};

struct RecordingRig {
    rig: Rig,
    folder: PathBuf,
    _home: TempDir,
}

impl RecordingRig {
    async fn start(dialect: Dialect, flags: &[&str]) -> Self {
        let home = TempDir::new().unwrap();
        let folder = home.path().join("turns");
        let flags = [&["--record", folder.to_str().unwrap()], flags].concat();
        let rig = Rig::of(TestModel::tiny(), "qwen3", dialect, &flags).await;
        Self {
            rig,
            folder,
            _home: home,
        }
    }

    /// Stops the server, which then has written all that it will.
    async fn stop(&mut self) {
        self.rig.signal("TERM").await;
        assert!(self.rig.server.exit_status().await.success());
    }

    fn files(&self) -> Vec<PathBuf> {
        let mut files = Vec::from_iter(
            fs::read_dir(&self.folder)
                .unwrap()
                .map(|entry| entry.unwrap().path()),
        );
        files.sort();
        files
    }

    fn lines(&self) -> Vec<Value> {
        self.files()
            .iter()
            .flat_map(|file| json_lines(&fs::read_to_string(file).unwrap()))
            .collect()
    }

    async fn trajectories(&mut self) -> Vec<Value> {
        self.stop().await;
        let (out, errors) = run(&["trajectories", self.folder.to_str().unwrap()], 0).await;
        assert_eq!(errors, "");
        json_lines(&out)
    }
}

pub(super) fn json_lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

pub(super) async fn run(args: &[&str], status: i32) -> (String, String) {
    let ran = tokenweir().args(args).output().await.unwrap();
    let [out, errors] = [ran.stdout, ran.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(ran.status.code(), Some(status), "{errors}");
    (out, errors)
}

/// The ids that a trajectory marks as sampled. Those, and no others, have the engine's logprobs.
fn sampled(trajectory: &Value) -> Vec<u32> {
    let list = |key: &str| trajectory[key].as_array().unwrap();
    assert_eq!(
        [list("mask").len(), list("logprobs").len()],
        [list("ids").len(); 2]
    );
    let places = list("ids").iter().zip(list("mask")).zip(list("logprobs"));
    let sampled = places.filter_map(|((id, mask), given)| {
        let id = Some(id.as_u64().unwrap() as u32).filter(|_| mask == 1);
        assert_eq!(given.as_f64(), id.map(|id| logprob(id).into()));
        id
    });
    sampled.collect()
}

#[tokio::test]
async fn each_conversation_is_one_trajectory_and_each_line_has_only_what_is_new() {
    let mut recording = RecordingRig::start(Dialect::Vllm, &["--history", "exact"]).await;
    let rig = &recording.rig;
    let mut rollouts = APIS.map(|api| {
        (
            Agent::new(api).with_header("x-tokenweir-rollout", api),
            Vec::new(),
            Vec::new(),
        )
    });
    for turn in 0..3 {
        for (agent, sequence, outputs) in &mut rollouts {
            let output = calling(rig, &format!("Turn {turn} in {}.", agent.api));
            *sequence = agent.step(rig, &output).await;
            outputs.extend(output);
        }
    }
    assert!(
        !rollouts[0]
            .0
            .send(rig)
            .await
            .to_string()
            .contains(r#""logprob":"#)
    );
    let after_call = rig.model.ids(AFTER_CALL);

    let trajectories = recording.trajectories().await;
    assert_eq!(trajectories.len(), 3);
    for (trajectory, (agent, sequence, outputs)) in trajectories.iter().zip(&rollouts[1..]) {
        assert_eq!(
            (&trajectory["rollout"], &trajectory["fallback"]),
            (&json!(agent.api), &Value::Null)
        );
        assert_eq!(trajectory["ids"], json!(sequence));
        assert_eq!(sampled(trajectory), *outputs);
    }
    assert_eq!(trajectories[2]["turns"].as_array().unwrap().len(), 4);
    assert!(
        recording.lines()[3..]
            .iter()
            .all(|line| line["prompt_ids"] == json!(after_call))
    );
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(
        [mode(&recording.folder), mode(&recording.files()[0])],
        [0o700, 0o600]
    );
}

#[tokio::test]
async fn a_branch_is_a_trajectory_of_its_own_and_a_fall_back_is_marked() {
    for (mode, fallbacks) in [
        ("exact", json!([null, null, "changed"])),
        (
            "template",
            json!([null, "template", "template", "template"]),
        ),
    ] {
        let mut recording = RecordingRig::start(Dialect::Vllm, &["--history", mode]).await;
        let (rig, mut agent) = (&recording.rig, Agent::new(CHAT));
        agent.step(rig, &calling(rig, "One.")).await;
        agent.clone().step(rig, &calling(rig, "Two.")).await;
        agent.step(rig, &calling(rig, "Two again.")).await;
        agent.messages[1].text += "!";
        let (last_output, sequence) = (
            calling(rig, "Three."),
            agent.step(rig, &calling(rig, "Three.")).await,
        );

        let trajectories = recording.trajectories().await;
        assert_eq!(
            Value::from_iter(trajectories.iter().map(|line| line["fallback"].clone())),
            fallbacks
        );
        let last = trajectories.last().unwrap();
        assert_eq!(
            (&last["ids"], sampled(last)),
            (&json!(sequence), last_output)
        );
    }
}

#[tokio::test]
async fn ids_that_were_made_up_are_in_the_sequence_and_masked_out() {
    let mut recording = RecordingRig::start(Dialect::LlamaCpp, &["--history", "exact"]).await;
    let rig = &recording.rig;
    // llama.cpp reports only the last id of a character.
    let mut agent = Agent::new(CHAT);
    let sequence = agent.step(rig, &rig.model.turn("Hello 雪")).await;
    agent.messages.push(said("user", "Again."));
    let whole = agent.step(rig, &rig.model.turn("Hello")).await;
    assert!(whole.starts_with(&sequence));
    let mut expected = [rig.model.turn("Hello 雪"), rig.model.turn("Hello")].concat();
    expected.drain(2..4);
    let trajectory = recording.trajectories().await.remove(0);
    assert_eq!(
        (&trajectory["ids"], sampled(&trajectory)),
        (&json!(whole), expected)
    );

    let mut recording = RecordingRig::start(Dialect::Vllm, &["--history", "exact"]).await;
    let rig = &recording.rig;
    let mut script = Script::new(rig.model.turn("Hello world"));
    script.sends_end_id = false;
    rig.play(script);
    let mut agent = Agent::new(CHAT);
    agent.more =
        json!({"thinking_token_budget": 1, "chat_template_kwargs": {"enable_thinking": true}});
    agent.send(rig).await;
    let expected = rig.model.ids("HelloHello world");
    let trajectory = recording.trajectories().await.remove(0);
    let ids: Vec<u32> = serde_json::from_value(trajectory["ids"].clone()).unwrap();
    assert!(
        recording
            .rig
            .model
            .text(&ids)
            .ends_with("<think>\nHello\n</think>\n\nHello world<|im_end|>")
    );
    assert_eq!(sampled(&trajectory), expected);
}

#[tokio::test]
async fn only_odd_turns_can_be_kept_and_then_no_logprobs_are_asked_for() {
    let mut recording = RecordingRig::start(Dialect::Vllm, &["--record-turns", "odd"]).await;
    let (rig, turn) = (&recording.rig, |text: &str| {
        Script::new(recording.rig.model.turn(text))
    });
    for script in [
        turn(CALL),
        turn(&CALL.replace("\"Oslo\"", "\"Oslo\",")),
        turn(&CALL.replace("\"Oslo\"", "")),
        Script::new(rig.model.ids("Hello")),
        turn("Hello world").failing(1, Fault::Error(400, "No.")),
        turn("Hello world").failing(0, Fault::Error(400, "No.")),
    ] {
        rig.play(script);
        rig.post(CHAT, &request(CHAT, json!({})))
            .await
            .text()
            .await
            .unwrap();
        assert_eq!(rig.last_exchange().asked.logprobs, None);
    }
    recording.stop().await;
    let lines = recording.lines();
    let kept = lines
        .iter()
        .map(|line| json!([line["outcome"], line["finish"], line["calls"]]));
    let expected = json!([
        ["completed", "tool_calls", ["complete+trailing_comma"]],
        ["completed", "tool_calls", ["malformed"]],
        ["completed", "length", []],
        ["failed", null, []],
        ["failed", null, []],
    ]);
    assert_eq!(Value::from_iter(kept), expected);
}

#[tokio::test]
async fn the_files_stay_within_their_size_and_what_is_left_can_be_read() {
    let mut recording = RecordingRig::start(
        Dialect::Vllm,
        &["--history", "exact", "--record-bytes", "80000"],
    )
    .await;
    fs::write(recording.folder.join("notes.txt"), "").unwrap();
    let (rig, mut agent, mut sequence) = (&recording.rig, Agent::new(CHAT), Vec::new());
    for _ in 0..30 {
        sequence = agent.step(rig, &calling(rig, "Hm.")).await;
    }
    agent.messages = vec![said("user", &"x".repeat(30_000))];
    agent.send(rig).await;
    rig.log_with("larger than --record-bytes").await;
    assert_eq!(rig.metric("unrecorded_turns_total").await, Some(1.0));

    let trajectories = recording.trajectories().await;
    let bytes: u64 = recording
        .files()
        .iter()
        .map(|file| fs::metadata(file).unwrap().len())
        .sum();
    assert!((40_000..=80_000).contains(&bytes), "{bytes}");
    assert!(recording.folder.join("notes.txt").exists());
    let [trajectory] = &trajectories[..] else {
        panic!("{} trajectories", trajectories.len())
    };
    assert_eq!(
        (&trajectory["ids"], &trajectory["fallback"]),
        (&json!(sequence), &json!("unrecorded"))
    );
    assert!((2..30).contains(&trajectory["turns"].as_array().unwrap().len()));
}

#[tokio::test]
async fn a_recorded_turn_is_explained_by_the_command_and_to_its_own_key() {
    let flags = ["--history", "exact", "--api-key", "first,second"];
    let recording = RecordingRig::start(Dialect::Vllm, &flags).await;
    let (rig, folder) = (&recording.rig, recording.folder.to_str().unwrap());
    let mut agent = Agent::new(CHAT).with_header("x-api-key", "first");
    agent.step(rig, &calling(rig, "One.")).await;
    let mut agent = agent.with_header("x-request-id", "second-turn");
    agent.more = json!({"n": 2});
    agent
        .step(rig, &rig.model.turn(&CALL.replace("\"Oslo\"", "\"Oslo\",")))
        .await;

    let get = async |key| {
        let request = rig.request(Method::GET, "/explain/requests/second-turn");
        request.bearer_auth(key).send().await.unwrap()
    };
    assert!(
        refusal(get("second").await, 404)
            .await
            .contains("second-turn")
    );
    let shown = body(get("first").await, 200).await;
    assert_eq!(shown[1]["choice"], 1);
    assert_eq!(
        shown[1]["prompt"]["tokens"],
        rig.last_exchange().asked.prompt.len()
    );
    assert_eq!(
        shown[1]["explanation"]["calls"][0]["mends"],
        json!(["trailing_comma"])
    );

    let command = ["explain", "--record", folder, "--request"];
    let (lines, _) = run(&[&command[..], &["second-turn", "--json"]].concat(), 0).await;
    assert_eq!(json!(json_lines(&lines)), shown);
    let (table, _) = run(&[&command[..], &["second-turn"]].concat(), 0).await;
    assert!(
        table.contains("  Snow.<|im_end|>") && table.contains("trailing_comma"),
        "{table}"
    );
    let (_, error) = run(&[&command[..], &["second"]].concat(), 1).await;
    assert!(error.contains("no turn of the request `second`"), "{error}");
}

#[tokio::test]
async fn nothing_is_recorded_unless_asked_and_a_folder_that_cannot_be_made_stops_the_start() {
    let rig = Rig::start(&[]).await;
    Agent::new(CHAT).send(&rig).await;
    assert_eq!(rig.last_exchange().asked.logprobs, None);
    assert!(
        refusal(rig.get("/explain/requests/any").await, 404)
            .await
            .contains("--record")
    );

    let (model, engine) = (
        rig.model.folder.path().to_str().unwrap(),
        rig.engine.address(),
    );
    let in_file = format!("{model}/tokenizer.json/turns");
    let command = [
        "serve", model, "--engine", &engine, "--port", "0", "--store", "none", "--record", &in_file,
    ];
    assert!(run(&command, 1).await.1.contains("cannot record in"));
}

#[tokio::test]
async fn each_choice_of_a_batch_has_its_own_prompt() {
    let mut recording = RecordingRig::start(Dialect::Vllm, &[]).await;
    let batch = json!({"prompt": [[1, 2], [3, 4, 5]], "n": 2});
    body(recording.rig.post("/v1/completions", &batch).await, 200).await;
    let output = recording.rig.model.turn("Hello world");
    let sequences = [&[1, 2][..], &[1, 2], &[3, 4, 5], &[3, 4, 5]]
        .map(|prompt| json!([prompt, &output].concat()));
    let trajectories = recording.trajectories().await;
    assert_eq!(
        Vec::from_iter(trajectories.iter().map(|line| line["ids"].clone())),
        sequences
    );
}

/// Written by the release that brought version 1. It is never changed.
const VERSION_1: &str = include_str!("turns-version-1.jsonl");

#[tokio::test]
async fn version_1_is_read_a_torn_line_is_skipped_and_a_later_version_is_refused() {
    let folder = TempDir::new().unwrap();
    let (file, name) = (
        folder.path().join("turns-1.jsonl"),
        folder.path().to_str().unwrap(),
    );
    fs::write(&file, [VERSION_1, &VERSION_1[..100]].concat()).unwrap();
    let (out, warnings) = run(&["trajectories", name], 0).await;
    assert!(
        warnings.starts_with("warning: skipped") && warnings.contains("line 3: it is torn"),
        "{warnings}"
    );
    let [trajectory] = &json_lines(&out)[..] else {
        panic!("{out}")
    };
    let (model, ids) = (
        TestModel::tiny(),
        serde_json::from_value::<Vec<u32>>(trajectory["ids"].clone()).unwrap(),
    );
    let text = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nHello world<|im_end|>\n";
    assert_eq!(model.text(&ids), text.repeat(2).trim_end());
    assert_eq!(
        sampled(trajectory),
        [model.turn("Hello world"), model.ids("Hello world")].concat()
    );
    let command = [
        "explain",
        model.folder.path().to_str().unwrap(),
        "--record",
        name,
        "--request",
        "two",
        "--json",
    ];
    assert_eq!(
        json_lines(&run(&command, 0).await.0)[0]["explanation"]["content"],
        "Hello world"
    );

    fs::write(
        &file,
        ["\u{feff}", &VERSION_1.replace('\n', "\r\n\r\n")].concat(),
    )
    .unwrap();
    assert_eq!(run(&["trajectories", name], 0).await, (out, String::new()));

    let other = TestModel::seeing();
    let command = [
        &["explain", other.folder.path().to_str().unwrap()],
        &command[2..],
    ]
    .concat();
    assert!(run(&command, 1).await.1.contains("has the vocabulary"));

    fs::write(&file, "{\"version\": 2}\n").unwrap();
    assert!(
        run(&["trajectories", name], 1)
            .await
            .1
            .contains("version 2, which a later tokenweir wrote")
    );
}
