// The flags are those of vLLM 0.36, and some that older recipes still have.
#include "cli/vllm/flags.h"

#include <algorithm>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "base/strings/suggest.h"

namespace lorafleet::cli::vllm {
namespace {

using enum Treatment;

// A flag is needless only if leaving it out changes no answer and opens nothing up.
constexpr Rule kRules[] = {
    {"max-num-seqs", kRenamed, "max-running-requests"},
    {"max-num-batched-tokens", kRenamed, "max-step-rows"},
    {"max-num-queued-reqs", kRenamed, "max-waiting-requests"},
    {"block-size", kRenamed, "page-tokens"},
    {"kv-cache-memory-bytes", kRenamed, "pool-memory"},
    {"device-memory-utilization", kRenamed, "gpu-memory-utilization"},
    {"data-parallel-size", kRenamed, "replicas"},
    {"enforce-eager", kRenamed, "cuda-graphs=off"},

    {"enable-lora enable-lora-embedding-modules enable-mixed-moe-lora-format enable-moe-shared-loras",
     kNeedless, "adapters are always on"},
    {"max-loras max-lora-rank max-expert-lora-rank lora-dtype lora-split-k-reduction specialize-active-lora",
     kNeedless, "adapters of any number and rank share one pool with the KV"},
    {"max-cpu-loras", kNeedless, "--host-cache SIZE bounds the adapters in host memory"},
    {"lora-extra-vocab-size", kNeedless, "--max-extra-vocab bounds the tokens that an adapter adds"},
    {"lora-target-modules", kNeedless, "each adapter is applied to all the modules that it has"},
    {"trust-remote-code code-revision model-impl", kNeedless, "no model's own code is run"},
    {"seed", kNeedless, "each request's draws come from its own seed"},
    {"max-model-len=-1 max-model-len=auto", kNeedless, "the model's own length is the default"},
    {"max-logprobs", kNeedless, "a request may ask for up to 20 alternatives"},
    {"quantization=awq quantization=awq_marlin quantization=auto_awq quantization=gptq "
     "quantization=gptq_marlin "
     "quantization=auto_gptq quantization=compressed-tensors quantization=fbgemm_fp8 quantization=moe_wna16 "
     "quantization=auto-round quantization=mxfp4 quantization=inc quantization=bitsandbytes "
     "quantization=gguf quantization=modelopt load-format=bitsandbytes load-format=gguf "
     "allow-deprecated-quantization",
     kNeedless, "a quantized checkpoint says so itself; a float one is quantized by int8, int4 or fp8"},
    {"load-format=safetensors load-format=fastsafetensors load-format=runai_streamer load-format=hf "
     "load-format=mistral "
     "config-format tokenizer-mode",
     kNeedless, "Hugging Face's config, tokenizer and safetensors files are always read"},
    {"safetensors-* use-tqdm-on-load release-weight-page-cache pt-load-map-location "
     "shuffle-safetensors-files "
     "model-loader-extra-config ignore-patterns max-parallel-loading-workers",
     kNeedless, "weights are mapped and loaded on all cores"},
    {"enable-chunked-prefill async-scheduling* long-prefill-token-threshold* max-num-partial-prefills "
     "max-long-partial-prefills max-num-scheduled-tokens max-num-active-seqs max-num-queued-tokens "
     "num-scheduler-steps "
     "scheduler-reserve-full-isl watermark prefill-* enable-prefill-hold cache-aware-admission-* "
     "stream-interval "
     "scheduling-policy performance-mode preemption-mode",
     kNeedless, "prompts are always read in chunks beside decodes, and a request's priority always counts"},
    {"swap-space kv-offloading-* prefix-caching-hash-algo prefix-cache-retention-interval prefix-match-unit "
     "disable-hybrid-kv-cache-manager enable-extensible-kv-cache kv-cache-dtype=bfloat16 "
     "kv-cache-dtype=float16 kv-sharing-fast-prefill swa-bounded-replay "
     "enable-cumem-allocator",
     kNeedless, "the KV stays in the pool, in the type of --dtype"},
    {"compilation-config optimization-level cudagraph-* max-cudagraph-capture-size cuda-graph-sizes "
     "max-seq-len-to-capture attention-backend attention-config kernel-config ir-op-priority moe-backend "
     "linear-backend monokernel enable-flashinfer-autotune sparse-indexer-topk-backend disable-cascade-attn "
     "use-fp64-gumbel mamba-* enable-mamba-* replayssm-buffer-len use-replayssm gdn-* kda-* jit-monitor-* "
     "additional-config",
     kNeedless, "the kernels are built in, and chosen for the device"},
    {"speculative-config spec-* speculative-model num-speculative-tokens per-request-spec-decode-metrics",
     kNeedless, "tokens are guessed from the request's own text, with no draft model; see --speculation"},
    {"distributed-executor-backend distributed-timeout-seconds cpu-distributed-timeout-seconds "
     "disable-custom-all-reduce "
     "data-parallel-backend api-server-count renderer-num-workers numa-bind* enable-batch-sharded-sampling "
     "enable-shm-tensor-arena enable-hc-sp disable-nccl-for-dp-synchronization dp-sync-interval "
     "pipeline-parallel-size=1 decode-context-parallel-size=1 prefill-context-parallel-size=1 nnodes=1 "
     "enable-fault-tolerance fault-tolerance-config watchdog-config",
     kNeedless, "lorafleet starts and supervises its own workers"},
    {"enable-ep-weight-filter all2all-* enable-eplb eplb-config "
     "expert-placement-strategy "
     "enable-dbo dbo-* ubatch-size",
     kNeedless, "every rank sees all rows, and its experts are fixed"},
    {"language-model-only limit-mm-per-prompt mm-* media-io-kwargs interleave-mm-strings skip-mm-profiling "
     "video-* "
     "disable-chunked-mm-input disable-mm-preprocessor-cache encoder-cache-size allowed-local-media-path "
     "trust-request-mm-kwargs",
     kNeedless, "images have fixed limits and the model's own sizes, and other media get a 400"},
    {"enable-tower-connector-lora max-lora-cls-labels", kNeedless,
     "adapters may always change the tower, or classify"},
    {"runner=auto runner=generate task=auto task=generate convert=auto convert=none response-role=assistant",
     kNeedless, "that is what is served"},
    {"guided-decoding-backend structured-outputs-config chat-template-content-format enable-reasoning",
     kNeedless, "constraints, thinking and the shape of messages are set up from the chat template"},
    {"enable-prompt-tokens-details enable-request-id-headers enable-tokenizer-info-endpoint "
     "enable-prompt-token-ids",
     kNeedless, "that is always on"},
    {"disable-log-requests enable-log-requests disable-log-stats uvicorn-log-level "
     "disable-uvicorn-access-log "
     "disable-access-log-for-endpoints max-log-len enable-log-outputs enable-log-deltas log-error-stack "
     "aggregate-engine-logging enable-logging-iteration-details logging-config log-config-file",
     kNeedless, "--log-level sets what is logged, and prompts never are"},
    {"show-hidden-metrics-for-version kv-cache-metrics* custom-histogram-buckets enable-mfu-metrics "
     "enable-server-load-tracking enable-per-request-metrics",
     kNeedless, "/metrics has lorafleet's own series"},
    {"disable-fastapi-docs enable-offline-docs disable-frontend-multiprocessing fail-on-environ-validation "
     "fingerprint-* root-path enable-flash-late-interaction max-tokenize-tokens cohere-* "
     "anthropic-disabled-thinking-effort ssl-cert-reqs=0",
     kNeedless, "it sets up vLLM's own web server"},
    {"allow-credentials allowed-methods allowed-headers", kNeedless,
     "the pages of --allowed-origins may use every method and header"},

    {"hf-token", kRefused, "set the variable HF_TOKEN"},
    {"download-dir", kRefused, "set the variable HF_HUB_CACHE"},
    {"device-ids", kRefused, "set the variable CUDA_VISIBLE_DEVICES"},
    {"num-gpu-blocks-override", kRefused, "give the pool's size with --pool-memory"},
    {"shutdown-timeout", kRefused, "give it in milliseconds, with --drain-timeout-ms"},
    {"tokenizer tokenizer-revision skip-tokenizer-init hf-config-path", kRefused,
     "put the config and the tokenizer that you want into MODEL's folder; an adapter may bring its own "
     "tokenizer"},
    {"rope-scaling rope-theta disable-sliding-window", kRefused,
     "change config.json's member with --hf-overrides"},
    {"kv-cache-dtype=fp8_e5m2 kv-cache-dtype=fp8_inc kv-cache-dtype=fp8_ds_mla kv-cache-dtype-skip-layers "
     "calculate-kv-scales",
     kRefused, "--kv-cache-dtype is auto or fp8, which is E4M3 with no scales in every layer"},
    {"cpu-offload-params offload-*", kRefused, "--cpu-offload-gb chooses whole layers"},
    {"quantization=modelopt_fp4 quantization=torchao quantization=quark quantization-config", kRefused,
     "use a float, FP8, GPTQ, AWQ, compressed-tensors, bitsandbytes or GGUF checkpoint"},
    {"pipeline-parallel-size pp-* decode-context-parallel-size prefill-context-parallel-size dcp-* cp-*",
     kRefused, "split the model with --tensor-parallel-size alone"},
    {"nnodes master-addr master-port headless*", kRefused,
     "run `lorafleet worker` on each node, with --group, --nodes and --node-rank"},
    {"data-parallel-* dp-supervisor-* enable-elastic-ep elastic-ep-* enable-scale-out", kRefused,
     "run `lorafleet worker` on each machine; the scheduler balances them"},
    {"kv-transfer-config kv-events-config ec-* max-num-inflight-kv-loads max-async-kv-loads-per-step "
     "tokens-only "
     "model-share-config",
     kRefused, "drop it: each replica both reads prompts and decodes, and the scheduler routes by prefix"},
    {"runner task convert pooler-config override-pooler-config", kRefused,
     "drop it: the files of the model and of each adapter say whether it generates, classifies or embeds"},
    {"diffusion-config engram-config enable-mm-embeds enable-prompt-embeds default-mm-loras", kRefused,
     "prompts are text and images, and each request names its own adapter"},
    {"weight-transfer-config enable-sleep-mode sleep-* enable-nccl-comm-suspend "
     "checkpoint-prepare-on-startup",
     kRefused,
     "push new weights as an adapter, with PUT /v1/adapters/NAME?keep=1; --replicas 0..N frees an idle "
     "device"},
    {"enable-return-routed-experts return-sampling-mask enable-trace-replay aux-output-config", kRefused,
     "drop it; replies can hold token ids, and log-probabilities before or after sampling"},
    {"masked-token-ids", kRefused, "send logit_bias or bad_words with each request"},
    {"enable-force-include-usage", kRefused, "send stream_options.include_usage with each request"},
    {"exclude-tools-when-tool-choice-none", kRefused, "leave the tools out of such requests"},
    {"tool-strict-level", kRefused, "set strict in each tool whose arguments must keep to its schema"},
    {"trust-request-chat-template response-role reasoning-config reasoning-effort-map", kRefused,
     "put that into a template, for --chat-template or beside an adapter"},
    {"logits-processors logits-processor-pattern io-processor-plugin reasoning-parser-plugin "
     "tool-parser-plugin "
     "tool-server middleware worker-cls worker-extension-cls scheduler-cls model-class-overrides "
     "watermark-config "
     "endpoint-plugin-stop-timeout",
     kRefused, "drop it: no Python plug-in can be loaded"},
    {"otlp-traces-endpoint collect-detailed-traces profiler-config enable-layerwise-nvtx-tracing "
     "ray-workers-use-nsight",
     kRefused, "drop it; /metrics, and the log's line for each request, have the timings"},
    {"ssl-ca-certs ssl-cert-reqs ssl-ciphers enable-ssl-refresh uds grpc grpc-port sse-keep-alive-interval",
     kRefused, "put a proxy that does this in front of the gateway"},
};

constexpr std::pair<std::string_view, std::string_view> kShortNames[] = {
    {"tp", "tensor-parallel-size"},
    {"dp", "data-parallel-size"},
    {"pp", "pipeline-parallel-size"},
    {"ep", "enable-expert-parallel"},
    {"q", "quantization"},
    {"n", "nnodes"},
    {"r", "node-rank"},
    {"dcp", "decode-context-parallel-size"},
    {"pcp", "prefill-context-parallel-size"},
    {"dpn", "data-parallel-rank"},
    {"dpr", "data-parallel-start-rank"},
    {"dpl", "data-parallel-size-local"},
    {"dpa", "data-parallel-address"},
    {"dpp", "data-parallel-rpc-port"},
    {"dpb", "data-parallel-backend"},
    {"dph", "data-parallel-hybrid-lb"},
    {"dpe", "data-parallel-external-lb"},
    {"dpm", "data-parallel-multi-port-external-lb"},
    {"sc", "speculative-config"},
    {"dc", "diffusion-config"},
    {"cc", "compilation-config"},
    {"ac", "attention-config"},
    {"asc", "api-server-count"},
};

std::vector<std::string_view> flags_of(const Rule& rule) {
  std::vector<std::string_view> flags;
  for (const auto word : std::views::split(rule.flags, ' ')) flags.emplace_back(word.begin(), word.end());
  return flags;
}

template <class Matches>
const Rule* first_rule(const Matches& matches) {
  const auto* found = std::ranges::find_if(
      kRules, [&](const Rule& rule) { return std::ranges::any_of(flags_of(rule), matches); });
  return found == std::end(kRules) ? nullptr : found;
}

}  // namespace

const Rule* find_rule(std::string_view name, std::string_view value) {
  const std::string with_value = std::string(name).append("=").append(value);
  if (const Rule* rule = first_rule([&](std::string_view flag) { return flag == with_value; })) return rule;
  if (const Rule* rule = first_rule([&](std::string_view flag) { return flag == name; })) return rule;
  return first_rule([&](std::string_view flag) {
    return flag.ends_with('*') && name.starts_with(flag.substr(0, flag.size() - 1));
  });
}

std::string_view long_name_of(std::string_view short_name) {
  if (short_name.starts_with('O')) return "optimization-level";
  const auto* found =
      std::ranges::find(kShortNames, short_name, &std::pair<std::string_view, std::string_view>::first);
  return found == std::end(kShortNames) ? "" : found->second;
}

std::string_view closest_flag(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Rule& rule : kRules) {
    for (const std::string_view flag : flags_of(rule)) {
      if (!flag.ends_with('*')) names.push_back(flag.substr(0, flag.find('=')));
    }
  }
  return closest_name(name, names);
}

}  // namespace lorafleet::cli::vllm
