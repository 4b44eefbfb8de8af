//! Images in prompts: who sees, where the placeholders go, and that each image meets its own.

use std::collections::BTreeSet;
use std::{env, fs};

use proptest::prelude::*;
use proptest::test_runner::{TestCaseError, TestRunner};
use serde_json::json;
use tokenweir_model::{
    Checkpoint, Conversation, HistoryMend, Image, ImageFormat, LoadOptions, Media, MediaKind,
    MediaSource, Message, Model, PastCall, Prompt, Role,
};

use crate::fixtures::{folder, seeded, sentencepiece};
use crate::history_laws::{conversation, histories};

const SEES: &str = r#"{"vision_config": {}}"#;
const PLACEHOLDER: &str = "<|look|>at<|pixels|>";

/// A template that shows images in these roles, and has this rule for each message `m`.
fn template(roles: &str, rule: &str) -> String {
    format!(
        "{{{{ tools | tojson if tools }}}}{{% for m in messages %}}{rule}<|open|>{{{{ m.role }}}}:\
         {{% if m.content is string %}}{{{{ m.content }}}}{{% else %}}{{% for part in m.content %}}\
         {{% if part.type == 'image' and m.role in '{roles}' %}}{PLACEHOLDER}{{% else %}}{{{{ part.text }}}}{{% endif %}}\
         {{% endfor %}}{{% endif %}}{{% for c in m.tool_calls %}}<call>{{{{ c.function | tojson }}}}</call>{{% endfor %}}\
         <|close|>{{% endfor %}}<|open|>assistant:"
    )
}

fn in_every_role() -> String {
    template("user tool system", "")
}

fn only_from_the_user() -> String {
    template("user", "")
}

/// No user may speak after a result, or after another.
fn alternating() -> String {
    let rule = "{% if m.role == 'user' and not loop.first and loop.previtem.role in ['user', 'tool'] %}\
                {{ raise_exception('Turns must alternate') }}{% endif %}";
    template("user", rule)
}

/// A model with these files, whose tokenizer has these special tokens too.
fn model_with(files: &[(&str, &str)], tokens: &[&str], options: &LoadOptions) -> Model {
    let mut tokenizer = sentencepiece();
    let first_id = tokenizer["model"]["vocab"].as_object().unwrap().len();
    let added = tokenizer["added_tokens"].as_array_mut().unwrap();
    let mut tokens = tokens.to_vec();
    tokens.retain(|token| added.iter().all(|known| known["content"] != *token));
    added.extend(tokens.iter().zip(first_id..).map(|(content, id)| {
        json!({"id": id, "content": content, "special": true, "normalized": false, "single_word": false,
               "lstrip": false, "rstrip": false})
    }));
    let config = json!({"bos_token": "<s>", "eos_token": "</s>"});
    let mut all = vec![
        ("tokenizer.json", tokenizer.to_string()),
        ("tokenizer_config.json", config.to_string()),
    ];
    all.extend(files.iter().map(|&(name, text)| (name, text.to_owned())));
    let folder = folder(&all);
    Model::load(&Checkpoint::open(folder.path()).unwrap(), options).unwrap()
}

fn model_of(files: &[(&str, &str)]) -> Model {
    model_with(files, &["<|look|>", "<|pixels|>"], &LoadOptions::default())
}

fn seeing(template: &str) -> Model {
    model_of(&[("config.json", SEES), ("chat_template.jinja", template)])
}

fn add_image(message: &mut Message, number: u8) {
    let image = MediaSource::Image(Image::new(ImageFormat::Png, vec![number], [number; 32]));
    let part = message.content.len();
    message
        .media
        .push(Media::new(part, MediaKind::Image, image));
    message.content.push("[image omitted]".into());
}

fn showing(role: Role, text: &str, number: u8) -> Message {
    let mut message = Message::new(role, vec![text.into()]);
    add_image(&mut message, number);
    message
}

fn prompt(model: &Model, messages: &[Message]) -> Prompt {
    model.prompt(&Conversation::new(messages.to_vec())).unwrap()
}

fn numbers(prompt: &Prompt) -> Vec<u8> {
    let images = prompt.images.iter();
    images.map(|placed| placed.image.bytes()[0]).collect()
}

/// Two screenshots, whose results come in the wrong order.
fn tool_loop() -> Vec<Message> {
    let mut turn = Message::new(Role::Assistant, Vec::new());
    let call = |id: &str| PastCall::new(id.into(), "shot".into(), "{}".into());
    turn.calls = vec![call("a"), call("b")];
    let result = |id: &str, number| {
        let mut result = showing(Role::Tool, id, number);
        result.call_id = Some(id.into());
        result
    };
    let task = Message::new(Role::User, vec!["Go".into()]);
    vec![task, turn, result("b", 2), result("a", 1)]
}

#[test]
fn an_image_gets_the_templates_placeholder() {
    let model = seeing(&in_every_role());
    assert_eq!(model.images_problem(), None);
    let prompt = prompt(&model, &[showing(Role::User, "See", 1)]);
    let expected = format!("<|open|>user:See{PLACEHOLDER}<|close|><|open|>assistant:");
    assert_eq!((&prompt.text, &prompt.mends[..]), (&expected, &[][..]));
    let placeholder = &prompt.ids[prompt.images[0].placeholder.clone()];
    assert_eq!(model.tokenizer().decode(placeholder), PLACEHOLDER);
}

#[test]
fn a_model_sees_only_with_an_encoder_and_a_placeholder() {
    let without_encoder = model_of(&[("chat_template.jinja", &in_every_role())]);
    let prints_parts = seeing("{% for m in messages %}{{ m.content }}{% endfor %}");
    for (model, cause) in [
        (without_encoder, "no image encoder"),
        (seeing(&template("", "")), "--chat-template"),
        (prints_parts, "--chat-template"),
    ] {
        assert!(model.images_problem().unwrap().contains(cause));
        let prompt = prompt(&model, &[showing(Role::User, "See", 1)]);
        assert!(prompt.images.is_empty() && prompt.text.contains("[image omitted]"));
    }
}

#[test]
fn an_image_that_is_not_loaded_stays_a_note() {
    let mut message = showing(Role::User, "See", 1);
    message.media[0].source = MediaSource::Url("https://example.com/a.png".into());
    let prompt = prompt(&seeing(&in_every_role()), &[message]);
    assert!(prompt.images.is_empty() && prompt.text.contains("See[image omitted]"));
}

#[test]
fn images_follow_their_results_into_the_order_of_the_calls() {
    let prompt = prompt(&seeing(&in_every_role()), &tool_loop());
    let results = format!("tool:a{PLACEHOLDER}<|close|><|open|>tool:b{PLACEHOLDER}<|close|>");
    assert!(prompt.text.contains(&results), "{}", prompt.text);
    assert_eq!(numbers(&prompt), [1, 2]);
}

#[test]
fn images_that_a_result_would_lose_go_to_the_user_after_the_results() {
    let results =
        "<|open|>tool:a[image 1 follows]<|close|><|open|>tool:b[image 2 follows]<|close|>";
    let user = format!("<|open|>user:[image 1]{PLACEHOLDER}[image 2]{PLACEHOLDER}<|close|>");
    let ready = "<|open|>assistant:I will look at the images.<|close|>";
    for (template, between) in [(only_from_the_user(), ""), (alternating(), ready)] {
        let prompt = prompt(&seeing(&template), &tool_loop());
        let end = format!("{results}{between}{user}<|open|>assistant:");
        assert!(prompt.text.ends_with(&end), "{}", prompt.text);
        assert!(prompt.mends.contains(&HistoryMend::ImagesMoved));
        assert_eq!(numbers(&prompt), [1, 2]);
    }
}

#[test]
fn an_image_stays_out_of_a_first_message_that_the_template_prints_as_text() {
    let joins_the_tools = "{% if tools and loop.first %}{{ m.content }}{% continue %}{% endif %}";
    let mut conversation = Conversation::new(vec![showing(Role::User, "See", 1)]);
    let function = json!({"name": "shot", "parameters": {}});
    conversation.tools = vec![json!({"type": "function", "function": function})];
    let model = seeing(&template("user", joins_the_tools));
    let prompt = model.prompt(&conversation).unwrap();
    assert!(prompt.text.contains("in the next message.<|open|>user:See"));
    assert_eq!(numbers(&prompt), [1]);
}

#[test]
fn a_typed_placeholder_takes_no_image_even_from_a_trusted_request() {
    for trusts in [false, true] {
        let mut options = LoadOptions::default();
        options.trust_control_text = trusts;
        let template = in_every_role();
        let files = [("config.json", SEES), ("chat_template.jinja", &template)];
        let model = model_with(&files, &["<|look|>", "<|pixels|>"], &options);
        let prompt = prompt(&model, &[showing(Role::User, PLACEHOLDER, 1)]);
        let place = prompt.images[0].placeholder.clone();
        let before = &prompt.ids[..place.start];
        assert!(model.tokenizer().decode(before).ends_with(PLACEHOLDER));
        assert!(!before.contains(&prompt.ids[place.end - 1]));
    }
}

#[test]
fn images_become_notes_where_a_template_miscounts_them() {
    let drops_old_turns = "{% if messages | length > 4 and loop.first and m.content is not string %}{% continue %}{% endif %}";
    let model = seeing(&template("user", drops_old_turns));
    let mut messages = vec![showing(Role::User, "See", 1)];
    for role in [Role::Assistant, Role::User, Role::Assistant] {
        messages.push(Message::new(role, vec!["Yes".into()]));
    }
    messages.push(showing(Role::User, "And this", 2));
    let prompt = prompt(&model, &messages);
    assert!(prompt.images.is_empty() && prompt.text.contains("And this[image omitted]"));
    assert_eq!(prompt.mends, [HistoryMend::ImagesOmitted]);
}

#[test]
fn the_processors_template_is_taken_and_the_tokenizers_kept_for_tools() {
    let of_tokenizer = format!("tokenizer's {}", template("", ""));
    let of_processor = in_every_role().replace("{{ tools | tojson if tools }}", "processor's ");
    let configs = [of_tokenizer, of_processor].map(|t| json!({"chat_template": t}).to_string());
    let mut files = vec![
        ("tokenizer_config.json", configs[0].as_str()),
        ("chat_template.json", &configs[1]),
    ];
    let tool = json!({"type": "function", "function": {"name": "shot", "parameters": {}}});
    let whose = |model: &Model, message: Message, tools: &[_]| {
        let mut conversation = Conversation::new(vec![message]);
        conversation.tools = tools.to_vec();
        let prompt = model.prompt(&conversation).unwrap();
        assert_eq!(prompt.text.contains("shot"), !tools.is_empty());
        prompt.text.split_once("'s").unwrap().0.to_owned()
    };
    let text = || Message::new(Role::User, vec!["Hi".into()]);
    assert_eq!(whose(&model_of(&files), text(), &[]), "tokenizer");

    files.push(("config.json", SEES));
    let (model, tools) = (model_of(&files), [tool]);
    assert_eq!(whose(&model, text(), &[]), "processor");
    assert_eq!(whose(&model, text(), &tools), "tokenizer");
    let image = showing(Role::User, "See", 1);
    assert_eq!(whose(&model, image, &tools), "processor");
}

#[test]
fn a_truncated_conversation_keeps_the_image_of_its_task() {
    let mut messages = vec![showing(Role::User, "See", 1)];
    for turn in 0..40 {
        let mut calls = Message::new(Role::Assistant, Vec::new());
        calls.calls = vec![PastCall::new(turn.to_string(), "ls".into(), "{}".into())];
        let mut result = Message::new(Role::Tool, vec!["x ".repeat(20)]);
        result.call_id = Some(turn.to_string());
        messages.extend([calls, result]);
    }
    let mut conversation = Conversation::new(messages);
    conversation.may_truncate = true;
    let model = seeing(&in_every_role());
    let prompt = model.prompt_within("", &conversation, 1000).unwrap();
    assert_eq!(prompt.mends, [HistoryMend::Truncated]);
    assert_eq!(numbers(&prompt), [1]);
}

#[test]
fn every_image_of_a_random_history_meets_its_placeholder() {
    for template in [in_every_role(), only_from_the_user(), alternating()] {
        check_histories(&seeing(&template), 100).unwrap();
    }
}

#[test]
#[ignore = "set TOKENWEIR_TEMPLATES to a folder of .jinja files"]
fn a_folder_of_templates_shows_every_image() {
    let templates = env::var_os("TOKENWEIR_TEMPLATES").expect("TOKENWEIR_TEMPLATES names a folder");
    let mut faults = Vec::new();
    let mut seeing_models = 0;
    for path in fs::read_dir(templates).unwrap().map(|e| e.unwrap().path()) {
        let source = fs::read_to_string(&path).unwrap_or_default();
        if path.extension() != Some("jinja".as_ref()) || !source.contains("image") {
            continue;
        }
        let files = [("config.json", SEES), ("chat_template.jinja", &source)];
        let model = model_with(&files, &bracketed(&source), &LoadOptions::default());
        let sample = prompt(&model, &[showing(Role::User, "See", 1)]);
        let Some(placed) = sample.images.first() else {
            println!("{}: no placeholder", path.display());
            continue;
        };
        let placeholder = &sample.ids[placed.placeholder.clone()];
        let placeholder = model.tokenizer().decode(placeholder);
        println!("{}: {placeholder}", path.display());
        seeing_models += 1;
        let fault = check_histories(&model, 40).err();
        faults.extend(fault.map(|fault| format!("{}: {fault}", path.display())));
    }
    assert!(seeing_models > 0 && faults.is_empty(), "{faults:#?}");
}

/// What a template spells that looks like a control token.
fn bracketed(source: &str) -> Vec<&str> {
    let is_name = |c: char| c.is_ascii_alphabetic() || "|_/".contains(c);
    let tokens = [('<', '>'), ('[', ']')]
        .into_iter()
        .flat_map(|(open, close)| {
            source.match_indices(open).filter_map(move |(start, _)| {
                let end = start + 1 + source[start + 1..].find(|c| !is_name(c))?;
                let is_token = end > start + 3 && source[end..].starts_with(close);
                is_token.then(|| &source[start..=end])
            })
        });
    let minimax = "]<]image[>[";
    Vec::from_iter(BTreeSet::from_iter(tokens.chain([minimax])))
}

fn check_histories(model: &Model, cases: u32) -> Result<(), String> {
    let inputs = (histories(), any::<u16>());
    let outcome = TestRunner::new(seeded(cases)).run(&inputs, |((steps, shapes), chosen)| {
        check_images(model, conversation(&steps, &shapes), chosen)
    });
    outcome.map_err(|fault| fault.to_string())
}

/// Gives the `chosen` messages an image each. All are shown, in the order of their messages' words.
fn check_images(
    model: &Model,
    mut conversation: Conversation,
    chosen: u16,
) -> Result<(), TestCaseError> {
    let mut given = Vec::new();
    for (index, message) in (0..).zip(&mut conversation.messages) {
        let has_word = message.content.first().is_some_and(|text| !text.is_empty());
        if chosen >> index & 1 == 1 && has_word && message.role != Role::Assistant {
            add_image(message, index);
            given.push(index);
        }
    }
    let prompt = model.prompt(&conversation)?;
    prop_assert!(!prompt.mends.contains(&HistoryMend::Flattened));
    let place_of = |index: &u8| prompt.text.find(&format!("ZQtext{index}z"));
    prop_assert!(given.iter().all(|index| place_of(index).is_some()));
    given.sort_by_key(place_of);
    prop_assert_eq!(numbers(&prompt), given, "{}", prompt.text);
    Ok(())
}
