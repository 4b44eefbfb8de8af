//! `tokenweir explain`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::BoolishValueParser;
use serde_json::{Map, Value};
use tokenweir_model::{Model, Tokenizer};

use super::cases::source_of;
use super::files::read_stdin;
use super::parse::Reading;
use super::source::Loaded;
use crate::case::Case;
use crate::explain::{Explanation, RecordedExplanation, harmless_json};
use crate::turn_log::TurnLog;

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

    /// Read no input, and explain the turn that was recorded for the request with this id
    #[arg(
        long,
        env = "TOKENWEIR_REQUEST",
        value_name = "ID",
        requires = "record"
    )]
    #[arg(conflicts_with_all = ["ids", "case", "tools", "prompt", "finish"])]
    request: Option<String>,

    /// The folder in which --request looks: the one that `serve --record` wrote
    #[arg(long, env = "TOKENWEIR_RECORD", value_name = "DIR")]
    record: Option<PathBuf>,

    /// Write the explanation as one JSON object
    #[arg(long, env = "TOKENWEIR_JSON", value_parser = BoolishValueParser::new())]
    json: bool,
}

pub(super) fn run(args: ExplainArgs) -> Result<()> {
    let mut text = Vec::new();
    if let (Some(id), Some(folder)) = (&args.request, &args.record) {
        for recorded in args.explain_request(id, folder)? {
            if args.json {
                writeln!(text, "{}", harmless_json(&recorded)?)?;
            } else {
                recorded.write_table(&mut text)?;
            }
        }
    } else if args.json {
        writeln!(text, "{}", harmless_json(&args.explain()?)?)?;
    } else {
        args.explain()?.write_table(&mut text)?;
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

    /// One for each choice. The turn names its model, unless the command does.
    fn explain_request(&self, id: &str, folder: &Path) -> Result<Vec<RecordedExplanation>> {
        let turns = TurnLog::find_request(folder, id, |_| true)?;
        ensure!(
            !turns.is_empty(),
            "no turn of the request `{id}` is in {}",
            folder.display()
        );
        let recorded_model = Path::new(&turns[0].decoding.checkpoint);
        let model = self
            .reading
            .source
            .model
            .as_deref()
            .unwrap_or(recorded_model);
        let tokenizer = Tokenizer::load(&self.reading.source.overrides.checkpoint.open(model)?)?;
        let explain = |turn| RecordedExplanation::new(turn, &tokenizer);
        turns.into_iter().map(explain).collect()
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
