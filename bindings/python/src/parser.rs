//! Reading whole outputs, and what Python hands over for that.

use pyo3::call::PyCallArgs;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyList, PyString, PyTuple};
use serde_json::Value;
use tokenweir_api::chat::read_options;
use tokenweir_core::{Finish, Lexicon, Options};

use crate::error::refusal;
use crate::model::{Model, lexicon_of};
use crate::results::Turn;
use crate::stream::{Reading, Stream};

/// Reads the outputs that answer one request. It holds no state, so it serves any number of them, from any thread.
#[pyclass(frozen, module = "tokenweir")]
pub(crate) struct Parser {
    pub(crate) lexicon: Lexicon,
    pub(crate) options: Options,
    pub(crate) prompt: String,
}

#[pymethods]
impl Parser {
    #[new]
    #[pyo3(signature = (model_or_format, *, prompt = None, **options))]
    fn new(
        model_or_format: &Bound<'_, PyAny>,
        prompt: Option<&Bound<'_, PyAny>>,
        options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Self> {
        let model = model_or_format
            .cast::<Model>()
            .ok()
            .map(|model| &model.get().files);
        let lexicon = model.map_or_else(
            || lexicon_of(model_or_format),
            |model| Ok(model.lexicon().clone()),
        )?;
        let prompt = match (
            prompt
                .map(|prompt| Chunk::read(prompt, &lexicon))
                .transpose()?,
            model,
        ) {
            (Some(Chunk::Text(text)), _) => text,
            (Some(Chunk::Ids(ids)), Some(model)) => model.tokenizer().decode(&ids),
            _ => model
                .and_then(|model| model.template().sample_prompt())
                .unwrap_or_default(),
        };
        let request = request_json(model_or_format.py(), "for_parser", (options,))?;
        let options = read_options(serde_json::from_str::<Value>(&request).map_err(refusal)?)
            .map_err(refusal)?;
        Ok(Self {
            lexicon,
            options,
            prompt,
        })
    }

    /// Reads a whole output, as text or as token ids.
    #[pyo3(signature = (output, finish = None))]
    fn parse<'py>(
        &self,
        output: &Bound<'py, PyAny>,
        finish: Option<Ending>,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.read(&Chunk::read(output, &self.lexicon)?, finish)
            .into_pyobject(output.py())
    }

    /// Starts to read an output that comes in pieces.
    fn stream(&self) -> Stream {
        Stream::new(Reading::new(self))
    }

    fn __repr__(&self) -> String {
        format!("<tokenweir.Parser for {}>", self.lexicon.format().name())
    }
}

impl Parser {
    fn read(&self, output: &Chunk, finish: Option<Ending>) -> Turn {
        let mut reading = Reading::new(self);
        reading.push(output, |_| {});
        reading.finish(finish, |_| {})
    }
}

/// Reads many whole outputs, each with its own parser, and without the GIL.
#[pyfunction]
#[pyo3(signature = (parsers, outputs, finishes = None))]
pub(crate) fn parse_batch(
    parsers: Vec<Py<Parser>>,
    outputs: &Bound<'_, PyAny>,
    finishes: Option<Vec<Option<Ending>>>,
) -> PyResult<Vec<Turn>> {
    let py = outputs.py();
    let outputs: Vec<_> = outputs.try_iter()?.collect::<PyResult<_>>()?;
    let finishes = finishes.unwrap_or_else(|| vec![None; outputs.len()]);
    for (name, count) in [("parsers", parsers.len()), ("finishes", finishes.len())] {
        if count != outputs.len() {
            return Err(PyValueError::new_err(format!(
                "{count} {name} were given for {} outputs",
                outputs.len()
            )));
        }
    }
    let parsers = Vec::from_iter(parsers.iter().map(Py::get));
    let chunks = parsers
        .iter()
        .zip(&outputs)
        .map(|(parser, output)| Chunk::read(output, &parser.lexicon));
    let chunks: Vec<_> = chunks.collect::<PyResult<_>>()?;
    let jobs = parsers.iter().zip(&chunks).zip(finishes);
    Ok(py.detach(|| {
        jobs.map(|((parser, chunk), finish)| parser.read(chunk, finish))
            .collect()
    }))
}

/// Keyword options as the JSON of a request, written by a function of `_request.py`.
pub(crate) fn request_json<'py>(
    py: Python<'py>,
    writer: &str,
    arguments: impl PyCallArgs<'py>,
) -> PyResult<String> {
    py.import(intern!(py, "tokenweir._request"))?
        .call_method1(writer, arguments)?
        .extract()
}

/// Some of a model's output.
pub(crate) enum Chunk {
    Text(String),
    Ids(Vec<u32>),
}

impl Chunk {
    pub(crate) fn read(value: &Bound<'_, PyAny>, lexicon: &Lexicon) -> PyResult<Self> {
        if let Ok(text) = value.cast::<PyString>() {
            // A lone surrogate, such as `surrogateescape` leaves of a cut character, reads as invalid UTF-8 does.
            return Ok(Self::Text(text.to_string_lossy().into_owned()));
        }
        let ids = read_ids(value)?;
        if lexicon.vocabulary().is_empty() {
            return Err(PyTypeError::new_err(
                "a format alone reads only text; token ids need a Model",
            ));
        }
        Ok(Self::Ids(ids))
    }
}

fn read_ids(value: &Bound<'_, PyAny>) -> PyResult<Vec<u32>> {
    let read_id = |id: &Bound<'_, PyAny>| match id.extract() {
        Ok(id) => Ok(id),
        Err(_) if id.is_instance_of::<PyInt>() => {
            Err(PyValueError::new_err(format!("{id} is not a token id")))
        }
        Err(_) => Err(PyTypeError::new_err(format!(
            "a token id is an int, not {}",
            id.get_type().name()?
        ))),
    };
    if value.is_instance_of::<PyInt>() {
        Ok(vec![read_id(value)?])
    } else if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
        value.try_iter()?.map(|id| read_id(&id?)).collect()
    } else if let Some(to_list) = value.getattr_opt(intern!(value.py(), "tolist"))? {
        // Tensors and arrays are slow to read an element at a time.
        read_ids(&to_list.call0()?)
    } else {
        let kind = value.get_type().name()?;
        Err(PyTypeError::new_err(format!(
            "expected text, or token ids in a list, a tuple or an array, not {kind}"
        )))
    }
}

/// Why the engine stopped: `"stop"` or `"length"`.
#[derive(Clone, Copy)]
pub(crate) struct Ending(pub(crate) Finish);

impl FromPyObject<'_, '_> for Ending {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let name: &str = value.extract()?;
        let finish = [Finish::Stop, Finish::Length]
            .into_iter()
            .find(|finish| finish.as_str() == name);
        finish.map(Self).ok_or_else(|| {
            PyValueError::new_err(format!("a finish is 'stop' or 'length', not '{name}'"))
        })
    }
}
