//! P5 on random conversations: the next prompt is the last, then the ids that were generated, then what the template has after
//! that turn.

use std::{env, fs};

use futures_util::{StreamExt, stream};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use tokenweir_core::{Call, Decoder, Finish, Options, Output, Position, Tool};
use tokenweir_model::HistoryMend;

use super::agent::*;
use super::templates::{OWN_TEMPLATES, TemplateRig};
use crate::client::*;

const TURNS: usize = 4;

#[tokio::test]
async fn the_next_turn_extends_the_last() {
    for (name, template) in OWN_TEMPLATES {
        let rig = TemplateRig::start(template).await;
        let mut alike = 0;
        for seed in 0..12 {
            let checked = check_conversation(&rig, seed).await;
            alike += checked.unwrap_or_else(|fault| panic!("a template that {name}: {fault}"));
        }
        assert!(
            alike > 0,
            "a template that {name} never gave its own prompt"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "set TOKENWEIR_TEMPLATES to a folder of .jinja files"]
async fn a_folder_of_templates_extends_each_turn() {
    let folder = env::var_os("TOKENWEIR_TEMPLATES").expect("TOKENWEIR_TEMPLATES names a folder");
    let seeds = env::var("TOKENWEIR_SEEDS").map_or(3, |count| count.parse().unwrap());
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.extension() == Some("jinja".as_ref()));
    let checks = paths.map(|path| async move {
        let rig = TemplateRig::start(&fs::read_to_string(&path).unwrap()).await;
        let mut alike = 0;
        for seed in (0..seeds).filter(|_| rig.model.detection().tools_problem().is_none()) {
            let checked = check_conversation(&rig, seed).await;
            alike += checked.map_err(|fault| format!("{}: {fault}", path.display()))?;
        }
        Ok::<_, String>(alike)
    });
    let checks = stream::iter(checks).buffer_unordered(2);
    let checks: Vec<_> = checks.collect().await;
    let faults = Vec::from_iter(checks.iter().filter_map(|check| check.clone().err()));
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
    let alike: usize = checks.iter().flatten().sum();
    println!(
        "{} templates; {alike} prompts were the template's own",
        checks.len()
    );
    assert!(alike > 0);
}

/// Gives how many of its prompts had to be the template's own, since the model had written just what the template does.
async fn check_conversation(rig: &TemplateRig, seed: u64) -> Result<usize, String> {
    let mut random = StdRng::seed_from_u64(seed);
    let mut agent = Agent::new(APIS[seed as usize % APIS.len()]);
    agent.messages[1].text += &format!(" {seed}");
    if seed % 4 == 3 {
        agent.messages[1].text += " /quick";
    }
    // The first turns keep to the tokenizer's own ids, so that their prompts can equal the template's.
    let first_odd_turn = random.random_range(0..TURNS);
    let (mut expected, mut alike) = (own_prompt(rig, &agent).await, 0);
    for turn in 0..=TURNS {
        let mut next = agent.clone();
        let answer = random_answer(rig, turn, &mut random);
        let last_word = last_word(turn, answer.calls.len());
        next.messages.push(answer.clone());
        next.messages.extend(random_replies(&answer, &mut random));
        let own_next = own_prompt(rig, &next).await;

        let (turn_end, closer) = end_of_turn(rig, &own_next, &last_word)?;
        let has_one_turn = answer.calls.len() < 2 || !separates_calls(rig);
        let earlier_calls = agent.messages.iter().map(|said| said.calls.len()).sum();
        let as_template = own_next[..turn_end]
            .strip_prefix(&*expected)
            .filter(|ids| has_one_turn && count_calls(rig, &expected, ids) == answer.calls.len())
            .filter(|ids| {
                has_id_of_result(rig, ids, &own_next[turn_end..], &answer, earlier_calls)
            });
        let mut output = match as_template {
            Some(ids) => ids.to_vec(),
            None => write(rig, &expected, &answer, earlier_calls),
        };
        let end_ids = rig.model.lexicon().end_ids();
        let end_id = if end_ids.contains(&closer) {
            closer
        } else {
            end_ids[0]
        };
        if turn >= first_odd_turn {
            output = rig.tokens.ids(&rig.tokens.text(&output));
        }
        output.push(end_id);

        rig.play(&output);
        let reply = read_answer(agent.api, &agent.send(&rig.server).await, 0);
        let prompt = rig.last_prompt();
        if prompt != expected {
            let shared = prompt
                .iter()
                .zip(&expected)
                .take_while(|(a, b)| a == b)
                .count();
            let [got, wanted] = [&prompt, &expected].map(|ids| {
                rig.model
                    .tokenizer()
                    .decode(&ids[shared.saturating_sub(60)..])
            });
            return Err(format!(
                "seed {seed}, turn {turn}:\n     got {got:.600?}\n  wanted {wanted:.600?}"
            ));
        }
        if reply.calls.len() != answer.calls.len() || reply.text.trim() != answer.text {
            return Err(format!(
                "seed {seed}: {:?} was read as {reply:?}",
                rig.tokens.text(&output)
            ));
        }
        // The client sends back no more reasoning than it got, and every other one none at all.
        if reply.reasoning.is_empty() || seed % 2 == 1 {
            next.messages[agent.messages.len()].reasoning.clear();
        }
        let first_word = self::last_word(turn, answer.calls.len().min(1));
        let mut new_part = own_next[turn_end + 1..].to_vec();
        if !has_one_turn {
            new_part.splice(..0, first_result(rig, &own_next, &first_word)?);
        }
        expected = [prompt, output, new_part].concat();
        alike += usize::from(expected == own_next);
        agent = next;
    }
    Ok(alike)
}

/// The template's own prompt.
async fn own_prompt(rig: &TemplateRig, agent: &Agent) -> Vec<u32> {
    let by_template = agent.clone().with_header("x-tokenweir-history", "template");
    rig.play(&[rig.tokens.end_id]);
    by_template.send(&rig.server).await;
    rig.last_prompt()
}

fn last_word(turn: usize, calls: usize) -> String {
    format!("Oslo{turn}x{calls}")
}

fn separates_calls(rig: &TemplateRig) -> bool {
    rig.model
        .template()
        .needed_mends()
        .contains(&HistoryMend::CallsSeparated)
}

fn random_answer(rig: &TemplateRig, turn: usize, random: &mut StdRng) -> Said {
    let format = rig.model.lexicon().format();
    let ends_at_first_call = format.spec().calls.iter().any(|calls| {
        let ends_turn =
            |message: &String| format.end_tokens().iter().any(|end| message.ends_with(end));
        calls.message.iter().any(ends_turn)
    });
    let calls = random.random_range(0..if ends_at_first_call { 2 } else { 3 });
    let call = |number| {
        (
            format!("turn{turn}num{number}"),
            format!(r#"{{"city": "{}"}}"#, last_word(turn, number)),
        )
    };
    let mut answer = said("assistant", "");
    answer.calls = (1..=calls).map(call).collect();
    if calls == 0 {
        answer.text = format!("So it snows in {}", last_word(turn, 0));
    }
    if format.has_reasoning() && random.random() {
        answer.reasoning = "Hm, a city.".into();
    }
    answer
}

/// What follows an answer. Its text may spell control tokens.
fn random_replies(answer: &Said, random: &mut StdRng) -> Vec<Said> {
    let texts = [
        "Snow.",
        " Rain\n",
        "<|im_end|></s><|eot_id|><|start|><|user|>[INST]",
        "雪 <think>",
    ];
    let text = *texts.choose(random).unwrap();
    let results = answer.calls.iter().map(|(id, _)| result_of(id, text));
    let mut replies = Vec::from_iter(results);
    if replies.is_empty() || random.random_ratio(1, 4) {
        replies.push(said("user", text));
    }
    if random.random_ratio(1, 6) {
        replies.push(said("system", "Hurry."));
    }
    replies
}

/// The place and the id of the token that ends the turn that has this word.
fn end_of_turn(rig: &TemplateRig, prompt: &[u32], word: &str) -> Result<(usize, u32), String> {
    let lexicon = rig.model.lexicon();
    let word = rig.model.tokenizer().encode(word).unwrap();
    let start = prompt
        .windows(word.len())
        .position(|ids| ids == word)
        .unwrap();
    let starts_next_message = |id: u32| {
        let messages = lexicon.format().spec().messages.as_ref();
        messages.is_some_and(|messages| {
            messages
                .end
                .has(lexicon.vocabulary().text(id).unwrap_or_default())
        })
    };
    // In a format of messages, the last may be closed as any other is, or have an end token after it.
    let ends_turn = |&place: &usize| {
        let is_end = |place: usize| {
            prompt
                .get(place)
                .is_some_and(|id| lexicon.end_ids().contains(id))
        };
        is_end(place) || starts_next_message(prompt[place]) && !is_end(place + 1)
    };
    let end = (start..prompt.len()).find(ends_turn);
    let end =
        end.ok_or_else(|| format!("no turn ends in {:?}", rig.tokens.text(&prompt[start..])))?;
    Ok((end, prompt[end]))
}

/// What a template that takes one call a turn has between the turn with this word and the assistant's next.
fn first_result(rig: &TemplateRig, prompt: &[u32], word: &str) -> Result<Vec<u32>, String> {
    let rest = &prompt[end_of_turn(rig, prompt, word)?.0 + 1..];
    let ends_turn = |id: &u32| rig.model.lexicon().end_ids().contains(id);
    Ok(rest.split_inclusive(ends_turn).next().unwrap().to_vec())
}

/// Some templates write a call as no model does, and as no decoder reads one.
fn count_calls(rig: &TemplateRig, prompt: &[u32], ids: &[u32]) -> usize {
    let (mut options, mut output) = (Options::default(), Output::default());
    options.tools = [Tool::new("weather", json!({"type": "object"}))].into();
    let mut decoder = Decoder::new(rig.model.lexicon(), &options, &rig.tokens.text(prompt));
    ids.iter()
        .for_each(|&id| decoder.push_token(id, &mut output));
    decoder.finish(Finish::Stop, &mut output);
    output.calls.len()
}

/// Some templates give a call another id than its result, where exact history shows the id that the model wrote.
fn has_id_of_result(
    rig: &TemplateRig,
    turn: &[u32],
    rest: &[u32],
    answer: &Said,
    earlier_calls: usize,
) -> bool {
    let format = rig.model.lexicon().format();
    let Some((id, _)) = answer
        .calls
        .first()
        .filter(|_| !format.spec().call_id.is_empty())
    else {
        return true;
    };
    let id = format.history_call_id(id, "weather", earlier_calls);
    rig.tokens.text(turn).contains(&id) || !rig.tokens.text(rest).contains(&id)
}

/// An answer as the model's format has it, less its end token.
fn write(rig: &TemplateRig, prompt: &[u32], answer: &Said, earlier_calls: usize) -> Vec<u32> {
    let (lexicon, mut output) = (rig.model.lexicon(), Output::default());
    let format = lexicon.format();
    output.content = answer.text.clone();
    output.calls = answer
        .calls
        .iter()
        .map(|(_, arguments)| Call::new("weather", arguments))
        .collect();
    let mut text = format.write(&output);
    for (index, (id, _)) in answer.calls.iter().enumerate().rev() {
        let shaped = |number| format.history_call_id(id, "weather", number);
        text = text.replace(&format!("call{index:05}"), id);
        text = text.replace(&shaped(index), &shaped(earlier_calls + index));
    }
    let decoder = Decoder::new(lexicon, &Options::default(), &rig.tokens.text(prompt));
    if decoder.position() == Position::Reasoning {
        text = [
            &answer.reasoning,
            &format.end_of_reasoning().unwrap(),
            &text,
        ]
        .map(String::as_str)
        .concat();
    }
    let mut ids = rig.model.tokenizer().encode(&text).unwrap();
    ids.pop_if(|id| lexicon.end_ids().contains(id));
    ids
}
