//! Every field that OpenAI, Anthropic, vLLM, SGLang or llama.cpp defines, and what becomes of it.
//!
//! `docs/reference/fields.md` is made from this table: run `UPDATE_DOCS=1 cargo test -p tokenweir-api --lib` after a change.

use super::ApiName::{self, Chat, Completions, Messages, Responses};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Handling {
    /// The API's reader takes it.
    Works,
    /// The answer is right without it.
    Harmless,
    /// Unless it has one of these values, as JSON, which ask for nothing.
    Refused(&'static [&'static str]),
}

/// Fields that are handled alike.
pub(super) struct FieldRow {
    /// Paths, with a space between them.
    pub(super) names: &'static str,
    pub(super) apis: &'static [ApiName],
    pub(super) handling: Handling,
    #[cfg_attr(not(test), expect(dead_code, reason = "it is for the docs"))]
    pub(super) note: &'static str,
}

/// The objects whose own fields have rows, as those of each of the `tools` do.
pub(super) const OBJECTS: [&str; 6] = [
    "output_config",
    "reasoning",
    "stream_options",
    "structured_outputs",
    "text",
    "thinking",
];

pub(super) const SECTIONS: [(&str, &[FieldRow]); 6] = [
    ("Sampling and tokenweir's own", COMMON),
    ("OpenAI", OPENAI),
    ("Anthropic", ANTHROPIC),
    ("vLLM", VLLM),
    ("SGLang", SGLANG),
    ("llama.cpp", LLAMA_CPP),
];

pub(super) const ALL: &[ApiName] = &[Chat, Completions, Responses, Messages];
const CHAT: &[ApiName] = &[Chat];
const COMPLETIONS: &[ApiName] = &[Completions];
const RESPONSES: &[ApiName] = &[Responses];
const MESSAGES: &[ApiName] = &[Messages];
const BOTH_COMPLETIONS: &[ApiName] = &[Chat, Completions];
const CHAT_AND_RESPONSES: &[ApiName] = &[Chat, Responses];
const OPENAI_APIS: &[ApiName] = &[Chat, Completions, Responses];
const CONVERSATIONS: &[ApiName] = &[Chat, Responses, Messages];

const ALWAYS: &[&str] = &[];
const UNLESS_FALSE: &[&str] = &["false"];
const UNLESS_EMPTY: &[&str] = &["{}"];
const UNLESS_ZERO: &[&str] = &["0"];
const UNLESS_ONE: &[&str] = &["1"];
const UNLESS_OFF: &[&str] = &["0", "-1"];

#[rustfmt::skip]
const COMMON: &[FieldRow] = &[
    works(ALL, "model stream", ""),
    works(ALL, "temperature top_p top_k min_p presence_penalty frequency_penalty repetition_penalty seed logit_bias min_tokens ignore_eos stop_token_ids", "See [Sampling](api.md#sampling)."),
    works(ALL, "thinking_token_budget", "See [Thinking budgets](api.md#thinking-budgets)."),
    works(CONVERSATIONS, "chat_template_kwargs", "Variables for the chat template."),
    works(ALL, "enforce_calls", "See [Enforcing every call](../concepts/constraints.md#enforcing-every-call)."),
    works(BOTH_COMPLETIONS, "all_logprobs", "Logprobs cover every generated token: reasoning, calls, markers and the end token."),
];

#[rustfmt::skip]
const OPENAI: &[FieldRow] = &[
    works(CHAT, "messages functions function_call max_completion_tokens reasoning_effort", ""),
    works(COMPLETIONS, "prompt echo", "See [Completions](api.md#completions)."),
    works(COMPLETIONS, "suffix", "The vocabulary must have fill-in-the-middle tokens."),
    works(COMPLETIONS, "best_of", "Up to `n`."),
    works(BOTH_COMPLETIONS, "max_tokens n logprobs response_format stream_options stream_options.include_usage", ""),
    works(OPENAI_APIS, "stop", ""),
    works(CHAT_AND_RESPONSES, "tools tool_choice parallel_tool_calls top_logprobs", ""),
    works(CHAT, "tools.type tools.function tools.custom", "The template gets a `function` whole."),
    works(RESPONSES, "tools.type tools.name tools.description tools.parameters tools.strict tools.format tools.tools tools.defer_loading", ""),
    works(RESPONSES, "input instructions include max_output_tokens metadata truncation text text.format reasoning reasoning.effort", ""),
    works(RESPONSES, "store background previous_response_id conversation", "See [Stored responses](store.md)."),
    harmless(OPENAI_APIS, "user", ""),
    harmless(CHAT_AND_RESPONSES, "safety_identifier service_tier prompt_cache_key prompt_cache_options prompt_cache_retention", "Prefixes are cached without being asked for."),
    harmless(CHAT, "metadata store prediction", "Only Responses are stored."),
    harmless(BOTH_COMPLETIONS, "stream_options.include_obfuscation", ""),
    harmless(RESPONSES, "stream_options access_programs background_options client_metadata image max_tool_calls", "`max_tool_calls` counts only hosted tools."),
    harmless(RESPONSES, "tools.allowed_callers tools.async tools.output_schema", "The model calls each tool directly, and sees its result as sent."),
    harmless(CHAT, "verbosity", "A hint that only OpenAI's models are trained on."),
    harmless(RESPONSES, "text.verbosity personality reasoning.context reasoning.mode reasoning.experimental", "Hints that only OpenAI's models are trained on."),
    harmless(RESPONSES, "reasoning.summary reasoning.generate_summary", "The reasoning itself is sent."),
    refused(CHAT, "audio web_search_options", ALWAYS, ""),
    refused(CHAT, "modalities", &[r#"["text"]"#], ""),
    refused(CHAT_AND_RESPONSES, "moderation", ALWAYS, ""),
    refused(RESPONSES, "prompt storage_routing", ALWAYS, ""),
    refused(RESPONSES, "context_management", ALWAYS, "Use `/v1/responses/compact`, or `truncation`."),
];

#[rustfmt::skip]
const ANTHROPIC: &[FieldRow] = &[
    works(MESSAGES, "max_tokens messages system stop_sequences tools tool_choice output_format output_config output_config.effort output_config.format thinking.display", ""),
    works(MESSAGES, "tools.type tools.name tools.description tools.input_schema tools.strict tools.defer_loading", ""),
    works(MESSAGES, "tools.input_examples", "They are added to the tool's description."),
    works(&[Chat, Messages], "thinking thinking.type thinking.budget_tokens", "In Chat Completions as in SGLang."),
    harmless(MESSAGES, "metadata cache_control diagnostics service_tier speed inference_geo server_timeout_minutes betas billing_policy user_profile_id workspace_id", ""),
    harmless(&[Chat, Messages], "tools.cache_control", ""),
    harmless(MESSAGES, "tools.allowed_callers tools.eager_input_streaming", "The model calls each tool directly, and input is always streamed."),
    harmless(MESSAGES, "thinking.block_binding", "No thinking block is rejected."),
    harmless(MESSAGES, "fallbacks fallback_credit_token", "They apply only when Anthropic declines a request."),
    harmless(MESSAGES, "context_management", "Nothing is cleared from the history. A prompt that does not fit is an error."),
    harmless(MESSAGES, "output_config.task_budget", "A hint that only Anthropic's models are trained on."),
    refused(MESSAGES, "thread compaction container mcp_servers", ALWAYS, ""),
    refused(MESSAGES, "resumption", &[r#"{"type":"disabled"}"#], ""),
];

#[rustfmt::skip]
const VLLM: &[FieldRow] = &[
    works(ALL, "structured_outputs structured_outputs.json structured_outputs.json_object structured_outputs.choice structured_outputs.regex structured_outputs.grammar guided_json guided_choice guided_regex guided_grammar", "See [Choices, regexes and grammars](../concepts/constraints.md#choices-regexes-and-grammars)."),
    works(ALL, "priority cache_salt allowed_token_ids bad_words", "On [some engines](#what-needs-the-engine)."),
    works(BOTH_COMPLETIONS, "prompt_logprobs", "On [some engines](#what-needs-the-engine), and not in a stream."),
    works(BOTH_COMPLETIONS, "return_token_ids", ""),
    works(BOTH_COMPLETIONS, "return_tokens_as_token_ids", "It implies `all_logprobs`."),
    works(BOTH_COMPLETIONS, "truncate_prompt_tokens truncation_side", ""),
    works(ALL, "include_reasoning skip_special_tokens", ""),
    works(OPENAI_APIS, "include_stop_str_in_output", ""),
    works(CHAT, "add_generation_prompt continue_final_message", ""),
    works(CHAT, "documents", "The chat template must show them."),
    works(COMPLETIONS, "add_special_tokens", ""),
    harmless(ALL, "request_id session_id stream_interval spaces_between_special_tokens guided_decoding_backend structured_outputs.disable_fallback", ""),
    harmless(BOTH_COMPLETIONS, "stream_options.continuous_usage_stats", "Usage comes once, at the end."),
    harmless(ALL, "length_penalty early_stopping routed_experts_prompt_start", "They matter only with a field that is refused."),
    harmless(ALL, "mm_payload return_mm_kwargs return_token_offsets", "They are for vLLM's render routes."),
    refused(ALL, "use_beam_search watermarking return_prompt_text return_weight_versions enable_response_messages", UNLESS_FALSE, ""),
    refused(ALL, "structured_outputs.disable_any_whitespace structured_outputs.disable_additional_properties", UNLESS_FALSE, ""),
    refused(ALL, "structured_outputs.whitespace_pattern structured_outputs.structural_tag guided_whitespace_pattern structural_tag", ALWAYS, ""),
    refused(ALL, "chat_template logprob_token_ids logits_processors prompt_embeds previous_input_messages", ALWAYS, ""),
    refused(ALL, "vllm_xargs repetition_detection media_io_kwargs mm_processor_kwargs kv_transfer_params ec_transfer_params", UNLESS_EMPTY, ""),
    refused(CHAT, "echo add_special_tokens", UNLESS_FALSE, ""),
    refused(CHAT, "best_of", UNLESS_ONE, ""),
];

#[rustfmt::skip]
const SGLANG: &[FieldRow] = &[
    works(ALL, "regex ebnf json_schema", "As `structured_outputs`."),
    works(CHAT, "reasoning reasoning.effort reasoning.reasoning_effort reasoning.enabled reasoning.enable", "Its effort outranks `reasoning_effort`."),
    works(CHAT, "reasoning.max_tokens reasoning.exclude", "OpenRouter's. As `thinking_token_budget`, and `include_reasoning: false`."),
    works(ALL, "extra_key", "As `cache_salt`."),
    works(OPENAI_APIS, "no_stop_trim", "As `include_stop_str_in_output`."),
    harmless(ALL, "rid custom_labels routed_dp_rank data_parallel_rank stream_reasoning return_cached_tokens_details return_spec_tokens_details", ""),
    harmless(ALL, "routed_experts_start_len sampling_logprobs_mode return_flat_raw_top_logprobs_b64 return_flat_raw_sampling_mask_b64", "They matter only with a field that is refused."),
    refused(ALL, "return_hidden_states return_routed_experts return_meta_info return_sampling_mask return_flat_raw_sampling_mask return_flat_raw_output_top_logprobs use_audio_in_video", UNLESS_FALSE, ""),
    refused(ALL, "return_prompt_token_ids return_input_ids_in_sglext return_output_ids_in_sglext", UNLESS_FALSE, "Use `return_token_ids`."),
    refused(BOTH_COMPLETIONS, "stream_options.include_internal_content", UNLESS_FALSE, "Use `return_token_ids`."),
    refused(ALL, "separate_reasoning", &["true"], ""),
    refused(ALL, "stop_regex lora_path input_ids task custom_logit_processor watermark max_dynamic_patch min_dynamic_patch", ALWAYS, ""),
    refused(ALL, "bootstrap_host bootstrap_port bootstrap_room disagg_prefill_dp_rank", ALWAYS, ""),
    refused(ALL, "custom_params session_params images_config video_config doc_split_options", UNLESS_EMPTY, ""),
];

#[rustfmt::skip]
const LLAMA_CPP: &[FieldRow] = &[
    works(ALL, "grammar", "As `structured_outputs.grammar`."),
    works(ALL, "repeat_penalty", "As `repetition_penalty`."),
    works(ALL, "thinking_budget_tokens reasoning_budget_tokens", "As `thinking_token_budget`."),
    works(BOTH_COMPLETIONS, "n_predict", "As `max_tokens`; -1 is no limit."),
    harmless(ALL, "cache_prompt n_cache_reuse n_keep n_discard id_slot backend_sampling timings_per_token return_progress verbose response_fields", ""),
    harmless(ALL, "dynatemp_exponent xtc_threshold dry_base dry_allowed_length dry_penalty_last_n dry_sequence_breakers mirostat_tau mirostat_eta adaptive_decay", "They matter only with a field that is refused."),
    refused(ALL, "dynatemp_range xtc_probability dry_multiplier mirostat n_indent n_probs", UNLESS_ZERO, ""),
    refused(ALL, "top_n_sigma t_max_predict_ms", UNLESS_OFF, ""),
    refused(ALL, "adaptive_target", &["-1"], ""),
    refused(ALL, "typical_p n_cmpl", UNLESS_ONE, ""),
    refused(ALL, "min_keep", &["0", "1"], ""),
    refused(ALL, "repeat_last_n", &["-1", "64"], "The penalty's window is the engine's own."),
    refused(ALL, "reasoning_format", &[r#""auto""#, r#""deepseek""#], ""),
    refused(ALL, "post_sampling_probs return_tokens grammar_lazy thinking_forced_open", UNLESS_FALSE, ""),
    refused(ALL, "parse_tool_calls", &["true"], ""),
    refused(ALL, "samplers lora grammar_triggers preserved_tokens generation_prompt reasoning_budget_message reasoning_budget_start_tag reasoning_budget_end_tag", ALWAYS, ""),
    refused(&[Responses, Messages], "n_predict", &["-1"], ""),
];

type ApiNames = &'static [ApiName];

const fn works(apis: ApiNames, names: &'static str, note: &'static str) -> FieldRow {
    let handling = Handling::Works;
    FieldRow {
        names,
        apis,
        handling,
        note,
    }
}

const fn harmless(apis: ApiNames, names: &'static str, note: &'static str) -> FieldRow {
    FieldRow {
        handling: Handling::Harmless,
        ..works(apis, names, note)
    }
}

const fn refused(
    apis: ApiNames,
    names: &'static str,
    neutral: &'static [&'static str],
    note: &'static str,
) -> FieldRow {
    FieldRow {
        handling: Handling::Refused(neutral),
        ..works(apis, names, note)
    }
}
