//! Requests past a limit, which must be refused at little cost and in words that name it.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{
    LimitsRun, MeasuredReply, answering, chain, chat, list, object, prose, saying, stops, tool,
};
use crate::api::{ClientApi, with};
use crate::server::ServerProcess;

const MOST_MILLISECONDS: f64 = 3000.0;
/// Just under the limit on a body.
const BODY: usize = 31 << 20;

/// Its name, the status and some words of the refusal, and the request.
type RefusalCase = (
    &'static str,
    u16,
    &'static str,
    fn(&ServerProcess) -> RequestBuilder,
);

const CASES: [RefusalCase; 29] = [
    ("A body of 33 MiB", 413, "33554432 bytes", |server| {
        raw(server, " ".repeat(33 << 20))
    }),
    ("A pasted output of 31 MiB", 413, "262144 bytes", |server| {
        server.post("/explain/output").body(" ".repeat(BODY))
    }),
    ("A head of 200 KiB", 431, "", |server| {
        server
            .get("/health")
            .header("x-padding", "a".repeat(200 << 10))
    }),
    ("101 headers", 431, "", |server| {
        (0..101).fold(server.get("/health"), |request, _| {
            request.header("x-a", "b")
        })
    }),
    (
        "A prompt of 10 million tokens",
        400,
        "prompt is too long",
        |server| chat(server, saying(&prose(10_000_000))),
    ),
    ("31 MiB of letters", 400, "1000000", |server| {
        chat(server, saying(&"a".repeat(BODY)))
    }),
    ("31 MiB of spaces", 400, "1000000", |server| {
        chat(server, saying(&" ".repeat(BODY)))
    }),
    ("31 MiB of punctuation", 400, "1000000", |server| {
        chat(server, saying(&"?".repeat(BODY)))
    }),
    ("31 MiB of control tokens", 400, "8388608 bytes", |server| {
        chat(server, saying(&"<|end_of_text|>".repeat(BODY / 15)))
    }),
    ("31 MiB of `[`", 400, "120 levels", |server| {
        raw(server, "[".repeat(BODY))
    }),
    ("16 million JSON values", 400, "2000000 JSON", |server| {
        raw(server, format!("[{}0]", "0,".repeat(BODY / 2)))
    }),
    ("A schema of 101 levels", 400, "100 levels", |server| {
        chat(
            server,
            answering((0..100).fold(json!({}), |items, _| json!({"items": items}))),
        )
    }),
    ("100,000 tools", 400, "5000 tools", |server| {
        chat(
            server,
            json!({"tools": list(100_000, |n| tool(n, json!({})))}),
        )
    }),
    ("A tool's name of 31 MiB", 400, "256 bytes", |server| {
        chat(
            server,
            json!({"tools": [tool("a".repeat(BODY), json!({}))]}),
        )
    }),
    ("A million stop sequences", 400, "256 stop", |server| {
        chat(server, json!({"stop": list(1_000_000, |_| "a")}))
    }),
    ("A stop sequence of 31 MiB", 400, "1024 bytes", |server| {
        chat(server, json!({"stop": "a".repeat(BODY)}))
    }),
    ("257 `stop_token_ids`", 400, "256 stop", |server| {
        chat(server, json!({"stop_token_ids": list(257, |id| id)}))
    }),
    ("100,000 `logit_bias` entries", 400, "16384", |server| {
        chat(
            server,
            json!({"logit_bias": Value::from_iter((0..100_000).map(|id| (id.to_string(), 1)))}),
        )
    }),
    ("100,000 `item_reference`s", 400, "10000 item", |server| {
        let input = list(
            100_000,
            |id| json!({"type": "item_reference", "id": id.to_string()}),
        );
        server.post_json(ClientApi::Responses.path(), &json!({"input": input}))
    }),
    ("`n` of a billion", 400, "128 choices", |server| {
        chat(server, json!({"n": 1_000_000_000}))
    }),
    (
        "`n` of 128, with 256 KiB of stop sequences",
        400,
        "262144 bytes",
        |server| chat(server, json!({"n": 128, "stop": stops(256)})),
    ),
    (
        "`n` of 128, with a million tokens",
        400,
        "16777216 prompt tokens",
        |server| chat(server, with(saying(&prose(1_000_000)), json!({"n": 128}))),
    ),
    ("5 million ids to detokenize", 400, "2000000", |server| {
        server.post("/detokenize").body(format!(
            r#"{{"tokens": [{}0]}}"#,
            "58040,".repeat(5_000_000)
        ))
    }),
    ("`top_logprobs` of 21", 400, "20 top", |server| {
        chat(server, json!({"logprobs": true, "top_logprobs": 21}))
    }),
    (
        "A `$ref` cycle with no way out",
        400,
        "nothing that this model can write",
        |server| {
            chat(
                server,
                answering(
                    json!({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]}),
                ),
            )
        },
    ),
    ("100,000 `$ref`s in a row", 400, "32 references", |server| {
        chat(server, answering(chain(100_000, |next| next)))
    }),
    (
        "Unions that multiply to 10 billion",
        400,
        "100000 parts",
        |server| {
            let union = |_| json!({"anyOf": list(10, |length| json!({"type": "string", "minLength": length}))});
            chat(
                server,
                answering(object(1, |_| json!({"allOf": list(10, union)}))),
            )
        },
    ),
    (
        "`$ref`s that branch 15 times",
        400,
        "too complex",
        |server| {
            chat(
                server,
                answering(chain(15, |next| json!({"anyOf": [next, next, next, next]}))),
            )
        },
    ),
    ("100,000 subschemas", 400, "5000 subschemas", |server| {
        chat(
            server,
            answering(object(
                100_000,
                |most| json!({"type": "integer", "maximum": most}),
            )),
        )
    }),
];

/// It runs away as the message tells it to.
const TEMPLATE: &str = r#"{% set said = messages[-1].content %}
{%- if said in ["loop", "write"] %}{% for _ in range(100000) %}{% for _ in range(100000) %}
    {%- if said == "write" %}{{ said * 100 }}{% endif %}
{%- endfor %}{% endfor %}{% endif %}{{ said }}"#;

const TEMPLATE_CASES: [RefusalCase; 2] = [
    ("A template that loops", 400, "steps", |server| {
        chat(server, saying("loop"))
    }),
    (
        "A template that writes for ever",
        400,
        "67108864 bytes",
        |server| chat(server, saying("write")),
    ),
];

fn raw(server: &ServerProcess, body: String) -> RequestBuilder {
    server.post(ClientApi::Chat.path()).body(body)
}

impl LimitsRun<'_> {
    pub(super) async fn refusals(&self) -> Result<()> {
        let mut template = NamedTempFile::new()?;
        template.write_all(TEMPLATE.as_bytes())?;
        let flags = ["--chat-template", &template.path().to_string_lossy()];
        println!("| Past a limit | Status | Cost |\n| --- | --- | --- |");
        let cases = CASES
            .map(|case| (case, &[][..]))
            .into_iter()
            .chain(TEMPLATE_CASES.map(|case| (case, &flags[..])));
        for (case, flags) in cases.filter(|(case, _)| case.0.contains(&self.only)) {
            self.verdict
                .check(self.refusal(case, flags).await.context(case.0));
        }
        Ok(())
    }

    async fn refusal(
        &self,
        (name, due, words, request): RefusalCase,
        flags: &[&str],
    ) -> Result<()> {
        let (MeasuredReply { status, body }, cost) = self.ask(flags, request).await?;
        println!("| {name} | {} | {cost} |", status.as_u16());
        ensure!(
            status == due && body.contains(words),
            "expected {due} and `{words}`, got {status}: {body}"
        );
        ensure!(
            cost.milliseconds <= MOST_MILLISECONDS,
            "the refusal is slow"
        );
        Ok(())
    }
}
