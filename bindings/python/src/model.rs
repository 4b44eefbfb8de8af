//! What a parser is made from: a model's files, or a format alone.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::OnceLock;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tokenweir_api::{Api, Chat, Input, Settings};
use tokenweir_core::spec::Hole;
use tokenweir_core::{Lexicon, Options};
use tokenweir_model::{
    ChatTemplate, Checkpoint, Conversation, Detection, Extender, LoadOptions, load_format,
};

use crate::error::{cannot_load, refusal};
use crate::parser::request_json;
use crate::prompt::Prompt;

/// How a family of models writes reasoning, content and tool calls: a built-in format's name, or a TOML file.
#[pyclass(frozen, module = "tokenweir")]
pub(crate) struct Format(pub(crate) Lexicon);

#[pymethods]
impl Format {
    #[new]
    fn new(name_or_file: PathBuf) -> PyResult<Self> {
        Ok(Self(load_format(name_or_file).map_err(cannot_load)?.into()))
    }

    /// The format that a chat template implies. `special_tokens` are those that it knows by name, such as `eos_token`.
    #[staticmethod]
    #[pyo3(signature = (template, special_tokens = None))]
    fn from_template(
        py: Python<'_>,
        template: &str,
        special_tokens: Option<BTreeMap<String, String>>,
    ) -> PyResult<Self> {
        py.detach(|| {
            let template = ChatTemplate::new(template, &special_tokens.unwrap_or_default())
                .map_err(cannot_load)?;
            Ok(Self(
                Detection::of_template(&template, &LoadOptions::default())
                    .format()
                    .clone()
                    .into(),
            ))
        })
    }

    /// Its name.
    #[getter]
    fn name(&self) -> &str {
        self.0.format().name()
    }

    fn _history_call_id(&self, given: &str, name: &str, index: usize) -> String {
        self.0.format().history_call_id(given, name, index)
    }

    fn __repr__(&self) -> String {
        format!("<tokenweir.Format {}>", self.name())
    }
}

/// The [`Format`] that an argument is, or names.
pub(crate) fn lexicon_of(format: &Bound<'_, PyAny>) -> PyResult<Lexicon> {
    if let Ok(format) = format.cast::<Format>() {
        return Ok(format.get().0.clone());
    }
    let wrong_type = |_| {
        PyTypeError::new_err(format!(
            "{format:?} is not a Format, or a format's name or file"
        ))
    };
    Ok(Format::new(format.extract().map_err(wrong_type)?)?.0)
}

/// A model's tokenizer, chat template and output format, from a folder or the Hugging Face hub. No weights are read.
#[pyclass(frozen, module = "tokenweir")]
pub(crate) struct Model {
    name: String,
    pub(crate) files: tokenweir_model::Model,
    /// Made for the first prompt that is extended.
    extender: OnceLock<Extender>,
}

impl Model {
    /// Reads the JSON of a Chat Completions request.
    pub(crate) fn read(&self, body: &str) -> PyResult<(Conversation, Options)> {
        let (request, _) =
            Chat::read(body.as_bytes(), &Settings::new(&self.name)).map_err(refusal)?;
        let Input::Conversation(conversation) = request.input else {
            unreachable!("a chat has messages")
        };
        if !conversation.tools.is_empty() && self.files.detection().tools_problem().is_some() {
            let problem = "has no known way to call tools; load it with a `chat_template` or a `format` that has";
            return Err(refusal(format_args!("tools: `{}` {problem}", self.name)));
        }
        Ok((conversation, request.options))
    }

    pub(crate) fn extender(&self) -> &Extender {
        self.extender.get_or_init(|| Extender::new(&self.files))
    }
}

#[pymethods]
impl Model {
    #[new]
    #[pyo3(signature = (name_or_folder, *, format = None, chat_template = None, trust_control_text = false))]
    fn new(
        py: Python<'_>,
        name_or_folder: PathBuf,
        format: Option<&Bound<'_, PyAny>>,
        chat_template: Option<PathBuf>,
        trust_control_text: bool,
    ) -> PyResult<Self> {
        let mut options = LoadOptions::default();
        options.format = format
            .map(lexicon_of)
            .transpose()?
            .map(|lexicon| lexicon.format().clone());
        options.chat_template = chat_template;
        options.trust_control_text = trust_control_text;
        let load = || {
            let checkpoint = Checkpoint::open(name_or_folder)?;
            Ok(Self {
                name: checkpoint.name().to_owned(),
                files: tokenweir_model::Model::load(&checkpoint, &options)?,
                extender: OnceLock::new(),
            })
        };
        py.detach(load).map_err(cannot_load)
    }

    /// The format of its output.
    #[getter]
    fn format(&self) -> Format {
        Format(self.files.lexicon().format().clone().into())
    }

    /// The ids that end its turn, at which an engine should stop.
    #[getter]
    fn end_ids(&self) -> Vec<u32> {
        self.files.lexicon().end_ids().to_vec()
    }

    /// The prompt for Chat Completions messages, with the parser for what the model makes of it.
    #[pyo3(signature = (messages, **options))]
    fn render(
        this: &Bound<'_, Self>,
        messages: &Bound<'_, PyAny>,
        options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Prompt> {
        let py = messages.py();
        let body = request_json(py, "for_render", (options, messages))?;
        let model = this.get();
        let (prompt, conversation, options) = py.detach(|| -> PyResult<_> {
            let (conversation, options) = model.read(&body)?;
            let prompt = model.files.prompt(&conversation).map_err(refusal)?;
            Ok((prompt, conversation, options))
        })?;
        Prompt::new(this, prompt, conversation, options)
    }

    /// The opener, which may be empty, and the closer of each block of reasoning that the model is expected to write.
    /// A format may have others, which a model that never reasons has inherited with its tokenizer.
    fn _reasoning_markers(&self) -> Vec<(String, String)> {
        let is_in_template = |marker: &str| {
            let stem = Hole::Suffix.split(marker).0;
            !stem.is_empty() && self.files.template().source().contains(stem)
        };
        let spec = self.files.lexicon().format().spec();
        let blocks = spec.reasoning.iter().filter(|_| spec.messages.is_none());
        blocks
            .map(|block| Hole::Text.split(block))
            .map(|(opener, closer)| (opener.trim().to_owned(), closer.trim().to_owned()))
            .filter(|(opener, closer)| is_in_template(opener) || is_in_template(closer))
            .collect()
    }

    fn __repr__(&self) -> String {
        format!(
            "<tokenweir.Model {}, format {}>",
            self.name,
            self.files.lexicon().format().name()
        )
    }
}
