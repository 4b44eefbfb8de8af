//! `tokenweir explain`.

use std::io::Write;

use anyhow::{Context, Result, bail};
use clap::builder::BoolishValueParser;
use serde_json::{Map, Value};
use tokenweir_model::Model;

use super::cases::source_of;
use super::files::read_stdin;
use super::parse::Reading;
use super::source::Loaded;
use crate::case::Case;
use crate::explain::{Explanation, harmless_json};

#[derive(clap::Args)]
pub(super) struct ExplainArgs {
    #[command(flatten)]
    reading: Reading,

    /// The input is a JSON list of the model's token ids
    #[arg(long, env = "TOKENWEIR_IDS", value_parser = BoolishValueParser::new())]
    ids: bool,

    /// The input is one line of a case file, such as the page saves
    #[arg(long, env = "TOKENWEIR_CASE", value_parser = BoolishValueParser::new())]
    #[arg(conflicts_with_all = ["ids", "tools", "prompt", "finish"])]
    case: bool,

    /// Write the explanation as one JSON object
    #[arg(long, env = "TOKENWEIR_JSON", value_parser = BoolishValueParser::new())]
    json: bool,
}

pub(super) fn run(args: ExplainArgs) -> Result<()> {
    let explanation = args.explain()?;
    let mut text = Vec::new();
    if args.json {
        writeln!(text, "{}", harmless_json(&explanation)?)?;
    } else {
        explanation.write_table(&mut text)?;
    }
    // This stream drops the styles in a pipe, and under NO_COLOR.
    Ok(anstream::stdout().write_all(&text)?)
}

impl ExplainArgs {
    fn explain(&self) -> Result<Explanation> {
        if self.case {
            let line: Map<_, _> = serde_json::from_str(&read_stdin()?)
                .context("the input is not one line of a case file")?;
            let line = Value::Object(line);
            let loaded = source_of(&line, &self.reading.source)?.load()?;
            return Ok(Explanation::of_text(&loaded.lexicon, &Case::read(line)?));
        }
        match self.reading.source.load_model()? {
            Some(model) => self.explain_tokens(&model),
            None if self.ids => bail!("--ids needs a model, whose tokenizer knows them"),
            None => {
                let Loaded {
                    lexicon, template, ..
                } = self.reading.source.load()?;
                Ok(Explanation::of_text(
                    &lexicon,
                    &self.reading.read_case(template.as_ref())?,
                ))
            }
        }
    }

    fn explain_tokens(&self, model: &Model) -> Result<Explanation> {
        let case = self.reading.read_case(Some(model.template()))?;
        if !self.ids {
            return Ok(Explanation::of_tokenized(model, &case)?);
        }
        let ids: Vec<u32> = serde_json::from_str(&case.chunks.concat())
            .context("the input is not a list of ids")?;
        let size = model.lexicon().vocabulary().len();
        if let Some(id) = ids.iter().find(|&&id| id as usize >= size) {
            bail!("token id {id} is beyond the model's {size} tokens");
        }
        Ok(Explanation::of_ids(model.lexicon(), &case, &ids))
    }
}
