//! Renders a prompt from a model's own files, and decodes token ids:
//! `cargo run -p tokenweir-model --example decode_ids [MODEL]`.

use std::env;
use std::error::Error;

use serde_json::json;
use tokenweir_core::{Call, Decoder, Finish, Options, Output, Tool};
use tokenweir_model::{Checkpoint, Conversation, LoadOptions, Message, Model, Role};

fn main() -> Result<(), Box<dyn Error>> {
    let name = env::args()
        .nth(1)
        .unwrap_or_else(|| "ibm-granite/granite-4.0-350m".to_owned());
    let model = Model::load(&Checkpoint::open(name)?, &LoadOptions::default())?;
    let format = model.lexicon().format();

    let schema = json!({"type": "object", "properties": {"city": {"type": "string"}}});
    let mut conversation = Conversation::default();
    conversation.messages.push(Message::new(
        Role::User,
        vec!["What is the weather in Oslo?".into()],
    ));
    conversation.tools.push(
        json!({"type": "function", "function": {"name": "get_weather", "parameters": schema}}),
    );
    let prompt = model.prompt(&conversation)?;
    println!(
        "The prompt has {} tokens, and the output's format is {}.",
        prompt.ids.len(),
        format.name()
    );

    // An engine would continue `prompt.ids`. In its place, the format writes a call as the model would.
    let mut scripted = Output::default();
    scripted
        .calls
        .push(Call::new("get_weather", r#"{"city":"Oslo"}"#));
    let generated = model.tokenizer().encode(&format.write(&scripted))?;

    let mut options = Options::default();
    options.tools = [Tool::new("get_weather", schema)].into();
    let (mut decoder, mut output) = (
        Decoder::new(model.lexicon(), &options, &prompt.text),
        Output::default(),
    );
    for id in generated {
        decoder.push_token(id, &mut output);
        if decoder.is_done() {
            break;
        }
    }
    let outcome = decoder.finish(Finish::Stop, &mut output);
    println!(
        "{:?}\nfinish_reason: {}",
        output.calls,
        outcome.reason.as_str()
    );
    Ok(())
}
