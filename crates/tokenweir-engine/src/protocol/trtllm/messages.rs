//! The fields that we use of `trtllm_service.proto`, as `smg-grpc-proto` 0.4.28 numbers them.

use bytes::Bytes;
use prost::Message;

#[derive(Message)]
pub(super) struct GenerateRequest {
    #[prost(string, tag = "1")]
    pub request_id: String,
    #[prost(message, required, tag = "2")]
    pub tokenized: TokenizedInput,
    #[prost(message, required, tag = "3")]
    pub sampling_config: SamplingConfig,
    #[prost(message, required, tag = "4")]
    pub output_config: OutputConfig,
    #[prost(uint32, tag = "5")]
    pub max_tokens: u32,
    #[prost(bool, tag = "6")]
    pub streaming: bool,
    #[prost(message, optional, tag = "11")]
    pub guided_decoding: Option<GuidedDecodingParams>,
    #[prost(float, repeated, tag = "12")]
    pub embedding_bias: Vec<f32>,
    #[prost(message, optional, tag = "15")]
    pub multimodal_input: Option<MultimodalInput>,
    #[prost(int64, optional, tag = "19")]
    pub cache_salt_id: Option<i64>,
    #[prost(uint32, repeated, tag = "22")]
    pub stop_token_ids: Vec<u32>,
    #[prost(bool, tag = "23")]
    pub ignore_eos: bool,
    #[prost(string, repeated, tag = "24")]
    pub bad: Vec<String>,
    #[prost(uint32, repeated, tag = "25")]
    pub bad_token_ids: Vec<u32>,
    #[prost(bool, tag = "26")]
    pub include_stop_token_in_output: bool,
}

#[derive(Message)]
pub(super) struct MultimodalInput {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub image_data: Vec<Bytes>,
}

#[derive(Message)]
pub(super) struct GuidedDecodingParams {
    #[prost(int32, tag = "1")]
    pub guide_type: i32,
    #[prost(string, tag = "2")]
    pub guide: String,
}

impl GuidedDecodingParams {
    const STRUCTURAL_TAG: i32 = 5;

    pub(super) fn structural_tag(tag: &str) -> Self {
        Self {
            guide_type: Self::STRUCTURAL_TAG,
            guide: tag.to_owned(),
        }
    }
}

#[derive(Message)]
pub(super) struct TokenizedInput {
    /// `repeated uint32`, packed.
    #[prost(bytes, tag = "2")]
    input_token_ids: Vec<u8>,
}

impl TokenizedInput {
    pub(super) fn new(ids: &[u32]) -> Self {
        let all_bits = ids.iter().fold(0, |bits, id| bits | id);
        let mut packed = Vec::new();
        if all_bits < 1 << 21 {
            packed = pack_short(ids);
        } else {
            let pack = |&id: &u32| prost::encoding::encode_varint(id.into(), &mut packed);
            ids.iter().for_each(pack);
        }
        Self {
            input_token_ids: packed,
        }
    }
}

/// Varints of up to three bytes, which any vocabulary's ids are. prost would branch on each byte, and that is a tenth of
/// all the work on a long conversation.
fn pack_short(ids: &[u32]) -> Vec<u8> {
    const BATCH: usize = 64;
    let (mut packed, mut end) = (vec![0; 3 * ids.len() + 1], 0);
    for batch in ids.chunks(BATCH) {
        // Apart from the writing, this takes vector instructions. A word has the varint's length in its last byte.
        let mut words = [0; BATCH];
        for (word, &id) in words.iter_mut().zip(batch) {
            let (has_second, has_third) = (u32::from(id >> 7 != 0), u32::from(id >> 14 != 0));
            let groups = (id & 0x7f) | (id << 1 & 0x7f00) | (id << 2 & 0x7f_0000);
            let length = 1 + has_second + has_third;
            *word = groups | has_second << 7 | has_third << 15 | length << 24;
        }
        for word in &words[..batch.len()] {
            packed[end..end + 4].copy_from_slice(&word.to_le_bytes());
            end += (word >> 24) as usize;
        }
    }
    packed.truncate(end);
    packed
}

/// `required` writes a zero too, which the server tells from a field that is missing.
#[derive(Message)]
pub(super) struct SamplingConfig {
    #[prost(int32, tag = "1")]
    pub beam_width: i32,
    #[prost(uint32, tag = "2")]
    pub num_return_sequences: u32,
    #[prost(int32, required, tag = "3")]
    pub top_k: i32,
    #[prost(float, required, tag = "4")]
    pub top_p: f32,
    #[prost(uint64, optional, tag = "8")]
    pub seed: Option<u64>,
    #[prost(float, required, tag = "9")]
    pub temperature: f32,
    #[prost(uint32, optional, tag = "10")]
    pub min_tokens: Option<u32>,
    #[prost(float, required, tag = "12")]
    pub repetition_penalty: f32,
    #[prost(float, required, tag = "13")]
    pub presence_penalty: f32,
    #[prost(float, required, tag = "14")]
    pub frequency_penalty: f32,
    #[prost(float, required, tag = "19")]
    pub min_p: f32,
}

#[derive(Message)]
pub(super) struct OutputConfig {
    #[prost(int32, optional, tag = "1")]
    pub logprobs: Option<i32>,
    #[prost(bool, tag = "5")]
    pub exclude_input_from_output: bool,
}

/// One of the two is present. `chunk` is no `Option`, so that it keeps its buffers from one message to the next.
#[derive(Message)]
pub(super) struct GenerateResponse {
    #[prost(message, required, tag = "2")]
    pub chunk: GenerateStreamChunk,
    #[prost(message, optional, tag = "3")]
    pub complete: Option<GenerateComplete>,
}

#[derive(Message)]
pub(super) struct GenerateStreamChunk {
    #[prost(uint32, repeated, tag = "1")]
    pub token_ids: Vec<u32>,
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
    #[prost(uint32, tag = "7")]
    pub cached_tokens: u32,
    #[prost(message, repeated, tag = "8")]
    pub logprobs: Vec<TokenLogprob>,
    #[prost(uint32, optional, tag = "13")]
    pub matched_token_id: Option<u32>,
}

#[derive(Message)]
pub(super) struct TokenLogprob {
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

/// A value that the server does not know is 0.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_packed_as_prost_would() {
        for bits in [0, 7, 20, 21, 22, 32] {
            let edges = (0..bits).flat_map(|bit| [1 << bit, u32::MAX >> (31 - bit)]);
            let ids = Vec::from_iter(edges.chain([0]).cycle().take(150));
            let mut expected = Vec::new();
            prost::encoding::uint32::encode_packed(2, &ids, &mut expected);
            assert_eq!(TokenizedInput::new(&ids).encode_to_vec(), expected);
        }
    }
}
