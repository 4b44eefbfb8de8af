//! TensorRT-LLM: the gRPC service `trtllm.TrtllmService`.

mod messages;

use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use prost::Message;
use tokenweir_types::{Logprobs, Sampling};

use self::messages::{
    GenerateRequest, GenerateResponse, GetModelInfoResponse, GuidedDecodingParams,
    HealthCheckResponse, OutputConfig, SamplingConfig, TokenLogprob, TokenizedInput,
};
use super::{
    MessageReader, Protocol, ReportedEnd, WorkerDescription, WorkerReply, WorkerReport, finite,
    request_id,
};
use crate::transport::{Grpc, unreadable};
use crate::{EngineError, Request};

pub(super) struct Trtllm {
    grpc: Grpc,
    /// The server's own once it has told, since a logit bias must be exactly that long.
    vocabulary_size: AtomicUsize,
}

impl Trtllm {
    pub(super) fn new(grpc: Grpc, vocabulary_size: usize) -> Self {
        Self {
            grpc,
            vocabulary_size: vocabulary_size.into(),
        }
    }

    fn dense_bias(&self, logit_bias: &[(u32, f32)]) -> Result<Vec<f32>, EngineError> {
        let size = if logit_bias.is_empty() {
            0
        } else {
            self.vocabulary_size.load(Ordering::Relaxed)
        };
        let mut dense = vec![0.0; size];
        for &(id, bias) in logit_bias {
            let unknown = || {
                EngineError::Refused(format!(
                    "logit_bias names the id {id}, but its ids are below {size}"
                ))
            };
            *dense.get_mut(id as usize).ok_or_else(unknown)? = bias;
        }
        Ok(dense)
    }
}

#[async_trait]
impl Protocol for Trtllm {
    async fn check_health(&self) -> Result<(), EngineError> {
        match self.grpc.ask("/trtllm.TrtllmService/HealthCheck").await? {
            Some(HealthCheckResponse { status }) if status != "OK" => {
                Err(EngineError::Unavailable(status))
            }
            _ => Ok(()),
        }
    }

    async fn describe(&self, _sample: &[u32]) -> Result<WorkerDescription, EngineError> {
        let info = self.grpc.ask("/trtllm.TrtllmService/GetModelInfo").await;
        let info: GetModelInfoResponse = info.ok().flatten().unwrap_or_default();
        let known = |value: i32| u32::try_from(value).ok().filter(|&value| value > 0);
        let vocabulary_size = known(info.vocab_size).map(|size| size as usize);
        if let Some(size) = vocabulary_size {
            self.vocabulary_size.store(size, Ordering::Relaxed);
        }
        let context_length = known(info.max_seq_len).or(known(info.max_input_len));
        Ok(WorkerDescription {
            context_length,
            vocabulary_size,
            sample_text: None,
        })
    }

    fn generate(&self, request: &Request) -> Result<WorkerReply, EngineError> {
        let Request {
            prompt,
            max_tokens,
            sampling,
            grammar,
            trace,
            cache_salt,
            ..
        } = request;
        let logprobs = sampling
            .logprobs
            .map(|top| top.max(1).try_into().unwrap_or(i32::MAX));
        let request = GenerateRequest {
            request_id: request_id(),
            tokenized: TokenizedInput::new(prompt),
            sampling_config: sampling_config(sampling),
            output_config: OutputConfig {
                logprobs,
                exclude_input_from_output: true,
            },
            max_tokens: *max_tokens,
            streaming: true,
            guided_decoding: grammar
                .as_ref()
                .map(|grammar| GuidedDecodingParams::structural_tag(grammar.structural_tag())),
            embedding_bias: self.dense_bias(&sampling.logit_bias)?,
            cache_salt_id: cache_salt.map(|salt| (salt >> 1).cast_signed()), // Never negative.
            stop_token_ids: sampling.stop_token_ids.clone(),
            ignore_eos: sampling.ignore_eos,
            include_stop_token_in_output: true,
        };
        let messages = self
            .grpc
            .stream("/trtllm.TrtllmService/Generate", request, trace.as_ref());
        Ok(WorkerReply {
            messages,
            reader: Box::<TrtllmReader>::default(),
        })
    }

    fn forget_connections(&self) {
        self.grpc.reconnect();
    }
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
    fn read(&mut self, message: &[u8], report: &mut WorkerReport) -> Result<(), EngineError> {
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
