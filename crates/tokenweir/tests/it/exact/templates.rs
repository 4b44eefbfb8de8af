//! A server for any chat template, on a tokenizer that has the template's control tokens.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::{Arc, Mutex};

use regex::Regex;
use serde_json::json;
use tokenweir_core::{Format, TokenKind};
use tokenweir_model::{
    ChatTemplate, Checkpoint, Conversation, LoadOptions, Message, Model, PastCall, Role,
};
use tokenweir_standin::{Config, Dialect, Script, StandIn};

use crate::model::TestModel;
use crate::rig::{Server, eventually};

/// The tokenizer never makes these tokens, since it has no merges. A model can still write them.
const ODD_TOKENS: [&str; 6] = ["weather", "city", "Oslo", "\": \"", "So ", "Hm"];

/// Each has a habit that makes the next turn hard to find.
pub(super) const OWN_TEMPLATES: [(&str, &str); 5] = [
    (
        "drops old reasoning, and looks for a switch in old messages",
        DROPPING,
    ),
    ("ends a turn by opening the next", ROLE_ENDED),
    ("takes one call a turn", ONE_CALL),
    ("numbers results over the whole conversation", NUMBERING),
    ("shows the model's own call ids", CALL_IDS),
];

const DROPPING: &str = r#"
{%- set ns = namespace(last=0, quick=false) %}
{%- for m in messages if m.role == 'user' and '/quick' in m.content %}{% set ns.quick = true %}{% endfor %}
{%- for m in messages %}{% if m.role == 'user' %}{% set ns.last = loop.index0 %}{% endif %}{% endfor %}
{%- if tools %}{{ '<|im_start|>system\n' ~ tools | tojson ~ '<|im_end|>\n' }}{% endif %}
{%- for m in messages %}
    {{- '<|im_start|>' ~ m.role ~ '\n' }}
    {%- if m.reasoning_content and loop.index0 > ns.last %}{{ '<think>\n' ~ m.reasoning_content ~ '\n</think>\n\n' }}{% endif %}
    {{- m.content or '' }}
    {%- for c in m.tool_calls or [] %}{{ '<tool_call>\n' ~ c.function | tojson ~ '\n</tool_call>' }}{% endfor %}
    {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' ~ ('<think>\n\n</think>\n\n' if ns.quick) }}{% endif %}"#;

const ROLE_ENDED: &str = r#"
{%- if tools %}<|system|>{{ tools | tojson }}{% endif %}
{%- for m in messages %}
    {{- '<|observation|>' if m.role == 'tool' else '<|' ~ m.role ~ '|>' }}{{ m.content or '' }}
    {%- for c in m.tool_calls or [] %}{{ '<tool_call>\n' ~ c.function | tojson ~ '\n</tool_call>' }}{% endfor %}
{%- endfor %}
{%- if add_generation_prompt %}<|assistant|>{% elif false %}<|user|>{% endif %}"#;

const ONE_CALL: &str = r#"
{%- if tools %}<|head|>system<|body|>{{ tools | tojson }}<|eot_id|>{% endif %}
{%- for m in messages %}
    {%- if (m.tool_calls or []) | length > 1 %}{{ raise_exception('One call a turn') }}{% endif -%}
    <|head|>{{ m.role }}<|body|>{{ m.content or '' }}
    {%- for c in m.tool_calls or [] %}{{ '<tool_call>\n' ~ c.function | tojson ~ '\n</tool_call>' }}{% endfor -%}
    <|eot_id|>
{%- endfor %}
{%- if add_generation_prompt %}<|head|>assistant<|body|>{% endif %}"#;

const NUMBERING: &str = r#"
{%- set ns = namespace(results=0) %}
{%- if tools %}<|im_start|>tools {{ tools | tojson }}<|im_end|>{% endif %}
{%- for m in messages %}<|im_start|>{{ m.role }}
    {%- if m.role == 'tool' %}{% set ns.results = ns.results + 1 %} {{ ns.results }}{% endif %}
    {{- '\n' ~ (m.content or '') }}
    {%- for c in m.tool_calls or [] %}{{ '<tool_call>\n' ~ c.function | tojson ~ '\n</tool_call>' }}{% endfor -%}
    <|im_end|>
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"#;

pub(super) const CALL_IDS: &str = r#"
{%- if tools %}[AVAILABLE_TOOLS]{{ tools | tojson }}[/AVAILABLE_TOOLS]{% endif %}
{%- for m in messages %}
    {%- if m.role == 'assistant' %}{{ m.content or '' }}
        {%- for c in m.tool_calls or [] -%}
            [TOOL_CALLS]{{ c.function.name }}[CALL_ID]{{ c.id }}[ARGS]{{ c.function.arguments | tojson }}
        {%- endfor %}{{ eos_token }}
    {%- elif m.role == 'tool' %}[TOOL_RESULTS]{{ m.tool_call_id }}[TOOL_CONTENT]{{ m.content }}[/TOOL_RESULTS]
    {%- else %}[INST]{{ m.content }}[/INST]{% endif %}
{%- endfor %}"#;

pub(super) struct TemplateRig {
    pub(super) server: Server,
    pub(super) engine: StandIn,
    pub(super) tokens: TestModel,
    pub(super) model: Model,
    script: Arc<Mutex<Script>>,
}

impl TemplateRig {
    /// A server with `--history exact`.
    pub(super) async fn start(template: &str) -> Self {
        let bytes = (0..=255).map(|byte| vec![byte]);
        let ordinary = (0..).zip(bytes.chain(ODD_TOKENS.map(Vec::from))).collect();
        let sample = sample_prompt(template);
        let control = control_tokens(template, &sample);
        let special = (256 + ODD_TOKENS.len() as u32..).zip(control);
        let tokens = TestModel::new(ordinary, &Vec::from_iter(special));
        let folder = tokens.folder.path();
        let config = json!({"bos_token": "<s>", "eos_token": "</s>", "chat_template": template});
        fs::write(folder.join("tokenizer_config.json"), config.to_string()).unwrap();
        let load = || Model::load(&Checkpoint::open(folder).unwrap(), &LoadOptions::default());
        let mut model = load().unwrap();
        let further_end_ids = further_end_ids(&model);
        if !further_end_ids.is_empty() {
            let config = json!({"eos_token_id": further_end_ids});
            fs::write(folder.join("generation_config.json"), config.to_string()).unwrap();
            model = load().unwrap();
        }

        let script = Arc::new(Mutex::new(Script::new([])));
        let mut config = Config::new(Dialect::Vllm, tokens.vocabulary.clone(), tokens.end_id);
        config.context_length = 1 << 20;
        let shared = script.clone();
        let engine = StandIn::start(config, move |_| shared.lock().unwrap().clone()).await;
        let (folder, address) = (folder.to_str().unwrap(), engine.address());
        let flags = ["--history", "exact", "--store", "none"];
        let server = Server::start(&[&[folder, "--engine", &address], &flags[..]].concat()).await;
        eventually(async || server.get("/health").await.status() == 200).await;
        Self {
            server,
            engine,
            tokens,
            model,
            script,
        }
    }

    pub(super) fn play(&self, ids: &[u32]) {
        let mut script = Script::new(ids);
        script.batch = 64;
        *self.script.lock().unwrap() = script;
    }

    pub(super) fn last_prompt(&self) -> Vec<u32> {
        self.engine.exchanges().pop().unwrap().asked.prompt
    }
}

/// The control tokens with which the template ends an answer and a call, where no known end token does. A real checkpoint
/// lists them in its `generation_config.json`.
fn further_end_ids(model: &Model) -> Vec<u32> {
    let (lexicon, mut call) = (model.lexicon(), Message::new(Role::Assistant, Vec::new()));
    let arguments = r#"{"city": "Oslo"}"#.into();
    call.calls = vec![PastCall::new(
        "call12345".into(),
        "weather".into(),
        arguments,
    )];
    let last_control_id = |answer| {
        let mut chat = Conversation::new(vec![Message::new(Role::User, vec!["Hi".into()]), answer]);
        chat.template_variables
            .insert("add_generation_prompt".into(), false.into());
        let text = model.template().render(&chat).ok()?;
        let tail = model.tokenizer().encode(text.rsplit_once("Oslo")?.1).ok()?;
        let is_ended = tail.iter().any(|id| lexicon.end_ids().contains(id));
        let is_control = |&id: &u32| lexicon.vocabulary().kind(id) != TokenKind::Ordinary;
        tail.into_iter().rfind(is_control).filter(|_| !is_ended)
    };
    let answers = [Message::new(Role::Assistant, vec!["Oslo".into()]), call];
    answers.into_iter().filter_map(last_control_id).collect()
}

/// It has the control tokens that the template puts together from pieces.
fn sample_prompt(template: &str) -> String {
    let roles = [Role::User, Role::Assistant, Role::User];
    let chat = Conversation::new(
        roles
            .map(|role| Message::new(role, vec!["Hi".into()]))
            .into(),
    );
    let template = ChatTemplate::new(template, &BTreeMap::new()).unwrap();
    template.render(&chat).unwrap_or_default()
}

/// `</s>`, what looks like a control token in the template or its sample, or is one of a built-in format, and `<s>`.
fn control_tokens<'a>(template: &'a str, sample: &'a str) -> Vec<&'a str> {
    let bracketed = Regex::new(r"<\|\w+\|>|<｜[\w▁:]+｜>").unwrap();
    let bracketed = bracketed
        .find_iter(template)
        .chain(bracketed.find_iter(sample));
    let bracketed = bracketed.map(|found| found.as_str());
    let formats = Format::all().iter();
    let known = formats.flat_map(|format| format.end_tokens().iter().chain(format.turn_tokens()));
    let known = known
        .map(String::as_str)
        .filter(|token| template.contains(token));
    let mut tokens = BTreeSet::from_iter(bracketed.chain(known));
    tokens.retain(|token| !["</s>", "<s>"].contains(token));
    ["</s>"].into_iter().chain(tokens).chain(["<s>"]).collect()
}
