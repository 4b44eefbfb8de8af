//! Results, and how they become the dataclasses of `_results.py`.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;
use tokenweir_core::{Outcome, Output, Status};

/// Makes an instance of a dataclass, which is looked up only the first time.
macro_rules! instance {
    ($py:expr, $class:ident($($field:expr),+)) => {{
        static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        CLASS.import($py, "tokenweir._results", stringify!($class))?.call1(($($field,)+))
    }};
}

/// A whole output.
pub(crate) struct Turn {
    pub(crate) output: Output,
    pub(crate) call_ids: Vec<String>,
    pub(crate) outcome: Outcome,
}

impl<'py> IntoPyObject<'py> for Turn {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let Self {
            output,
            call_ids,
            outcome,
        } = self;
        let calls = call_ids.into_iter().zip(output.calls);
        let calls = calls.map(|(id, call)| {
            instance!(
                py,
                ToolCall(id, call.name, call.arguments, call.status.as_str())
            )
        });
        let calls: Vec<_> = calls.collect::<PyResult<_>>()?;
        instance!(
            py,
            Output(
                output.reasoning,
                output.content,
                calls,
                outcome.reason.as_str(),
                outcome.matched_stop
            )
        )
    }
}

/// An event of a stream.
pub(crate) enum Delta<Text> {
    Reasoning(Text),
    Content(Text),
    CallStart { id: Text, name: Text },
    Arguments(Text),
    CallEnd(Status),
}

/// The events of one push. Neighbours of one kind are joined, since each costs a Python object.
#[derive(Default)]
pub(crate) struct Deltas(Vec<Delta<String>>);

impl Deltas {
    pub(crate) fn add(&mut self, delta: Delta<&str>) {
        let next = match (self.0.last_mut(), delta) {
            (Some(Delta::Reasoning(text)), Delta::Reasoning(more))
            | (Some(Delta::Content(text)), Delta::Content(more))
            | (Some(Delta::Arguments(text)), Delta::Arguments(more)) => return text.push_str(more),
            (_, Delta::Reasoning(text)) => Delta::Reasoning(text.into()),
            (_, Delta::Content(text)) => Delta::Content(text.into()),
            (_, Delta::CallStart { id, name }) => Delta::CallStart {
                id: id.into(),
                name: name.into(),
            },
            (_, Delta::Arguments(text)) => Delta::Arguments(text.into()),
            (_, Delta::CallEnd(status)) => Delta::CallEnd(status),
        };
        self.0.push(next);
    }
}

impl<'py> IntoPyObject<'py> for Deltas {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let events = self.0.into_iter().map(|delta| match delta {
            Delta::Reasoning(text) => instance!(py, Reasoning(text)),
            Delta::Content(text) => instance!(py, Content(text)),
            Delta::CallStart { id, name } => instance!(py, CallStart(id, name)),
            Delta::Arguments(text) => instance!(py, Arguments(text)),
            Delta::CallEnd(status) => instance!(py, CallEnd(status.as_str())),
        });
        events.collect::<PyResult<Vec<_>>>()?.into_pyobject(py)
    }
}
