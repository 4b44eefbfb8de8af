//! Reading an output piece by piece. A whole output is one piece.

use std::mem;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tokenweir_api::call_id;
use tokenweir_core::{Block, Decoder, Event, EventKind, Finish, Ledger, Lexicon, Output, Sink};

use crate::parser::{Chunk, Ending, Parser};
use crate::results::{Delta, Deltas, Turn};

/// One output as it comes: `push` each piece, then `finish`.
#[pyclass(module = "tokenweir")]
pub(crate) struct Stream {
    reading: Reading,
    output: Option<Py<PyAny>>,
}

impl Stream {
    pub(crate) fn new(reading: Reading) -> Self {
        Self {
            reading,
            output: None,
        }
    }

    fn check_open(&self) -> PyResult<()> {
        if self.output.is_some() {
            Err(PyRuntimeError::new_err("the stream is finished"))
        } else {
            Ok(())
        }
    }
}

#[pymethods]
impl Stream {
    /// Takes more text, a token id or several, and returns the events that are now certain.
    fn push(&mut self, chunk: &Bound<'_, PyAny>) -> PyResult<Deltas> {
        self.check_open()?;
        let mut deltas = Deltas::default();
        self.reading
            .push(&Chunk::read(chunk, &self.reading.lexicon)?, |delta| {
                deltas.add(delta)
            });
        Ok(deltas)
    }

    /// Ends the output, and returns the events for all that was held back.
    #[pyo3(signature = (finish = None))]
    fn finish(&mut self, py: Python<'_>, finish: Option<Ending>) -> PyResult<Deltas> {
        self.check_open()?;
        let mut deltas = Deltas::default();
        let turn = self.reading.finish(finish, |delta| deltas.add(delta));
        self.output = Some(turn.into_pyobject(py)?.unbind());
        Ok(deltas)
    }

    /// Whether a stop sequence or an end-of-turn id has ended the output, so that the engine can be stopped.
    #[getter]
    fn done(&self) -> bool {
        self.reading.decoder.is_done()
    }

    /// The whole output, once the stream is finished.
    #[getter]
    fn output(&self) -> PyResult<&Py<PyAny>> {
        self.output.as_ref().ok_or_else(|| {
            PyRuntimeError::new_err("the stream has no output until finish() is called")
        })
    }

    #[getter]
    fn _reasoning_tokens(&self) -> usize {
        self.reading.record.ledger.reasoning_tokens()
    }
}

/// A decoder, and the record of its events. It needs no GIL.
pub(crate) struct Reading {
    lexicon: Lexicon,
    decoder: Decoder,
    record: Record,
    /// How the output ended, unless the caller or the output itself says otherwise.
    presumed_finish: Finish,
}

#[derive(Default)]
struct Record {
    output: Output,
    call_ids: Vec<String>,
    is_in_call: bool,
    ledger: Ledger<()>,
}

impl Reading {
    pub(crate) fn new(parser: &Parser) -> Self {
        Self {
            lexicon: parser.lexicon.clone(),
            decoder: Decoder::new(&parser.lexicon, &parser.options, &parser.prompt),
            record: Record::default(),
            presumed_finish: Finish::Stop,
        }
    }

    pub(crate) fn push(&mut self, chunk: &Chunk, mut report: impl FnMut(Delta<&str>)) {
        match chunk {
            Chunk::Text(text) => {
                self.record.ledger.push(text.len(), 0, None);
                self.decoder.push_text(text, &mut |event: Event| {
                    self.record.note(event, &mut report)
                });
            }
            Chunk::Ids(ids) => {
                // A model that stops by itself writes an end id, so ids without one were cut off.
                self.presumed_finish = Finish::Length;
                for &id in ids {
                    if self.decoder.is_done() {
                        break;
                    }
                    self.record
                        .ledger
                        .push(self.lexicon.vocabulary().bytes(id).len(), 1, None);
                    self.decoder
                        .push_token(id, &mut |event: Event| self.record.note(event, &mut report));
                }
            }
        }
    }

    pub(crate) fn finish(
        &mut self,
        finish: Option<Ending>,
        mut report: impl FnMut(Delta<&str>),
    ) -> Turn {
        let finish = finish.map_or(self.presumed_finish, |ending| ending.0);
        let outcome = self.decoder.finish(finish, &mut |event: Event| {
            self.record.note(event, &mut report)
        });
        Turn {
            output: mem::take(&mut self.record.output),
            call_ids: mem::take(&mut self.record.call_ids),
            outcome,
        }
    }
}

impl Record {
    fn note(&mut self, event: Event<'_>, report: &mut impl FnMut(Delta<&str>)) {
        self.ledger.observe(&event, |(), _| {});
        match event.kind {
            EventKind::Reasoning(text) => report(Delta::Reasoning(text)),
            EventKind::Content(text) => report(Delta::Content(text)),
            EventKind::Start(Block::Call(name)) => {
                let id = call_id();
                report(Delta::CallStart { id: &id, name });
                self.call_ids.push(id);
                self.is_in_call = true;
            }
            EventKind::Arguments(text) => report(Delta::Arguments(text)),
            EventKind::End(status) if mem::take(&mut self.is_in_call) => {
                report(Delta::CallEnd(status))
            }
            _ => {}
        }
        self.output.event(event);
    }
}
