//! The tools that an output calls though they were not offered, which is why some calls are read as content.

use std::slice;

use tokenweir_core::{Lexicon, Output, Tool};

use crate::case::Case;

/// How many words of the content are tried as names, and how many of those found are then tried alone.
const MOST_WORDS: usize = 100;
const MOST_NAMES: usize = 4;
const LONGEST_NAME: usize = 128;
const UNLIKELY_NAME: &str = "a_tool_that_no_output_calls";

/// The decoder is the judge: a word is such a tool's name if the output has a call to it once it is offered.
pub(super) fn unoffered_tools(lexicon: &Lexicon, case: &Case, output: &Output) -> Vec<String> {
    let is_new = |name: &String| !case.options.tools.iter().any(|tool| tool.name == *name);
    let names = distinct(called(output).filter(is_new), MOST_NAMES);
    if output.content.is_empty() || !lexicon.format().has_calls() {
        return names;
    }

    let is_unread = |name: &String| is_new(name) && !names.contains(name);
    let unread_calls = |offered: &[String]| {
        let output = decode_offering(lexicon, case, offered);
        distinct(called(&output).filter(is_unread), MOST_NAMES)
    };
    // Call markers are text where there are no tools, and any tool at all changes that.
    if case.options.tools.is_empty() {
        let marked = unread_calls(&[UNLIKELY_NAME.to_owned()]);
        if !marked.is_empty() {
            return [names, marked].concat();
        }
    }
    let words = distinct(likely_names(&output.content).filter(is_new), MOST_WORDS);
    let mut unmarked = unread_calls(&words);
    // One word on offer can make another look like a name.
    unmarked.retain(|name| unread_calls(slice::from_ref(name)).contains(name));
    [names, unmarked].concat()
}

fn called(output: &Output) -> impl Iterator<Item = String> {
    output.calls.iter().map(|call| call.name.clone())
}

/// The words that stand where a name may. Most of prose has a space before it, and no bracket after it.
fn likely_names(content: &str) -> impl Iterator<Item = String> {
    let is_in_name = |c: char| c.is_alphanumeric() || "_-.".contains(c);
    let mut follows_space = false;
    let runs = content.split_inclusive(move |c| !is_in_name(c));
    runs.filter_map(move |run| {
        let word = run.trim_end_matches(|c| !is_in_name(c));
        let is_prose = follows_space && !run.ends_with(['(', '{', '[', '<']);
        follows_space = run.ends_with(' ');
        (!is_prose && (1..=LONGEST_NAME).contains(&word.len())).then(|| word.to_owned())
    })
}

fn distinct(names: impl Iterator<Item = String>, most: usize) -> Vec<String> {
    let mut found = Vec::new();
    for name in names {
        if found.len() == most {
            break;
        }
        if !found.contains(&name) {
            found.push(name);
        }
    }
    found
}

fn decode_offering(lexicon: &Lexicon, case: &Case, names: &[String]) -> Output {
    let added = names.iter().map(|name| Tool::new(name, Default::default()));
    let mut trial = case.clone();
    trial.options.tools = case.options.tools.iter().cloned().chain(added).collect();
    trial.decode(lexicon).0
}
