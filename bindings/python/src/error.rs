//! The package's exceptions.

use std::fmt::Display;

use pyo3::exceptions::{PyException, PyValueError};
use pyo3::{PyErr, create_exception};

create_exception!(
    tokenweir,
    LoadError,
    PyException,
    "A model, a chat template or a format could not be loaded."
);
create_exception!(
    tokenweir,
    RequestError,
    PyValueError,
    "Messages or options that the server would refuse with a 400."
);

pub(crate) fn cannot_load(error: tokenweir_model::LoadError) -> PyErr {
    LoadError::new_err(match error {
        // Its own message names a flag of the command.
        tokenweir_model::LoadError::NoTemplate(model) => {
            format!("`{model}` has no chat template; give one as `chat_template`")
        }
        error => error.to_string(),
    })
}

pub(crate) fn refusal(error: impl Display) -> PyErr {
    RequestError::new_err(error.to_string())
}
