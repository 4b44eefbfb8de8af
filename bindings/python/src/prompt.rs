//! A prompt, and the next one of its conversation.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use tokenweir_core::Options;
use tokenweir_model::{Conversation, Role, SampledTurn};

use crate::error::refusal;
use crate::model::Model;
use crate::parser::{Chunk, Parser, request_json};

/// What a model is to continue.
#[pyclass(frozen, module = "tokenweir")]
pub(crate) struct Prompt {
    /// Its token ids, as a new list. Control tokens that a message spells are ordinary text in them.
    #[pyo3(get)]
    ids: Vec<u32>,
    /// The parser for the outputs that follow it.
    #[pyo3(get)]
    parser: Py<Parser>,
    model: Py<Model>,
    conversation: Conversation,
}

#[pymethods]
impl Prompt {
    /// The text that the chat template rendered or, in a prompt that extends another, that of its ids.
    #[getter]
    fn text(&self) -> &str {
        &self.parser.get().prompt
    }

    /// The next turn's prompt: these ids, those of `output` up to the end of its turn, and then only what is new.
    /// `messages` are the assistant's message that the output became, and those that follow it.
    fn extend(&self, output: &Bound<'_, PyAny>, messages: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (py, model) = (output.py(), self.model.get());
        let output = self.read_turn(output)?;
        let body = request_json(py, "for_render", (py.None(), messages))?;
        let (prompt, conversation, options) = py.detach(|| -> PyResult<_> {
            let (added, added_options) = model.read(&body)?;
            let mut options = self.parser.get().options.clone();
            options.tools = [&*options.tools, &added_options.tools].concat().into();
            options.continues_answer = false;
            let (prompt, conversation) = self.extend_by(&output, added)?;
            Ok((prompt, conversation, options))
        })?;
        Self::new(self.model.bind(py), prompt, conversation, options)
    }

    fn __repr__(&self) -> String {
        format!("<tokenweir.Prompt of {} tokens>", self.ids.len())
    }
}

impl Prompt {
    pub(crate) fn new(
        model: &Bound<'_, Model>,
        prompt: tokenweir_model::Prompt,
        conversation: Conversation,
        options: Options,
    ) -> PyResult<Self> {
        let parser = Parser {
            lexicon: model.get().files.lexicon().clone(),
            options,
            prompt: prompt.text,
        };
        Ok(Self {
            ids: prompt.ids,
            parser: Py::new(model.py(), parser)?,
            model: model.clone().unbind(),
            conversation,
        })
    }

    /// An output's ids, less the padding after its end.
    fn read_turn(&self, output: &Bound<'_, PyAny>) -> PyResult<Vec<u32>> {
        let Parser {
            lexicon, options, ..
        } = self.parser.get();
        let Chunk::Ids(mut ids) = Chunk::read(output, lexicon)? else {
            return Err(PyTypeError::new_err(
                "a prompt is extended by the ids that were generated, not by their text",
            ));
        };
        let ends_turn = |id: &u32| !options.ignore_end && lexicon.end_ids().contains(id);
        if let Some(end) = ids.iter().position(ends_turn) {
            ids.truncate(end + 1);
        }
        let tokens = lexicon.vocabulary().len();
        match ids.iter().find(|&&id| id as usize >= tokens) {
            Some(id) => Err(PyValueError::new_err(format!(
                "token id {id} is beyond the model's {tokens} tokens"
            ))),
            None => Ok(ids),
        }
    }

    fn extend_by(
        &self,
        output: &[u32],
        added: Conversation,
    ) -> PyResult<(tokenweir_model::Prompt, Conversation)> {
        let (model, mut conversation) = (self.model.get(), self.conversation.clone());
        // The message that was continued is whole among the added ones.
        conversation.messages.pop_if(|_| conversation.continue_last);
        conversation.continue_last = false;
        let start = conversation.messages.len();
        let roles = added.messages.iter().map(|message| message.role);
        let answers = roles.take_while(|&role| role == Role::Assistant).count();
        if answers == 0 {
            return Err(refusal(
                "messages[0]: it must be the assistant's message that the output became",
            ));
        }
        conversation.messages.extend(added.messages);

        let (files, extender) = (&model.files, model.extender());
        let turn = SampledTurn::new(start..start + answers, &self.ids, output);
        let new_part = extender.new_part(files, "", &conversation, &turn, usize::MAX);
        let mut prompt = new_part.map_err(refusal)?.ok_or_else(|| {
            refusal("messages: the chat template cannot show them apart from the output; render the whole conversation")
        })?;
        prompt.ids = [&self.ids, output, &prompt.ids].concat();
        prompt.text = files.tokenizer().decode(&prompt.ids);
        Ok((prompt, conversation))
    }
}
