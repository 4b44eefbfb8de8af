//! The variables by which a template turns reasoning on and off, and sets its effort.

use std::collections::HashSet;

use serde_json::Value;

use super::mend::PromptEnd;
use super::{Variant, probe};
use crate::{Conversation, Effort};

type Assignment = (&'static str, Value);

const EFFORT_VARIABLES: [&str; 4] = [
    "reasoning_effort",
    "thinking_effort",
    "reasoning_strength",
    "thinking_level",
];
const EFFORTS: [(Effort, &str); 6] = [
    (Effort::Minimal, "minimal"),
    (Effort::Low, "low"),
    (Effort::Medium, "medium"),
    (Effort::High, "high"),
    (Effort::XHigh, "xhigh"),
    (Effort::Max, "max"),
];

/// The switches in use, each with its values for on and for off.
fn switches() -> [(&'static str, Value, Value); 9] {
    [
        ("enable_thinking", true.into(), false.into()),
        ("thinking", true.into(), false.into()),
        ("reasoning", true.into(), false.into()),
        ("enable_reasoning", true.into(), false.into()),
        ("thinking_mode", "enabled".into(), "disabled".into()),
        ("thinking_mode", "thinking".into(), "chat".into()),
        ("thinking_option", "on".into(), "off".into()),
        ("thinking_budget", (-1).into(), 0.into()),
        ("skip_think", false.into(), true.into()),
    ]
}

#[derive(Debug, Default)]
pub(super) struct Thinking {
    on: Option<Assignment>,
    off: Option<Assignment>,
    /// The efforts that the template knows, from least to most.
    efforts: Vec<(Effort, Assignment)>,
}

impl Thinking {
    pub(super) fn probe(template: &Variant) -> Self {
        let mut thinking = Self::default();
        let switch = switches().into_iter().find(|(name, on, off)| {
            let with = |value: &Value| render(template, [(*name, value.clone())]);
            template.source.contains(name)
                && with(on).zip(with(off)).is_some_and(|(on, off)| on != off)
        });
        if let Some((name, on, off)) = switch {
            (thinking.on, thinking.off) = (Some((name, on)), Some((name, off)));
        }
        let named = EFFORT_VARIABLES
            .into_iter()
            .filter(|name| template.source.contains(name));
        if let Some((name, efforts)) = named
            .filter_map(|name| Some((name, thinking.find_efforts(template, name)?)))
            .next()
        {
            thinking.efforts = efforts;
            if thinking.off.is_none() {
                thinking.switch_by_effort(template, name);
            }
        } else if template.source.contains("low_effort") {
            let setting = |is_low: bool| ("low_effort", is_low.into());
            thinking.efforts = vec![
                (Effort::Low, setting(true)),
                (Effort::Medium, setting(false)),
            ];
        }
        thinking
    }

    /// The efforts that the template takes in this variable, unless they all come to the same.
    fn find_efforts(
        &self,
        template: &Variant,
        name: &'static str,
    ) -> Option<Vec<(Effort, Assignment)>> {
        let with = |word: &str| {
            render(
                template,
                self.on.clone().into_iter().chain([(name, word.into())]),
            )
        };
        // A template that prints any word it is given knows the usual three, and those that it names.
        let prints_anything = with("Qeffort").is_some_and(|text| text.contains("Qeffort"));
        let plausible = EFFORTS.into_iter().filter(|(effort, word)| {
            !prints_anything
                || (Effort::Low..=Effort::High).contains(effort)
                || template.quotes(word)
        });
        let (efforts, texts): (_, HashSet<_>) = plausible
            .filter_map(|(effort, word)| Some(((effort, (name, word.into())), with(word)?)))
            .unzip();
        (texts.len() > 1).then_some(efforts)
    }

    /// With no switch, off is an effort of its own, or else the least.
    fn switch_by_effort(&mut self, template: &Variant, name: &'static str) {
        let mut words = ["none", "no_think", "off"]
            .into_iter()
            .filter(|word| template.quotes(word));
        let Some((off, text)) =
            words.find_map(|off| Some((off, render(template, [(name, off.into())])?)))
        else {
            self.off = self.nearest(Effort::Minimal);
            return;
        };
        self.off = Some((name, off.into()));
        if render(template, []) == Some(text) {
            self.on = self.nearest(Effort::Medium);
        }
    }

    /// What to set for a request. Of two settings of one variable, the later wins.
    pub(super) fn variables(
        &self,
        thinking: Option<bool>,
        effort: Option<Effort>,
    ) -> Vec<Assignment> {
        match thinking.or(effort.map(|effort| effort != Effort::None)) {
            None => Vec::new(),
            Some(false) => Vec::from_iter(self.off.clone()),
            Some(true) => self
                .on
                .clone()
                .into_iter()
                .chain(effort.and_then(|effort| self.nearest(effort)))
                .collect(),
        }
    }

    /// The nearest effort, and in a tie the higher.
    fn nearest(&self, wanted: Effort) -> Option<Assignment> {
        let nearest = self
            .efforts
            .iter()
            .rev()
            .min_by_key(|(effort, _)| (*effort as u8).abs_diff(wanted as u8));
        nearest.map(|(_, setting)| setting.clone())
    }
}

fn render(template: &Variant, settings: impl IntoIterator<Item = Assignment>) -> Option<String> {
    let template_variables = settings
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value))
        .collect();
    let mut conversation = Conversation::new(vec![probe::user(1)]);
    conversation.template_variables = template_variables;
    template.render_probe(&conversation, &template.habits, PromptEnd::NewTurn)
}
