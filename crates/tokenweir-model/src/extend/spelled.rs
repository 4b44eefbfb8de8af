//! A prompt that can be cut by its text. Its ids are kept and not made again, so text in it stays text.

use std::mem;
use std::ops::Range;

use super::turn_end::OutputEnd;
use crate::{HistoryMend, Model, PlacedImage, Prompt, PromptError};

pub(super) struct SpelledPrompt<'a> {
    model: &'a Model,
    /// Its text is that of its ids, which a tokenizer may have normalized.
    prompt: Prompt,
    /// Where each token starts in the text, and last where the text ends.
    edges: Vec<usize>,
}

impl<'a> SpelledPrompt<'a> {
    pub(super) fn new(model: &'a Model, mut prompt: Prompt) -> Option<Self> {
        let vocabulary = model.lexicon().vocabulary();
        let (mut bytes, mut edges) = (Vec::with_capacity(prompt.text.len()), vec![0]);
        for &id in &prompt.ids {
            bytes.extend_from_slice(vocabulary.bytes(id));
            edges.push(bytes.len());
        }
        prompt.text = String::from_utf8(bytes).ok()?;
        Some(Self {
            model,
            prompt,
            edges,
        })
    }

    pub(super) fn text(&self) -> &str {
        &self.prompt.text
    }

    pub(super) fn mends(&self) -> &[HistoryMend] {
        &self.prompt.mends
    }

    /// These stretches of the prompt, after the closer that an output may lack.
    pub(super) fn keep(
        mut self,
        output_end: &OutputEnd,
        stretches: Vec<Range<usize>>,
    ) -> Result<Prompt, PromptError> {
        let whole_text = mem::take(&mut self.prompt.text);
        let whole_ids = mem::take(&mut self.prompt.ids);
        let whole_images = mem::take(&mut self.prompt.images);
        let (mut text, mut ids) = match output_end {
            // The decoder takes it as a sign that what follows is a new turn.
            OutputEnd::Token(token) => (token.clone(), Vec::new()),
            OutputEnd::InReasoning(closer) => (closer.clone(), self.encode_inside(closer)?),
            _ => Default::default(),
        };
        let mut images = Vec::new();
        for stretch in stretches {
            let first = self.edges.partition_point(|&edge| edge < stretch.start);
            let end = self.edges.partition_point(|&edge| edge <= stretch.end) - 1;
            let (start_edge, end_edge) = (self.edges[first], self.edges[end]);
            let cut_token = |range| self.encode_inside(whole_text.get(range).unwrap_or_default());
            ids.extend(cut_token(stretch.start..start_edge.min(stretch.end))?);
            if first <= end {
                let moved = |place: usize| ids.len() + place - first;
                for PlacedImage {
                    image, placeholder, ..
                } in &whole_images
                {
                    if first <= placeholder.start && placeholder.end <= end {
                        let placeholder = moved(placeholder.start)..moved(placeholder.end);
                        images.push(PlacedImage::new(image.clone(), placeholder));
                    }
                }
                ids.extend(&whole_ids[first..end]);
                ids.extend(cut_token(end_edge..stretch.end)?);
            }
            text.push_str(&whole_text[stretch]);
        }
        (self.prompt.text, self.prompt.ids, self.prompt.images) = (text, ids, images);
        let separated = HistoryMend::CallsSeparated;
        self.prompt.mends.retain(|&mend| mend != separated);
        Ok(self.prompt)
    }

    /// The ids of a text that follows a token. A tokenizer may put a space before one that follows nothing.
    fn encode_inside(&self, text: &str) -> Result<Vec<u32>, PromptError> {
        let (lexicon, tokenizer) = (self.model.lexicon(), self.model.tokenizer());
        let Some(&end_id) = lexicon.end_ids().first().filter(|_| !text.is_empty()) else {
            return tokenizer.encode(text);
        };
        let end_token = lexicon.vocabulary().text(end_id).unwrap_or_default();
        let ids = tokenizer.encode(&[end_token, text].concat())?;
        match ids.strip_prefix(&[end_id]) {
            Some(ids) => Ok(ids.to_vec()),
            None => tokenizer.encode(text),
        }
    }
}
