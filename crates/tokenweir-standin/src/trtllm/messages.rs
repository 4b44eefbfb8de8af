//! The server's side of `trtllm_service.proto`, as `smg-grpc-proto` 0.4.28 numbers it.

use prost::Message;

#[derive(Message)]
pub(super) struct GenerateRequest {
    #[prost(string, tag = "1")]
    pub request_id: String,
    #[prost(message, optional, tag = "2")]
    pub tokenized: Option<TokenizedInput>,
    #[prost(message, optional, tag = "3")]
    pub sampling_config: Option<SamplingConfig>,
    #[prost(message, optional, tag = "4")]
    pub output_config: Option<OutputConfig>,
    #[prost(uint32, tag = "5")]
    pub max_tokens: u32,
    #[prost(message, optional, tag = "11")]
    pub guided_decoding: Option<GuidedDecodingParams>,
    #[prost(float, repeated, tag = "12")]
    pub embedding_bias: Vec<f32>,
    #[prost(message, optional, tag = "15")]
    pub multimodal_input: Option<MultimodalInput>,
    #[prost(uint32, repeated, tag = "22")]
    pub stop_token_ids: Vec<u32>,
    #[prost(bool, tag = "23")]
    pub ignore_eos: bool,
    #[prost(uint32, repeated, tag = "25")]
    pub bad_token_ids: Vec<u32>,
}

#[derive(Message)]
pub(super) struct MultimodalInput {
    #[prost(bytes, repeated, tag = "1")]
    pub image_data: Vec<Vec<u8>>,
}

#[derive(Message)]
pub(super) struct GuidedDecodingParams {
    #[prost(string, tag = "2")]
    pub guide: String,
}

#[derive(Message)]
pub(super) struct TokenizedInput {
    #[prost(uint32, repeated, tag = "2")]
    pub input_token_ids: Vec<u32>,
}

#[derive(Message)]
pub(super) struct SamplingConfig {
    #[prost(int32, optional, tag = "3")]
    pub top_k: Option<i32>,
    #[prost(float, optional, tag = "4")]
    pub top_p: Option<f32>,
    #[prost(uint64, optional, tag = "8")]
    pub seed: Option<u64>,
    #[prost(float, optional, tag = "9")]
    pub temperature: Option<f32>,
    #[prost(uint32, optional, tag = "10")]
    pub min_tokens: Option<u32>,
    #[prost(float, optional, tag = "12")]
    pub repetition_penalty: Option<f32>,
    #[prost(float, optional, tag = "13")]
    pub presence_penalty: Option<f32>,
    #[prost(float, optional, tag = "14")]
    pub frequency_penalty: Option<f32>,
    #[prost(float, optional, tag = "19")]
    pub min_p: Option<f32>,
}

#[derive(Message)]
pub(super) struct OutputConfig {
    #[prost(int32, optional, tag = "1")]
    pub logprobs: Option<i32>,
}

#[derive(Message)]
pub(super) struct GenerateResponse {
    #[prost(string, tag = "1")]
    pub request_id: String,
    #[prost(message, optional, tag = "2")]
    pub chunk: Option<GenerateStreamChunk>,
    #[prost(message, optional, tag = "3")]
    pub complete: Option<GenerateComplete>,
}

#[derive(Message)]
pub(super) struct GenerateStreamChunk {
    #[prost(uint32, repeated, tag = "1")]
    pub token_ids: Vec<u32>,
    #[prost(uint32, tag = "3")]
    pub prompt_tokens: u32,
    #[prost(uint32, tag = "4")]
    pub completion_tokens: u32,
    #[prost(uint32, tag = "5")]
    pub cached_tokens: u32,
    #[prost(message, repeated, tag = "6")]
    pub logprobs: Vec<TokenLogprob>,
}

#[derive(Message)]
pub(super) struct GenerateComplete {
    #[prost(uint32, repeated, tag = "1")]
    pub output_token_ids: Vec<u32>,
    #[prost(string, tag = "3")]
    pub finish_reason: String,
    #[prost(uint32, tag = "5")]
    pub prompt_tokens: u32,
    #[prost(uint32, tag = "6")]
    pub completion_tokens: u32,
    #[prost(uint32, tag = "7")]
    pub cached_tokens: u32,
    #[prost(message, repeated, tag = "8")]
    pub logprobs: Vec<TokenLogprob>,
    #[prost(uint32, optional, tag = "13")]
    pub matched_token_id: Option<u32>,
}

#[derive(Message)]
pub(super) struct TokenLogprob {
    #[prost(uint32, tag = "1")]
    pub token_id: u32,
    #[prost(float, tag = "2")]
    pub logprob: f32,
    #[prost(message, repeated, tag = "3")]
    pub top_logprobs: Vec<TopLogprob>,
}

#[derive(Message)]
pub(super) struct TopLogprob {
    #[prost(uint32, tag = "1")]
    pub token_id: u32,
    #[prost(float, tag = "2")]
    pub logprob: f32,
}

#[derive(Message)]
pub(super) struct HealthCheckResponse {
    #[prost(string, tag = "1")]
    pub status: String,
}

#[derive(Message)]
pub(super) struct GetModelInfoResponse {
    #[prost(string, tag = "1")]
    pub model_id: String,
    #[prost(int32, tag = "2")]
    pub max_input_len: i32,
    #[prost(int32, tag = "3")]
    pub max_seq_len: i32,
    #[prost(int32, tag = "5")]
    pub vocab_size: i32,
}
