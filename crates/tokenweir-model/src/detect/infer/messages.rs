//! Turns that are a run of messages, each with a header that says what its body is.

use tokenweir_core::spec::{CallSpec, FormatSpec, MessageSpec, Patterns};

use super::calls::{self, with_names};
use crate::detect::evidence::Evidence;
use crate::detect::markup::{AtomKind, Markup};
use crate::detect::probes::{ANSWER, Probe, THOUGHT, TOOLS};

/// The readings of a template in which what ends the prompt comes again inside the turn. Others have none.
pub(super) fn drafts(evidence: &Evidence) -> Vec<FormatSpec> {
    MessageTurn::new(evidence)
        .and_then(|turn| turn.drafts())
        .unwrap_or_default()
}

struct MessageTurn<'a> {
    evidence: &'a Evidence<'a>,
    markup: &'a Markup,
    start: &'a str,
    /// The marker that ends a message which another follows. It is empty if the next one's start does that.
    end: &'a str,
}

impl<'a> MessageTurn<'a> {
    fn new(evidence: &'a Evidence<'a>) -> Option<Self> {
        let markup = &evidence.markup;
        let start = markup
            .unit_texts(&evidence.sample(Probe::OneCall)?.prompt)
            .pop()?;
        let several = [
            (Probe::ReasonedAnswer, THOUGHT),
            (Probe::ReasonedCall, THOUGHT),
            (Probe::TextAndCall, ANSWER),
        ];
        let after_text = |(probe, word)| {
            let sample = evidence
                .sample(probe)
                .filter(|sample| sample.prompt.trim_end().ends_with(start))?;
            Some(sample.text.split_once(word)?.1.split_once(start)?.0)
        };
        let after_call = || {
            Some(
                *markup
                    .markers(evidence.text(Probe::TwoCalls)?.split_once(start)?.0)
                    .last()
                    .unwrap_or(&""),
            )
        };
        let end = several
            .into_iter()
            .find_map(after_text)
            .or_else(after_call)?
            .trim();
        Some(Self {
            evidence,
            markup,
            start,
            end,
        })
    }

    fn drafts(&self) -> Option<Vec<FormatSpec>> {
        let thinking = self
            .header(Probe::ReasonedAnswer, THOUGHT)
            .or(self.header(Probe::ReasonedCall, THOUGHT));
        let answering = [Probe::Answer, Probe::TextAndCall].map(|probe| self.header(probe, ANSWER));
        let answering: Vec<_> = answering
            .into_iter()
            .flatten()
            .filter(|&header| Some(header) != thinking)
            .collect();
        let headers = || thinking.iter().chain(&answering);
        let mut body: Patterns = headers()
            .filter_map(|header| self.markup.markers(header).pop())
            .collect();

        let call = self.last_message(Probe::OneCall)?;
        let (header, _) = call.split_at(self.header_len(call, &body)?);
        let own_body = self
            .markup
            .markers(header)
            .pop()
            .filter(|marker| header.trim_end().ends_with(marker));
        body.add(own_body.unwrap_or_default());
        let header = with_names(header);
        let payload = |probe| {
            let call = self
                .last_message(probe)
                .filter(|_| probe != Probe::TwoCalls || !self.parts_calls())?;
            Some(call[self.header_len(call, &body)?..].trim())
        };

        let block = |header: &&str| format!("{header}{{text}}{}", self.end);
        let messages = MessageSpec {
            start: [self.start]
                .into_iter()
                .chain(self.markup.markers(self.start).first().copied())
                .collect(),
            end: self.ends(),
            next: if body.is_empty() {
                self.line_starts(&answering, &header)
            } else {
                Patterns::default()
            },
            recipient: self.recipient(&header)?,
            line_headers: body.is_empty(),
            body: body.clone(),
        };
        let draft = FormatSpec {
            reasoning: thinking.iter().map(block).collect(),
            content: answering.iter().map(block).collect(),
            turn_tokens: self.inner_markers(headers().copied().chain([header.as_str()]), &body),
            messages: Some(messages),
            ..FormatSpec::default()
        };
        let message = Patterns::from(format!("{header}{{call}}{}", self.end));
        let with = |calls| FormatSpec {
            calls: vec![CallSpec {
                message: message.clone(),
                ..calls
            }],
            ..draft.clone()
        };
        Some(
            calls::tables(self.markup, &payload)
                .into_iter()
                .map(with)
                .collect(),
        )
    }

    /// The header of the message that holds `word`.
    fn header(&self, probe: Probe, word: &str) -> Option<&'a str> {
        let before = self.evidence.text(probe)?.split_once(word)?.0;
        before
            .rsplit(self.start)
            .next()
            .filter(|header| !header.trim().is_empty())
    }

    /// A sample's last message, without its start or end.
    fn last_message(&self, probe: Probe) -> Option<&'a str> {
        let message = self
            .evidence
            .text(probe)?
            .rsplit(self.start)
            .next()?
            .trim_end();
        Some(message.strip_suffix(self.end).unwrap_or(message))
    }

    fn parts_calls(&self) -> bool {
        self.last_message(Probe::TwoCalls)
            .is_some_and(|last| !last.contains(TOOLS[0]))
    }

    /// A call's header ends as those of texts do, or else with its first marker or its line.
    fn header_len(&self, call: &str, body: &Patterns) -> Option<usize> {
        let atoms = self.markup.atoms(call);
        let mut markers = atoms.iter().filter(|atom| atom.kind == AtomKind::Marker);
        match markers
            .clone()
            .find(|marker| body.has(marker.text))
            .or(markers.next())
            .filter(|_| !body.is_empty())
        {
            Some(marker) => Some(marker.end()),
            None => Some(call.find('\n')? + 1),
        }
    }

    /// What in a header makes it a call's: the name with the text that leads up to it, or else with what follows it.
    fn recipient(&self, header: &str) -> Option<Patterns> {
        let Some((before, after)) = header.split_once("{name}") else {
            return Some(header.trim().into());
        };
        let atoms = self.markup.atoms(before);
        let lead = atoms
            .iter()
            .rev()
            .take_while(|atom| matches!(atom.kind, AtomKind::Word | AtomKind::Sign))
            .last();
        let lead = lead.or(atoms.iter().rfind(|atom| atom.kind != AtomKind::Space));
        Some(match lead {
            Some(lead) => format!("{}{{name}}", &before[lead.start..]).into(),
            None => format!("{{name}}{}", after.trim_end()).into(),
        })
    }

    fn ends(&self) -> Patterns {
        let turn_ends = self
            .evidence
            .turns
            .ends()
            .iter()
            .map(String::as_str)
            .filter(|_| !self.end.is_empty());
        [self.end].into_iter().chain(turn_ends).collect()
    }

    /// Where a header is only a line, its start may be prose too, so a message begins only with all of its header.
    fn line_starts(&self, texts: &[&str], call: &str) -> Patterns {
        let texts = texts.iter().map(|header| [self.start, header].concat());
        let has_object = self
            .evidence
            .text(Probe::OneCall)
            .is_some_and(|text| text.contains("\n{"));
        texts
            .chain([[self.start, call, if has_object { "{" } else { "" }].concat()])
            .collect()
    }

    fn inner_markers<'h>(
        &self,
        headers: impl Iterator<Item = &'h str>,
        body: &Patterns,
    ) -> Patterns {
        let markers = headers.flat_map(|header| self.markup.markers(header));
        markers
            .filter(|marker| !body.has(marker) && !marker.contains('{'))
            .collect()
    }
}
