//! `/v1/embeddings`, as OpenAI has it. A vector's digits go out as the worker wrote them.

use std::num::NonZeroUsize;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tokenweir_api::ApiError;
use tokenweir_engine::{PoolingRequest, PoolingTask};

use super::{
    BYTES_PER_TOKEN, Fields, MAX_INPUTS, PoolingApi, PoolingUsage, WrittenReply, wrong_reply,
};

pub(super) struct Embeddings {
    inputs: usize,
    estimated_tokens: usize,
    dimensions: Option<usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum EncodingFormat {
    Float,
    Base64,
}

#[derive(Deserialize)]
struct WorkerList<'a> {
    #[serde(borrow)]
    data: Vec<Embedding<'a>>,
    usage: Option<PoolingUsage>,
}

#[derive(Deserialize, Serialize)]
#[serde(tag = "object", rename = "embedding")]
struct Embedding<'a> {
    index: usize,
    #[serde(borrow)]
    embedding: &'a RawValue,
}

#[derive(Serialize)]
#[serde(tag = "object", rename = "list")]
struct EmbeddingList<'a> {
    model: &'a str,
    data: Vec<Embedding<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<PoolingUsage>,
}

impl PoolingApi for Embeddings {
    const TASK: PoolingTask = PoolingTask::Embed;
    const OPERATION: &str = "embeddings";

    fn read(fields: &mut Fields) -> Result<(Self, Map<String, Value>), ApiError> {
        let input: Value = fields.require("input")?;
        let sizes = input_sizes(&input).ok_or_else(|| {
            let problem = format!(
                "expected a text or a list of ids, or a list of 1 to {MAX_INPUTS} of either kind"
            );
            ApiError::invalid(problem).in_field("input")
        })?;
        let dimensions = fields.take("dimensions")?.map(NonZeroUsize::get);
        let mut for_worker = Map::from_iter([("input".to_owned(), input)]);
        for_worker.extend(dimensions.map(|count| ("dimensions".to_owned(), count.into())));
        if let Some(EncodingFormat::Base64) = fields.take("encoding_format")? {
            for_worker.insert("encoding_format".to_owned(), "base64".into());
        }
        let expected = Self {
            inputs: sizes.len(),
            estimated_tokens: sizes.iter().sum(),
            dimensions,
        };
        Ok((expected, for_worker))
    }

    fn write(
        &self,
        model: &str,
        _: &PoolingRequest,
        reply: &[u8],
    ) -> Result<WrittenReply, ApiError> {
        let WorkerList { mut data, usage } = serde_json::from_slice(reply).map_err(wrong_reply)?;
        data.sort_by_key(|embedding| embedding.index);
        if !data
            .iter()
            .map(|embedding| embedding.index)
            .eq(0..self.inputs)
        {
            return Err(wrong_reply("it does not have one vector for each input"));
        }
        for Embedding { index, embedding } in &data {
            let given = dimensions_of(embedding)
                .ok_or_else(|| wrong_reply(format!("embedding {index} is no vector of numbers")))?;
            if self.dimensions.is_some_and(|asked| asked != given) {
                let problem =
                    format!("this model's engine gives only vectors of {given} dimensions");
                return Err(ApiError::invalid(problem).in_field("dimensions"));
            }
        }
        let tokens = usage.map(|usage| usage.total_tokens);
        let list = EmbeddingList {
            model,
            data,
            usage: tokens.map(PoolingUsage::of),
        };
        let body = serde_json::to_vec(&list).expect("a reply is plain data");
        Ok(WrittenReply { body, tokens })
    }

    fn estimated_tokens(&self) -> usize {
        self.estimated_tokens
    }
}

/// About how many tokens each input has.
fn input_sizes(input: &Value) -> Option<Vec<usize>> {
    let of_text = |text: &Value| Some(text.as_str()?.len().div_ceil(BYTES_PER_TOKEN));
    let of_ids = |ids: &Value| {
        let ids = ids.as_array().filter(|ids| !ids.is_empty())?;
        ids.iter().all(Value::is_u64).then_some(ids.len())
    };
    if let Some(size) = of_text(input).or_else(|| of_ids(input)) {
        return Some(vec![size]);
    }
    let inputs = input
        .as_array()
        .filter(|inputs| (1..=MAX_INPUTS).contains(&inputs.len()))?;
    let texts: Option<_> = inputs.iter().map(of_text).collect();
    texts.or_else(|| inputs.iter().map(of_ids).collect())
}

/// A vector is a list of numbers, or the Base64 of their 4 bytes each. Engines write a NaN in a list as `null`.
fn dimensions_of(vector: &RawValue) -> Option<usize> {
    let count = match serde_json::from_str::<String>(vector.get()) {
        Ok(base64) => {
            let bytes = BASE64_STANDARD.decode(base64).ok()?;
            let (numbers, rest) = bytes.as_chunks();
            let is_finite = |&number| f32::from_le_bytes(number).is_finite();
            (rest.is_empty() && numbers.iter().all(is_finite)).then_some(numbers.len())?
        }
        Err(_) => serde_json::from_str::<Vec<f32>>(vector.get()).ok()?.len(),
    };
    (count > 0).then_some(count)
}

#[cfg(test)]
mod tests {
    use serde_json::value::to_raw_value;

    use super::*;

    #[test]
    fn a_reply_with_anything_but_vectors_is_the_engines_fault() {
        let asked = Embeddings {
            inputs: 2,
            estimated_tokens: 2,
            dimensions: None,
        };
        let request = PoolingRequest {
            task: PoolingTask::Embed,
            fields: Map::new(),
            adapter: None,
            trace: None,
            cache_salt: None,
            priority: 0,
        };
        let error_for = |second: &str| {
            let reply = format!(
                r#"{{"data":[{{"index":0,"embedding":[1]}},{{"index":1,"embedding":{second}}}]}}"#
            );
            let error = asked.write("m", &request, reply.as_bytes()).err();
            error.map(|error| format!("{error:?}"))
        };
        assert_eq!(error_for("[-1e-3]"), None);
        let expected = format!("{:?}", wrong_reply("embedding 1 is no vector of numbers"));
        for wrong in [
            "null",
            "[null,null]",
            "[]",
            "[[1]]",
            "1",
            r#""""#,
            r#""?""#,
            r#""AADAfw==""#,
        ] {
            assert_eq!(error_for(wrong).as_ref(), Some(&expected), "{wrong}");
        }
    }

    #[test]
    fn a_vector_has_its_length_in_either_encoding() {
        for length in 1..9 {
            let base64 = BASE64_STANDARD.encode(vec![0x3f; 4 * length]);
            assert_eq!(dimensions_of(&to_raw_value(&base64).unwrap()), Some(length));
            assert_eq!(
                dimensions_of(&to_raw_value(&vec![0.5; length]).unwrap()),
                Some(length)
            );
        }
    }
}
