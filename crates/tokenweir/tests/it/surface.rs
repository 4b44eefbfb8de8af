//! What the program promises, as it tells it itself, against the snapshots in `surface/program/`.

use std::collections::BTreeSet;
use std::path::Path;
use std::{env, fs};

use regex::Regex;
use reqwest::Method;
use serde_json::json;
use tokenweir_core::Format;

use crate::cli::run;
use crate::client::{CHAT, request};
use crate::rig::Rig;

const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");

fn compare(snapshot: &str, lines: impl IntoIterator<Item = String>) {
    let folder = Path::new(PACKAGE).join("../../surface");
    let path = folder.join("program").join(snapshot);
    let now = BTreeSet::from_iter(lines);
    if env::var("UPDATE_SURFACE").is_ok_and(|value| value == "1") {
        fs::write(
            &path,
            String::from_iter(now.iter().map(|line| format!("{line}\n"))),
        )
        .unwrap();
    }
    let promised =
        BTreeSet::from_iter(fs::read_to_string(path).unwrap().lines().map(str::to_owned));
    let removed = promised.difference(&now).map(|line| format!("- {line}\n"));
    let added = now.difference(&promised).map(|line| format!("+ {line}\n"));
    let changes = String::from_iter(removed.chain(added));
    let advice = fs::read_to_string(folder.join("README.md")).unwrap();
    assert!(
        changes.is_empty(),
        "surface/program/{snapshot} differs:\n{changes}\n{advice}"
    );
}

/// The first group of each match.
fn find(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern)
        .unwrap()
        .captures_iter(text)
        .map(|found| found[1].to_owned())
        .collect()
}

#[tokio::test]
async fn commands_and_flags() {
    let mut lines = Vec::new();
    for command in find(r"(?m)^  (\w\S*)", &run(&["-h"], "").await.unwrap())
        .iter()
        .filter(|name| *name != "help")
    {
        let help = run(&[command, "-h"], "").await.unwrap();
        // An entry starts with its flag, and runs on over the lines that are indented further than any flag.
        for entry in find(r"(?m)^ {2,6}([-<\[].*(?:\n {7}.*)*)", &help) {
            let flag = &find(r"^(.*?)(?:  |\n|$)", &entry)[0];
            let words = Vec::from_iter(entry.split_whitespace()).join(" ");
            // clap's own notes come last. A default that is told before them is prose.
            let notes = find(r"( \[(?:env|possible values): .*)", &words).concat();
            lines.push(format!("{command} {flag}{}", notes.replace("=]", "]")));
        }
    }
    compare("flags.txt", lines);
}

fn rust_sources(folder: &Path) -> String {
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let sources = paths.filter(|path| {
        path.is_dir() || path.extension().is_some_and(|extension| extension == "rs")
    });
    sources
        .map(|path| {
            if path.is_dir() {
                rust_sources(&path)
            } else {
                fs::read_to_string(path).unwrap()
            }
        })
        .collect()
}

/// axum cannot list its routes. So the paths come from the source, and the server says which methods each takes.
#[tokio::test]
async fn routes() {
    let rig = Rig::start(&[]).await;
    let paths = find(
        r#"\.route\(\s*"(.*?)""#,
        &rust_sources(&Path::new(PACKAGE).join("src")),
    );
    let mut lines = Vec::new();
    for path in paths.iter().map(String::as_str).chain(["/"]) {
        let refusal = rig.request(Method::TRACE, path).send().await.unwrap();
        let allowed = refusal
            .headers()
            .get("allow")
            .map_or("", |methods| methods.to_str().unwrap());
        lines.extend(
            find(r"(\w+)", allowed)
                .iter()
                .map(|method| format!("{path} {method}")),
        );
    }
    compare("routes.txt", lines);
}

#[tokio::test]
async fn metrics() {
    let rig = Rig::start(&[]).await;
    rig.say("<tool_call>{\"name\": \"weather\", \"arguments\": {\"to mend\": 1,}}</tool_call>");
    let rule = json!({"role": "system", "content": "To be joined."});
    rig.chat(&request(
        CHAT,
        json!({"messages": [rule, rule], "unknown": 1}),
    ))
    .await;
    // A second turn, with a changed system text and an answer that is not remembered.
    let [user, assistant] =
        ["user", "assistant"].map(|role| json!({"role": role, "content": "Hi"}));
    for messages in [json!([user]), json!([rule, user, assistant, user])] {
        let post = rig
            .request(Method::POST, CHAT)
            .header("x-tokenweir-history", "exact");
        post.json(&request(CHAT, json!({"messages": messages})))
            .send()
            .await
            .unwrap();
    }
    let scraped = rig.get("/metrics").await.text().await.unwrap();
    let samples = scraped.lines().filter(|line| !line.starts_with('#'));
    let without_values = Regex::new(r#"=".*?"| \S+$"#).unwrap();
    compare(
        "metrics.txt",
        samples.map(|sample| without_values.replace_all(sample, "").into_owned()),
    );
}

#[test]
fn format_names() {
    let lines = Format::all().iter().flat_map(|format| {
        let aliases = format
            .aliases()
            .iter()
            .map(|alias| format!("{} is also {alias}", format.name()));
        aliases.chain([format.name().to_owned()])
    });
    compare(
        "formats.txt",
        lines.chain([Format::plain().name().to_owned()]),
    );
}

/// The error for an unknown key or value lists the known ones.
#[test]
fn format_file_keys() {
    let probes = [
        ("", "unknown = 0"),
        ("messages.", "[messages]\nunknown = 0"),
        ("calls.", "[[calls]]\nunknown = 0"),
        ("calls.syntax = ", "[[calls]]\nsyntax = 'unknown'"),
    ];
    let lines = probes.into_iter().flat_map(|(place, file)| {
        let error = Format::parse(file).unwrap_err().to_string();
        find(r"`(\w+)`", &error)
            .into_iter()
            .filter(|word| word != "unknown")
            .map(move |word| format!("{place}{word}"))
    });
    compare("format-files.txt", lines);
}
