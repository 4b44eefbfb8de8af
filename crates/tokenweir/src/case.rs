//! An output with all that is needed to decode it, as a line of a case file holds it.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;
use tokenweir_api::chat::read_options;
use tokenweir_core::{Decoder, Finish, Lexicon, Options, Outcome, Output};

#[derive(Clone)]
pub(crate) struct Case {
    pub(crate) options: Options,
    /// The prompt, or its end.
    pub(crate) prompt: String,
    pub(crate) chunks: Vec<String>,
    pub(crate) finish: Finish,
}

#[derive(Clone, Copy, Default, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Ending {
    /// The model ended its turn
    #[default]
    Stop,
    /// A token limit cut it off
    Length,
}

impl From<Ending> for Finish {
    fn from(ending: Ending) -> Self {
        match ending {
            Ending::Stop => Self::Stop,
            Ending::Length => Self::Length,
        }
    }
}

#[derive(Deserialize)]
struct Keys {
    prompt: Option<String>,
    chunks: Option<Vec<String>>,
    text: Option<String>,
    finish: Option<Ending>,
}

impl Case {
    /// Reads a line. An error names the key.
    pub(crate) fn read(line: Value) -> Result<Self> {
        let Keys {
            prompt,
            chunks,
            text,
            finish,
        } = serde_path_to_error::deserialize(&line)?;
        Ok(Self {
            chunks: chunks
                .or(text.map(|text| vec![text]))
                .context("the case has no `chunks` and no `text`")?,
            options: read_options(line)?,
            prompt: prompt.unwrap_or_default(),
            finish: finish.unwrap_or_default().into(),
        })
    }

    pub(crate) fn decode(&self, lexicon: &Lexicon) -> (Output, Outcome) {
        let (mut decoder, mut output) = (
            Decoder::new(lexicon, &self.options, &self.prompt),
            Output::default(),
        );
        self.chunks
            .iter()
            .for_each(|chunk| decoder.push_text(chunk, &mut output));
        let outcome = decoder.finish(self.finish, &mut output);
        (output, outcome)
    }
}
