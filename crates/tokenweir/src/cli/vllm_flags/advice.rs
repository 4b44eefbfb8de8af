//! What to say of the common flags of `vllm serve` that we do not have.

pub(super) const UNKNOWN: &str =
    "tokenweir has no such flag; if it is the engine's, give it to the engine";

/// Each piece of advice, and the flags that it is for, without their `--` or `--no-`. A last `*` stands for any ending.
const ADVICE: [(&str, &str); 17] = [
    (
        "this belongs on the engine; name the engine here with --engine vllm=URL",
        "tensor-parallel-size tp pipeline-parallel-size pp data-parallel-* dp dpl decode-context-parallel-size dcp \
         prefill-context-parallel-size enable-expert-parallel ep enable-eplb eplb-config distributed-* \
         disable-custom-all-reduce nnodes node-rank master-* api-server-count headless grpc* device* \
         gpu-memory-utilization kv-* block-size swap-space cpu-offload-* offload-* num-gpu-blocks-override \
         enable-prefix-caching prefix-* enable-chunked-prefill long-prefill-* max-num-* scheduling-policy \
         async-scheduling stream-interval disable-sliding-window disable-hybrid-kv-cache-manager mamba-* \
         dtype quantization* q load-format safetensors-* config-format model-loader-extra-config model-impl \
         hf-overrides hf-config-path code-revision rope-* runner convert additional-config \
         enforce-eager compilation-config cc O0 O1 O2 O3 optimization-level performance-mode attention-* moe-backend \
         all2all-backend cudagraph-* cuda-graph-sizes max-cudagraph-capture-size max-seq-len-to-capture \
         speculative-* spec-* sc seed max-logprobs logprobs-mode logits-processors enable-sleep-mode \
         enable-lora* lora-* max-lora* max-cpu-loras limit-mm-per-prompt mm-* media-io-kwargs skip-mm-profiling \
         language-model-only structured-outputs-config guided-decoding-* skip-tokenizer-init tokens-only \
         enable-scale-out enable-prompt-tokens-details disable-log-stats",
    ),
    (
        "not needed, as tokenweir runs no code of a model's; keep it on the engine if that needs it",
        "trust-remote-code",
    ),
    (
        "not needed, as tool calls and reasoning are always read",
        "enable-auto-tool-choice enable-reasoning",
    ),
    (
        "not needed, as it is found from the model's files",
        "tokenizer-mode chat-template-content-format reasoning-config",
    ),
    (
        "not needed, as a new format is a file for --format",
        "tool-parser-plugin reasoning-parser-plugin",
    ),
    (
        "have clients send `stream_options.include_usage`; the log line and the metrics always have the usage",
        "enable-force-include-usage",
    ),
    (
        "not needed, as every response has a request id",
        "enable-request-id-headers",
    ),
    (
        "not needed, as --log sets what is logged",
        "log-level uvicorn-log-level disable-uvicorn-access-log disable-access-log-for-endpoints \
         disable-log-requests enable-log-* max-log-len",
    ),
    (
        "not needed, as the defaults are those of the model's generation_config.json; give others there or in a request",
        "generation-config override-generation-config",
    ),
    (
        "not needed; set OTEL_EXPORTER_OTLP_ENDPOINT",
        "otlp-traces-endpoint",
    ),
    ("not needed; set HF_TOKEN", "hf-token"),
    ("not needed; set HF_HUB_CACHE", "download-dir"),
    (
        "not needed, as streams have keep-alives; --keep-alive sets how often",
        "sse-keep-alive-interval",
    ),
    (
        "not needed, as a certificate is read again when it changes",
        "enable-ssl-refresh",
    ),
    (
        "this belongs on a proxy in front of tokenweir",
        "ssl-* uds root-path middleware allow-credentials allowed-methods allowed-headers",
    ),
    (
        "tokenweir reads no local file for a request",
        "allowed-local-media-path",
    ),
    (
        "tokenweir runs no template of a request's; give one with --chat-template",
        "trust-request-chat-template",
    ),
];

/// The advice for a flag, such as `-tp`, `--no-enable-prefix-caching` or `--speculative-config.method`.
pub(super) fn on(flag: &str) -> Option<&'static str> {
    let name = flag.trim_start_matches('-').split('.').next()?;
    let name = name.strip_prefix("no-").unwrap_or(name);
    let matches = |known: &str| match known.strip_suffix('*') {
        Some(start) => name.starts_with(start),
        None => name == known,
    };
    let found = ADVICE
        .into_iter()
        .find(|(_, flags)| flags.split(' ').any(matches));
    found.map(|(advice, _)| advice)
}
