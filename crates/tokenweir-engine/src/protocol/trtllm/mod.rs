//! TensorRT-LLM: the gRPC service `trtllm.TrtllmService`.

mod messages;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use prost::Message;
use tokenweir_core::Vocabulary;
use tokenweir_grammar::Grammar;
use tokenweir_types::{Logprobs, Sampling};

use self::messages::{
    GenerateRequest, GenerateResponse, GetModelInfoResponse, GuidedDecodingParams,
    HealthCheckResponse, MultimodalInput, OutputConfig, SamplingConfig, TokenLogprob,
    TokenizedInput,
};
use super::text_prompt::TextPrompts;
use super::{
    MessageReader, Protocol, ReportedEnd, WorkerDescription, WorkerModels, WorkerReply,
    WorkerReport, finite, models, request_id,
};
use crate::failure::WorkerFailure;
use crate::transport::{Grpc, Http, deferred, error_from_status, unreadable};
use crate::{Capability, Request};

const GENERATE: &str = "/trtllm.TrtllmService/Generate";

/// A bias this low bans its token, as in OpenAI's API.
const BAN: f32 = -100.0;

pub(super) struct Trtllm {
    grpc: Grpc,
    /// How many tokens the model has.
    model_size: usize,
    /// The server's own once it has told, since a logit bias must be exactly that long. It leaves out added tokens.
    vocabulary_size: AtomicUsize,
    text_prompts: TextPrompts,
}

impl Trtllm {
    pub(super) fn new(grpc: Grpc, vocabulary: Arc<Vocabulary>) -> Self {
        Self {
            grpc,
            model_size: vocabulary.len(),
            vocabulary_size: vocabulary.len().into(),
            text_prompts: TextPrompts::new(vocabulary),
        }
    }

    /// A float for each token, or nothing if the bias only bans.
    fn dense_bias(&self, logit_bias: &[(u32, f32)]) -> Result<Vec<f32>, WorkerFailure> {
        let size = self.vocabulary_size.load(Ordering::Relaxed);
        let mut dense = Vec::new();
        for &(id, bias) in logit_bias.iter().filter(|&&(_, bias)| bias > BAN) {
            dense.resize(size, 0.0);
            *dense.get_mut(id as usize).ok_or_else(|| {
                let problem =
                    format!("logit_bias can only ban the id {id}, as it is not below {size}");
                error_from_status(400, &problem)
            })? = bias;
        }
        Ok(dense)
    }

    fn generate_request(&self, request: &Request) -> Result<GenerateRequest, WorkerFailure> {
        let Request {
            prompt,
            max_tokens,
            sampling,
            grammar,
            cache_salt,
            ..
        } = request;
        let logprobs = sampling
            .logprobs
            .map(|top| top.max(1).try_into().unwrap_or(i32::MAX));
        let bad_token_ids = banned_ids(sampling);
        // The server does not check them, and its sampler fails on an id that the model lacks.
        if let Some(id) = bad_token_ids
            .iter()
            .find(|&&id| id as usize >= self.model_size)
        {
            return Err(error_from_status(400, &format!("the model has no id {id}")));
        }
        // The server's xgrammar cannot name a token by its id.
        let structural_tag = grammar.as_ref().map(Grammar::spelled_structural_tag);
        let images = request.images.iter();
        let image_data =
            Vec::from_iter(images.map(|placed| Bytes::from_owner(placed.image.clone())));
        // With images, the server may turn the ids into text and encode that again.
        let escaped = (!image_data.is_empty()).then(|| self.text_prompts.escape(prompt));
        Ok(GenerateRequest {
            request_id: request_id(),
            tokenized: TokenizedInput::new(escaped.as_deref().unwrap_or(prompt)),
            multimodal_input: (!image_data.is_empty()).then_some(MultimodalInput { image_data }),
            sampling_config: sampling_config(sampling),
            output_config: OutputConfig {
                logprobs,
                exclude_input_from_output: true,
            },
            max_tokens: *max_tokens,
            streaming: true,
            guided_decoding: structural_tag.map(GuidedDecodingParams::structural_tag),
            embedding_bias: self.dense_bias(&sampling.logit_bias)?,
            cache_salt_id: cache_salt.map(|salt| (salt >> 1).cast_signed()), // Never negative.
            stop_token_ids: sampling.stop_token_ids.clone(),
            ignore_eos: sampling.ignore_eos,
            bad: sampling
                .bad_words
                .iter()
                .flat_map(|word| [word.clone(), format!(" {word}")])
                .collect(),
            bad_token_ids,
            include_stop_token_in_output: true,
        })
    }
}

#[async_trait]
impl Protocol for Trtllm {
    async fn check_health(&self) -> Result<(), WorkerFailure> {
        match self.grpc.ask("/trtllm.TrtllmService/HealthCheck").await {
            Ok(HealthCheckResponse { status }) if status != "OK" => {
                Err(error_from_status(503, &status))
            }
            Err(failure) if !failure.cause.is_missing_route() => Err(failure),
            _ => Ok(()),
        }
    }

    async fn send_empty_request(&self) -> Result<(), WorkerFailure> {
        self.grpc.ask(GENERATE).await
    }

    async fn describe(&self, _sample: &[u32]) -> Result<WorkerDescription, WorkerFailure> {
        let info = models::optional(|| self.grpc.ask("/trtllm.TrtllmService/GetModelInfo")).await?;
        let info: GetModelInfoResponse = info.unwrap_or_default();
        let known = |value: i32| u32::try_from(value).ok().filter(|&value| value > 0);
        let vocabulary_size = known(info.vocab_size).map(|size| size as usize);
        if let Some(size) = vocabulary_size {
            self.vocabulary_size.store(size, Ordering::Relaxed);
        }
        Ok(WorkerDescription {
            context_length: known(info.max_seq_len).or(known(info.max_input_len)),
            vocabulary_size,
            sample_text: None,
            shortcomings: vec!["TensorRT-LLM shares its prefix cache among all API keys"],
            capabilities: [Capability::BadWords, Capability::WebP].into(),
            images_problem: None,
            models: WorkerModels {
                name: None,
                source: Some(info.model_id).filter(|source| !source.is_empty()),
                // This route cannot load one.
                adapters: Some(Vec::new()),
            },
        })
    }

    fn generate(&self, request: &Request) -> WorkerReply {
        let messages = self
            .generate_request(request)
            .map(|message| self.grpc.stream(GENERATE, message, request.trace.as_ref()));
        WorkerReply {
            messages: messages.unwrap_or_else(|refusal| deferred(async { Err(refusal) })),
            reader: Box::<TrtllmReader>::default(),
        }
    }

    /// Its `min_tokens` holds back only the tokenizer's own end id.
    fn counts_min_tokens(&self) -> bool {
        false
    }

    fn pooling_server(&self) -> Option<&Http> {
        None
    }

    fn forget_connections(&self) {
        self.grpc.reconnect();
    }
}

/// Those that the bias bans, and the ending ids while the output must go on.
fn banned_ids(sampling: &Sampling) -> Vec<u32> {
    let by_bias = sampling.logit_bias.iter().filter(|&&(_, bias)| bias <= BAN);
    let mut banned: Vec<_> = by_bias.map(|&(id, _)| id).collect();
    if sampling.min_tokens > 0 {
        banned.extend(&sampling.stop_token_ids);
    }
    banned
}

fn sampling_config(sampling: &Sampling) -> SamplingConfig {
    SamplingConfig {
        beam_width: 1,
        num_return_sequences: 1,
        top_k: sampling.top_k.try_into().unwrap_or(0),
        top_p: sampling.top_p,
        seed: sampling.seed,
        temperature: sampling.temperature,
        min_tokens: Some(sampling.min_tokens).filter(|&count| count > 0),
        repetition_penalty: sampling.repetition_penalty,
        presence_penalty: sampling.presence_penalty,
        frequency_penalty: sampling.frequency_penalty,
        min_p: sampling.min_p,
    }
}

#[derive(Default)]
pub(super) struct TrtllmReader {
    response: GenerateResponse,
    seen: usize,
}

impl MessageReader for TrtllmReader {
    fn read(&mut self, message: &[u8], report: &mut WorkerReport) -> Result<(), WorkerFailure> {
        self.response.clear();
        self.response.merge(message).map_err(unreadable)?;
        let GenerateResponse { chunk, complete } = &self.response;
        report.add(&chunk.token_ids, chunk.logprobs.iter().map(logprobs));
        self.seen += chunk.token_ids.len();
        if chunk.cached_tokens > 0 {
            report.cached_tokens = Some(chunk.cached_tokens);
        }
        if let Some(complete) = complete {
            let end = ReportedEnd::named(&complete.finish_reason, complete.matched_token_id)?;
            // It repeats the whole output, which may go beyond the chunks.
            let unseen = complete
                .output_token_ids
                .get(self.seen..)
                .unwrap_or_default();
            report.add(
                unseen,
                complete.logprobs.iter().skip(self.seen).map(logprobs),
            );
            self.seen += unseen.len();
            report.cached_tokens = report.cached_tokens.or(Some(complete.cached_tokens));
            report.end = Some(end);
        }
        Ok(())
    }
}

fn logprobs(position: &TokenLogprob) -> Logprobs {
    let top = position
        .top_logprobs
        .iter()
        .map(|top| (top.token_id, finite(Some(top.logprob))))
        .collect();
    Logprobs {
        logprob: finite(Some(position.logprob)),
        top,
    }
}
