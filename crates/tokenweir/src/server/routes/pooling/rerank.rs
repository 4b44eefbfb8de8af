//! `/v1/rerank`, in the shape that Jina, Cohere and vLLM share. SGLang and llama.cpp each have another.

use std::collections::HashSet;
use std::num::NonZeroUsize;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokenweir_api::ApiError;
use tokenweir_engine::{PoolingRequest, PoolingTask};

use super::{
    BYTES_PER_TOKEN, Fields, MAX_INPUTS, PoolingApi, PoolingUsage, WrittenReply, wrong_reply,
};

pub(super) struct Rerank {
    documents: usize,
    top_n: usize,
    returns_documents: bool,
    estimated_tokens: usize,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected a list of texts, or of objects with only a `text`"
)]
enum Document {
    Text(String),
    Object { text: String },
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "it is no ranking")]
enum WorkerRanking {
    Bare(Vec<Score>),
    WithUsage {
        results: Vec<Score>,
        usage: Option<PoolingUsage>,
    },
}

#[derive(Deserialize)]
struct Score {
    index: usize,
    #[serde(alias = "score")]
    relevance_score: f64,
    /// SGLang counts each document's tokens here.
    #[serde(default)]
    meta_info: Value,
}

impl PoolingApi for Rerank {
    const TASK: PoolingTask = PoolingTask::Rerank;
    const OPERATION: &str = "rerank";

    /// The worker is not told `top_n`, so that it counts the tokens of all documents.
    fn read(fields: &mut Fields) -> Result<(Self, Map<String, Value>), ApiError> {
        let query: String = fields.require("query")?;
        let documents: Vec<Document> = fields.require("documents")?;
        if !(1..=MAX_INPUTS).contains(&documents.len()) {
            let problem = format!("expected 1 to {MAX_INPUTS} documents");
            return Err(ApiError::invalid(problem).in_field("documents"));
        }
        let text = |(Document::Text(text) | Document::Object { text })| text;
        let texts = Vec::from_iter(documents.into_iter().map(text));
        let pair_bytes = texts.iter().map(|text| query.len() + text.len());
        let expected = Self {
            documents: texts.len(),
            top_n: fields.take("top_n")?.map_or(usize::MAX, NonZeroUsize::get),
            returns_documents: fields.take("return_documents")?.unwrap_or(true),
            estimated_tokens: pair_bytes.sum::<usize>().div_ceil(BYTES_PER_TOKEN),
        };
        let for_worker = [
            ("query".to_owned(), query.into()),
            ("documents".to_owned(), texts.into()),
        ];
        Ok((expected, Map::from_iter(for_worker)))
    }

    fn write(
        &self,
        model: &str,
        request: &PoolingRequest,
        reply: &[u8],
    ) -> Result<WrittenReply, ApiError> {
        let (tokens, mut scores) = match serde_json::from_slice(reply).map_err(wrong_reply)? {
            WorkerRanking::Bare(scores) => (scores.iter().map(Score::tokens).sum(), scores),
            WorkerRanking::WithUsage { results, usage } => {
                (usage.map(|usage| usage.total_tokens), results)
            }
        };
        let scored: HashSet<_> = scores.iter().map(|score| score.index).collect();
        if scores.len() != self.documents || scored != (0..self.documents).collect() {
            return Err(wrong_reply("it does not have one score for each document"));
        }
        scores.sort_by(|one, other| other.relevance_score.total_cmp(&one.relevance_score));
        let results = scores.iter().take(self.top_n).map(|score| {
            let mut result =
                json!({"index": score.index, "relevance_score": score.relevance_score});
            if self.returns_documents {
                result["document"] = json!({"text": request.fields["documents"][score.index]});
            }
            result
        });
        let id = format!("rerank-{:016x}", rand::random::<u64>());
        let mut ranking = json!({"id": id, "model": model, "results": Value::from_iter(results)});
        if let Some(tokens) = tokens {
            ranking["usage"] = json!(PoolingUsage::of(tokens));
        }
        let body = ranking.to_string().into_bytes();
        Ok(WrittenReply { body, tokens })
    }

    fn estimated_tokens(&self) -> usize {
        self.estimated_tokens
    }
}

impl Score {
    fn tokens(&self) -> Option<usize> {
        self.meta_info["prompt_tokens"].as_u64()?.try_into().ok()
    }
}
