// The one list of settings.
#include "config/table.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "config/adapters.h"
#include "config/stack.h"
#include "config/values.h"

namespace lorafleet::config {
namespace {

using enum Command;

constexpr int kMaxPort = 65535;
constexpr int kMaxReplicas = 1024;
constexpr int kMaxRanks = 256;
constexpr int kDayMs = 24 * 60 * 60 * 1000;

Binding integer(int& field, int min, int max) {
  return {ValueKind::kNumber, "N", std::to_string(field),
          [&field, min, max](const std::string& value) { field = parse_integer(value, min, max); }};
}

Binding integer(std::optional<int>& field, int min, int max) {
  return {ValueKind::kNumber, "N", "",
          [&field, min, max](const std::string& value) { field = parse_integer(value, min, max); }};
}

Binding size(uint64_t& field, uint64_t min) {
  return {ValueKind::kNumber, "SIZE", format_size(field),
          [&field, min](const std::string& value) { field = parse_size(value, min); }};
}

Binding size(std::optional<uint64_t>& field, uint64_t min) {
  return {ValueKind::kNumber, "SIZE", "",
          [&field, min](const std::string& value) { field = parse_size(value, min); }};
}

Binding fraction(double& field) {
  return {ValueKind::kNumber, "F", fmt::format("{}", field),
          [&field](const std::string& value) { field = parse_fraction(value); }};
}

Binding gibibytes(uint64_t& field) {
  return {ValueKind::kNumber, "GIB", "0",
          [&field](const std::string& value) { field = parse_size(value + "GiB", 0); }};
}

Binding toggle(bool& field) {
  return {ValueKind::kSwitch, "", "", [&field](const std::string& value) { field = parse_switch(value); }};
}

Binding on_or_off(bool& field) {
  return {ValueKind::kOnOff, "on|off", field ? "on" : "off", toggle(field).set};
}

template <class Field>
Binding text(Field& field, std::string placeholder) {
  std::string default_text;
  if constexpr (std::is_same_v<Field, std::string>) default_text = field;
  return {ValueKind::kText, std::move(placeholder), default_text,
          [&field](const std::string& value) { field = value; }};
}

template <class Value>
using Words = std::vector<std::pair<std::string_view, Value>>;

// `synonyms` are accepted but not shown.
template <class Value>
Binding choice(Value& field, Words<Value> words, const Words<Value>& synonyms = {}) {
  Binding binding;
  for (const auto& [word, meaning] : words) {
    binding.placeholder += fmt::format("{}{}", binding.placeholder.empty() ? "" : "|", word);
    if (meaning == field) binding.default_text = word;
  }
  words.insert(words.end(), synonyms.begin(), synonyms.end());
  binding.set = [&field, words, shown = binding.placeholder](const std::string& value) {
    const auto found = std::ranges::find(words, lower_case(trim(value)), &Words<Value>::value_type::first);
    if (found == words.end()) throw InputError(fmt::format("'{}' is not one of {}", value, shown));
    field = found->second;
  };
  return binding;
}

Binding context_length(std::optional<int>& field) {
  return {ValueKind::kNumber, "N", "",
          [&field](const std::string& value) { field = parse_token_count(value); }};
}

Binding listen_endpoint(std::string& field) {
  return {ValueKind::kText, "tcp://HOST:PORT", "",
          [&field](const std::string& value) { field = parse_endpoint(value, 0); }};
}

Binding scheduler_endpoint(Settings& settings) {
  return {ValueKind::kText, "tcp://HOST:PORT", "", [&settings](const std::string& value) {
            settings.gateway.scheduler = settings.worker.scheduler = parse_endpoint(value, 1);
          }};
}

// A secret that is mounted from a file often ends in a newline, which no client can send.
Binding secret(std::optional<std::string>& field) {
  return {ValueKind::kText, "KEY", "", [&field](const std::string& value) { field = trim(value); }};
}

Binding adapters(std::vector<NamedAdapter>& field) {
  return {ValueKind::kList, "NAME=PATH", "", [&field](const std::string& value) {
            for (NamedAdapter& adapter : parse_adapters(value)) {
              if (std::ranges::count(field, adapter.name, &NamedAdapter::name) != 0) {
                throw InputError(fmt::format("the name '{}' is given twice", adapter.name));
              }
              field.push_back(std::move(adapter));
            }
          }};
}

Binding stack(std::string& field) {
  return {ValueKind::kText, "NAME[:STRENGTH],...", "", [&field](const std::string& value) {
            parse_stack(value);
            field = trim(value);
          }};
}

template <class Item>
Binding list(std::vector<Item>& field, std::string placeholder) {
  return {ValueKind::kList, std::move(placeholder), "",
          [&field](const std::string& value) { field.emplace_back(value); }};
}

Binding json_object(std::string& field) {
  return {ValueKind::kText, "JSON", "", [&field](const std::string& value) {
            Json::parse(std::as_bytes(std::span(value)));
            field = value;
          }};
}

// vLLM's flag takes a JSON list.
Binding origins(std::vector<std::string>& field) {
  return {ValueKind::kList, "ORIGIN", "", [&field](const std::string& value) {
            if (!trim(value).starts_with('[')) return field.push_back(parse_origin(value));
            const Json listed = Json::parse_any(value);
            for (const Json& origin : listed.as_list()) field.push_back(parse_origin(origin.as_text()));
          }};
}

Binding replica_range(Settings& settings) {
  return {ValueKind::kNumber, "N|MIN..MAX", std::to_string(settings.replicas),
          [&settings](const std::string& value) {
            const size_t dots = value.find("..");
            const int fewest = parse_integer(value.substr(0, dots), 0, kMaxReplicas);
            const int most =
                dots == std::string::npos ? fewest : parse_integer(value.substr(dots + 2), 0, kMaxReplicas);
            if (most < fewest) throw InputError(fmt::format("'{}' ends below its start", value));
            settings.replicas = most;
            settings.scheduler.min_replicas = fewest;
            // With 0, workers join from elsewhere, and any number may.
            if (most > 0) settings.scheduler.max_replicas = most;
          }};
}

void add(Table& table, const Group& group, Table settings) {
  for (Setting& setting : settings) {
    setting.group = group;
    table.push_back(std::move(setting));
  }
}

Table shared_settings(RoleSettings& role) {
  // The loader reads the file before it applies anything.
  const Binding file{ValueKind::kText, "FILE", "", [](const std::string&) {}};
  const Words<std::string> levels = {
      {"debug", "debug"}, {"info", "info"}, {"warning", "warning"}, {"error", "error"}};
  return {
      {"config", file, "A TOML file of settings"},
      {"model", text(role.model, "MODEL"), "The same as the MODEL argument"},
      {"revision", text(role.revision, "REVISION"), "The branch, tag or commit of a Hugging Face model"},
      {"hf-overrides", json_object(role.hf_overrides), "Members that replace those of config.json"},
      {"max-model-len", context_length(role.max_model_len),
       "Tokens in a prompt and its answer; the model's by default"},
      {"max-extra-vocab", integer(role.max_extra_vocab, 0, 1 << 16),
       "Tokens that an adapter may add to the base's"},
      {"host", text(role.host, "HOST"), "The address of the HTTP and metrics ports"},
      {"metrics-port", integer(role.metrics_port, 0, kMaxPort),
       "A port for /health, /ready and /metrics alone"},
      {"link-timeout-ms", integer(role.link_timeout_ms, 50, kDayMs),
       "A peer that is silent this long is taken for dead"},
      {"log-level", choice<std::string>(role.log_level, levels, {{"warn", "warning"}, {"trace", "trace"}}),
       "The least severe messages to log"},
      {"log-format", choice(role.log_format, {{"text", LogFormat::kText}, {"json", LogFormat::kJson}}),
       "How a line of the log is written"},
      {"link-keys", text(role.link_keys, "DIR"),
       "What `lorafleet keys` wrote: encrypts and authenticates links"},
      {"insecure", toggle(role.insecure), "Listen beyond loopback without keys"},
      {"drain-timeout-ms", integer(role.drain_timeout_ms, 0, kDayMs),
       "After SIGTERM, how long to wait for requests to end or move"},
      {"metrics-adapters", integer(role.metrics_adapters, 0, 10'000), "Adapters with series of their own"},
      {"metrics-tenants", integer(role.metrics_tenants, 0, 10'000), "Tenants with series of their own"},
  };
}

Table gateway_settings(GatewaySettings& gateway) {
  using enum ToolFormat;
  const Words<ToolFormat> tool_formats = {{"auto", kAuto},
                                          {"hermes", kHermes},
                                          {"llama3_json", kLlama3},
                                          {"mistral", kMistral},
                                          {"qwen3_coder", kQwenXml},
                                          {"deepseek_v3", kDeepseekV3},
                                          {"deepseek_v31", kDeepseekV31},
                                          {"pythonic", kPythonic},
                                          {"gemma4", kGemma},
                                          {"glm45", kGlm},
                                          {"granite", kGranite},
                                          {"openai", kHarmony},
                                          {"kimi_k2", kKimi}};
  const Words<ReasoningFormat> reasoning_formats = {{"auto", ReasoningFormat::kAuto},
                                                    {"none", ReasoningFormat::kNone},
                                                    {"qwen3", ReasoningFormat::kThinkTags},
                                                    {"mistral", ReasoningFormat::kMistral},
                                                    {"gemma4", ReasoningFormat::kGemma},
                                                    {"granite", ReasoningFormat::kGranite},
                                                    {"openai_gptoss", ReasoningFormat::kHarmony}};
  // vLLM needs it before it parses tool calls, which here need no flag.
  const Binding needless{ValueKind::kSwitch, "", "", [](const std::string& value) { parse_switch(value); }};
  return {
      {"port", integer(gateway.port, 0, kMaxPort), "The HTTP port; 0 picks a free one"},
      {"served-model-name", text(gateway.served_model_name, "NAME"),
       "The base's name in requests; MODEL by default"},
      {"model-alias", list(gateway.model_aliases, "NAME"), "Another name of the base; repeatable"},
      {"chat-template", text(gateway.chat_template, "FILE"), "A Jinja template that overrides the model's"},
      {"default-chat-template-kwargs", json_object(gateway.template_variables),
       "The template's variables, unless a request sets them"},
      {"generation-config",
       choice(gateway.use_generation_config, {{"auto", true}, {"none", false}}, {{"vllm", false}}),
       "auto takes the default sampling from generation_config.json"},
      {"override-generation-config", json_object(gateway.generation_overrides),
       "Default sampling settings of your own"},
      {"logprobs-mode",
       choice(gateway.processed_logprobs, {{"raw_logprobs", false}, {"processed_logprobs", true}}),
       "Before or after the sampling settings, unless a request says"},
      {"return-tokens-as-token-ids", toggle(gateway.tokens_as_ids),
       "Name tokens by id, unless a request says"},
      {"ssl-certfile", text(gateway.ssl_certfile, "FILE"),
       "A certificate chain in PEM; the port then speaks HTTPS"},
      {"ssl-keyfile", text(gateway.ssl_keyfile, "FILE"), "Its private key, unless that file holds it"},
      {"allowed-origins", origins(gateway.allowed_origins),
       "A site whose pages may call the API; repeatable"},
      {"api-key", secret(gateway.api_key), "One operator's key"},
      {"api-keys", text(gateway.api_keys, "FILE"), "Keys, each with a tenant and a role"},
      {"allowed-hosts", list(gateway.allowed_hosts, "HOST"),
       "A name that it answers to with no keys; repeatable"},
      {"allowed-media-domains", list(gateway.allowed_media_domains, "HOST"),
       "A host that images may be fetched from; repeatable"},
      {"tool-call-parser",
       choice(gateway.tool_format, tool_formats,
              {{"llama3", kLlama3},
               {"qwen", kHermes},
               {"qwen25", kHermes},
               {"qwen3_xml", kQwenXml},
               {"glm47", kGlm},
               {"granite4", kHermes},
               {"llama4_pythonic", kPythonic}}),
       "How the model writes tool calls; auto asks the chat template"},
      {"reasoning-parser",
       choice(gateway.reasoning_format, reasoning_formats,
              {{"deepseek_r1", ReasoningFormat::kThinkTags},
               {"deepseek_v3", ReasoningFormat::kThinkTags},
               {"glm45", ReasoningFormat::kThinkTags},
               {"kimi_k2", ReasoningFormat::kThinkTags},
               {"olmo3", ReasoningFormat::kThinkTags}}),
       "How the model marks its thinking; auto asks the chat template"},
      {"enable-auto-tool-choice", needless, "vLLM's flag; that is always on"},
      {"max-schema-bytes", size(gateway.max_schema_bytes, 1), "The largest schema, regex or grammar"},
      {"max-batch-bytes", size(gateway.max_batch_bytes, 1), "The largest file of a batch job"},
      {"max-batch-lines", integer(gateway.max_batch_lines, 1, 100'000'000), "The most lines of a batch job"},
      {"job-concurrency", integer(gateway.job_concurrency, 0, 65536),
       "Lines of jobs that this gateway runs at once"},
      {"max-body-bytes", size(gateway.max_body_bytes, 1), "The largest JSON body"},
      {"max-json-depth", integer(gateway.max_json_depth, 1, 1024), "The deepest nesting in a JSON body"},
      {"max-stream-buffer-bytes", size(gateway.max_stream_buffer_bytes, 1),
       "A reader that falls this far behind is cancelled"},
      {"unavailable-timeout-ms", integer(gateway.unavailable_timeout_ms, 0, kDayMs),
       "How long a request waits for a scheduler and a replica"},
  };
}

Table scheduler_settings(SchedulerSettings& scheduler) {
  return {
      {"listen", listen_endpoint(scheduler.listen),
       "Where gateways and workers connect; port 0 picks a free one"},
      {"data-dir", text(scheduler.data_dir, "DIR"), "The store; $XDG_DATA_HOME/lorafleet/MODEL by default"},
      {"adapter", adapters(scheduler.adapters), "An adapter to register at start; repeatable",
       "lora-modules"},
      {"adapter-root", list(scheduler.adapter_roots, "DIR"),
       "A folder that loads by path may read; repeatable"},
      {"max-adapter-bytes", size(scheduler.max_adapter_bytes, 1), "The largest adapter"},
      {"keep-versions", integer(scheduler.keep_versions, 1, 1'000'000), "Versions kept of each adapter"},
      {"accept-catalog", toggle(scheduler.accept_catalog),
       "Start although the catalog is missing or out of date"},
      {"new-base", text(scheduler.new_base, "DIGEST"),
       "Serve the stored adapters on these other base weights"},
      {.name = "prefix-cache",
       .binding = on_or_off(scheduler.prefix_cache),
       .help = "Reuse the KV of prompts that begin alike",
       .vllm_switch = "enable-prefix-caching"},
      {"speculation", on_or_off(scheduler.speculation),
       "Guess a request's next tokens, and verify them in one step"},
      {"max-waiting-requests", integer(scheduler.max_waiting_requests, 1, 10'000'000), "The longest queue"},
      {"steps-in-flight", integer(scheduler.steps_in_flight, 1, 2),
       "Steps sent to a replica and not yet answered"},
      {"overdue-ms", integer(scheduler.overdue_ms, 0, kDayMs),
       "No request overtakes one that has waited this long"},
      {"quarantine-ms", integer(scheduler.quarantine_ms, 0, kDayMs),
       "How long what crashes workers is barred"},
      {"target-requests", integer(scheduler.target_requests, 1, 65536),
       "Running and waiting requests for each replica that is asked for"},
      {"scale-up-ms", integer(scheduler.scale_up_ms, 0, kDayMs), "How long more replicas must be needed"},
      {"scale-down-ms", integer(scheduler.scale_down_ms, 0, kDayMs), "How long fewer must be enough"},
  };
}

Table worker_settings(WorkerSettings& worker) {
  using enum DTypeChoice;
  const Words<Device> devices = {{"auto", Device::kAuto}, {"cpu", Device::kCpu}, {"cuda", Device::kCuda}};
  const Words<DTypeChoice> types = {
      {"auto", kAuto}, {"float32", kFloat32}, {"bfloat16", kBfloat16}, {"float16", kFloat16}};
  const Words<DTypeChoice> short_types = {
      {"float", kFloat32}, {"fp32", kFloat32}, {"bf16", kBfloat16}, {"half", kFloat16}, {"fp16", kFloat16}};
  const Words<KvChoice> kv_types = {{"auto", KvChoice::kAuto}, {"fp8", KvChoice::kFp8}};
  const Words<KvChoice> long_kv_types = {{"fp8_e4m3", KvChoice::kFp8}};
  const Words<LoadFormat> formats = {{"auto", LoadFormat::kAuto}, {"dummy", LoadFormat::kDummy}};
  const Words<Rounding> roundings = {{"none", Rounding::kNone},
                                     {"fp8", Rounding::kFp8},
                                     {"int8", Rounding::kInt8},
                                     {"int4", Rounding::kInt4}};
  return {
      {"name", text(worker.name, "NAME"),
       "The replica's id; HOSTNAME-PID by default, and worker under serve"},
      {"device", choice(worker.device, devices), "Where the model runs"},
      {"dtype", choice(worker.dtype, types, short_types),
       "The type to compute in, and of adapters and KV; auto keeps the checkpoint's if the device has it"},
      {"quantization", choice(worker.quantization, roundings),
       "Round a float checkpoint as it loads; a quantized one needs no flag"},
      {"quantize-activations", toggle(worker.quantize_activations),
       "Round the inputs of quantized layers to 8 bits; it changes the answers"},
      {"kv-cache-dtype", choice(worker.kv_cache_dtype, kv_types, long_kv_types),
       "fp8 halves the KV's memory, and changes the answers"},
      {"load-format", choice(worker.load_format, formats), "dummy makes random weights from config.json"},
      {"tp", integer(worker.tp, 1, kMaxRanks), "Ranks in a replica, over all its nodes",
       "tensor-parallel-size"},
      {"fully-sharded", toggle(worker.fully_sharded), "Split both matrices of a LoRA over the ranks",
       "fully-sharded-loras"},
      {"enable-expert-parallel", toggle(worker.expert_parallel), "Give each rank whole experts"},
      {"step-timeout-ms", integer(worker.step_timeout_ms, 50, kDayMs),
       "A step that makes no progress this long ends the worker"},
      {"pool-memory", size(worker.pool_bytes, 1024), "The pool of pages for KV and adapters"},
      {"gpu-memory-utilization", fraction(worker.gpu_memory_utilization),
       "This worker's share of the GPU, without --pool-memory"},
      {"cpu-offload-gb", gibibytes(worker.offload_bytes), "Weights that each GPU keeps in host memory"},
      {"host-cache", size(worker.host_cache_bytes, 0), "Host memory for packed adapters"},
      {"disk-cache", size(worker.disk_cache_bytes, 0), "Disk space for adapters' files; 0 for none"},
      {"disk-cache-dir", text(worker.disk_cache_dir, "DIR"),
       "That cache's folder; $XDG_CACHE_HOME/lorafleet/adapters by default"},
      {"merge", stack(worker.merge), "Fold these adapters into the weights, and serve only them"},
      {"threads", integer(worker.threads, 1, 4096), "CPU threads; all that the process may use by default"},
      {"page-tokens", integer(worker.page_tokens, 1, 65536),
       "Tokens in a page; chosen for the model by default"},
      {"max-step-rows", integer(worker.max_step_rows, 1, 1 << 20),
       "Rows in a step; chosen for the device by default"},
      {"max-running-requests", integer(worker.max_running_requests, 1, 65536),
       "Requests in a replica's batch"},
      {"cuda-graphs", on_or_off(worker.cuda_graphs), "Replay short steps as CUDA graphs"},
      {"cuda-early-starts", on_or_off(worker.cuda_early_starts), "Start a kernel before the last has ended"},
      {"cuda-side-stream", on_or_off(worker.cuda_side_stream), "Run adapters beside the base GEMM"},
      {"dry-run", toggle(worker.dry_run), "Print the memory plan from config.json, and exit"},
  };
}

Table node_settings(WorkerSettings& worker) {
  return {
      {"group", text(worker.group, "NAME"), "Workers with the same one form a replica"},
      {"nodes", integer(worker.nodes, 1, kMaxRanks), "How many workers the group has"},
      {"node-rank", integer(worker.node_rank, 0, kMaxRanks - 1), "Which of them this is; 0 leads"},
      {"group-host", text(worker.group_host, "HOST"),
       "Where the others reach it; its address towards the scheduler by default"},
  };
}

}  // namespace

std::string_view command_name(Command command) {
  constexpr std::array kNames = {"serve",
                                 "gateway",
                                 "scheduler",
                                 "worker",
                                 "bench",
                                 "adapter check",
                                 "adapter add",
                                 "adapter list",
                                 "adapter activate",
                                 "adapter rollback",
                                 "adapter compare",
                                 "adapter note",
                                 "adapter log",
                                 "adapter remove",
                                 "adapter merge",
                                 "adapter unmerge",
                                 "backup",
                                 "restore",
                                 "chat",
                                 "status",
                                 "drain",
                                 "usage",
                                 "batch submit",
                                 "batch run",
                                 "batch list",
                                 "batch show",
                                 "batch cancel",
                                 "batch results",
                                 "quarantine list",
                                 "quarantine lift",
                                 "api-key new",
                                 "adapter download",
                                 "train",
                                 "training list",
                                 "training show",
                                 "training cancel"};
  return kNames.at(static_cast<size_t>(command));
}

bool Group::includes(Command command) const { return std::ranges::count(commands, command) != 0; }

Table make_table(Settings& settings) {
  Table table;
  add(table, {"All roles", {kCommands.begin(), kCommands.end()}}, shared_settings(settings.role));
  add(table, {"Serve", {kServe}},
      {{"replicas", replica_range(settings), "Workers to start and supervise; a range follows the load"}});
  add(table, {"Cluster", {kGateway, kWorker}},
      {{"scheduler", scheduler_endpoint(settings), "The scheduler's --listen address; required"}});
  add(table, {"Gateway", {kServe, kGateway}}, gateway_settings(settings.gateway));
  add(table, {"Scheduler", {kServe, kScheduler}}, scheduler_settings(settings.scheduler));
  add(table, {"Worker", {kServe, kWorker}}, worker_settings(settings.worker));
  add(table, {"Scaling", {kScheduler}},
      {{"min-replicas", integer(settings.scheduler.min_replicas, 0, kMaxReplicas),
        "The fewest replicas to ask for"},
       {"max-replicas", integer(settings.scheduler.max_replicas, 1, kMaxReplicas),
        "The most; no limit by default"}});
  add(table, {"A replica on several nodes", {kWorker}}, node_settings(settings.worker));
  add(table, {"", {kWorker}}, {{"supervisor-fd", integer(settings.supervisor_fd, 3, 1024)}});
  return table;
}

const Setting* find_setting(const Table& table, std::string_view name) {
  const auto found = std::ranges::find_if(table, [&](const Setting& setting) {
    return setting.name == name || (!name.empty() && (setting.alias == name || setting.vllm_switch == name));
  });
  return found == table.end() ? nullptr : &*found;
}

}  // namespace lorafleet::config
