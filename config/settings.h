// Every setting of every role, typed. Flags, LORAFLEET_* variables and TOML files all end up here.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/logging.h"

namespace lorafleet::config {

enum class Device { kAuto, kCpu, kCuda };
enum class DTypeChoice { kAuto, kFloat32, kBfloat16, kFloat16 };
enum class KvChoice { kAuto, kFp8 };
enum class LoadFormat { kAuto, kDummy };
enum class Rounding { kNone, kFp8, kInt8, kInt4 };
enum class ToolFormat {
  kAuto,
  kHermes,
  kLlama3,
  kMistral,
  kQwenXml,
  kDeepseekV3,
  kDeepseekV31,
  kPythonic,
  kGemma,
  kGlm,
  kGranite,
  kHarmony,
  kKimi
};
enum class ReasoningFormat { kAuto, kNone, kThinkTags, kMistral, kGemma, kGranite, kHarmony };

// What all roles share.
struct RoleSettings {
  std::string model;  // A folder or a Hugging Face id.
  std::string revision = "main";
  std::string hf_overrides;  // A JSON object, or empty.
  std::optional<int> max_model_len;
  int max_extra_vocab = 256;       // Tokens that an adapter may add to the base's.
  std::string host = "127.0.0.1";  // Of every HTTP port.
  std::optional<int> metrics_port;
  int link_timeout_ms = 5000;  // A peer that is silent for this long is taken for dead.
  std::string log_level = "info";
  LogFormat log_format = LogFormat::kText;
  std::filesystem::path link_keys;  // The folder that `lorafleet keys` wrote; empty for plain links.
  bool insecure = false;            // Listen beyond loopback without keys.
  int drain_timeout_ms = 30000;     // How long a role that is told to stop waits for its work to end or move.
  int metrics_adapters = 100;       // So many adapters and tenants have series of their own.
  int metrics_tenants = 50;
  std::filesystem::path digest_cache_dir;  // For the digests of checkpoints; empty for none.
};

struct GatewaySettings {
  std::string scheduler;  // tcp://HOST:PORT
  int port = 8000;
  std::optional<std::string> served_model_name;
  std::vector<std::string> model_aliases;
  std::optional<std::filesystem::path> chat_template;
  std::string template_variables;  // This and the next are JSON objects, or empty.
  std::string generation_overrides;
  bool use_generation_config = true;
  bool processed_logprobs = false;
  bool tokens_as_ids = false;
  std::filesystem::path ssl_certfile;  // Empty for plain HTTP.
  std::filesystem::path ssl_keyfile;   // Empty if the other file holds the key too.
  std::optional<std::string> api_key;
  std::optional<std::filesystem::path> api_keys;
  std::vector<std::string> allowed_hosts;    // The names that a gateway with no keys answers to.
  std::vector<std::string> allowed_origins;  // Whose pages may call the API: SCHEME://HOST[:PORT], or *.
  std::vector<std::string> allowed_media_domains;
  ToolFormat tool_format = ToolFormat::kAuto;
  ReasoningFormat reasoning_format = ReasoningFormat::kAuto;
  uint64_t max_schema_bytes = uint64_t{64} << 10;
  uint64_t max_batch_bytes = uint64_t{200} << 20;
  int max_batch_lines = 50000;
  int job_concurrency = 256;  // Lines of jobs that this gateway runs at once.
  uint64_t max_body_bytes = uint64_t{16} << 20;
  int max_json_depth = 64;
  uint64_t max_stream_buffer_bytes = uint64_t{16} << 20;  // What a slow reader may fall behind by.
  int unavailable_timeout_ms = 120000;  // How long a request waits for a scheduler and a replica.
};

struct NamedAdapter {
  std::string name;
  std::string path;        // A folder, an archive or a Hugging Face id.
  std::string qkv_layout;  // Of a NeMo adapter; empty for the default.
};

struct SchedulerSettings {
  std::string listen;  // tcp://HOST:PORT; a port of 0 picks a free one.
  std::filesystem::path data_dir;
  std::vector<NamedAdapter> adapters;
  std::vector<std::filesystem::path> adapter_roots;
  uint64_t max_adapter_bytes = uint64_t{4} << 30;
  int keep_versions = 10;
  bool accept_catalog = false;  // Even if it is missing, or older than the data folder.
  std::string new_base;         // The digest of weights that may take the place of the catalog's base.
  bool prefix_cache = true;
  bool speculation = true;
  int max_waiting_requests = 10000;
  int steps_in_flight = 2;
  int overdue_ms = 1000;  // After this wait, no later request overtakes a waiting one.
  int quarantine_ms = 3600000;
  int min_replicas = 0;
  std::optional<int> max_replicas;
  int target_requests = 32;  // Running and waiting, for each replica.
  int scale_up_ms = 2000;    // How long more replicas, or fewer, must be wanted before that is asked for.
  int scale_down_ms = 300000;
};

struct WorkerSettings {
  std::string scheduler;  // tcp://HOST:PORT
  std::string name;       // Shown as the replica's id; empty for HOSTNAME-PID.
  Device device = Device::kAuto;
  DTypeChoice dtype = DTypeChoice::kAuto;
  LoadFormat load_format = LoadFormat::kAuto;
  Rounding quantization = Rounding::kNone;  // Of a float checkpoint, as it loads.
  bool quantize_activations = false;
  KvChoice kv_cache_dtype = KvChoice::kAuto;
  std::optional<uint64_t> pool_bytes;
  double gpu_memory_utilization = 0.9;
  uint64_t host_cache_bytes = uint64_t{1} << 30;
  uint64_t disk_cache_bytes = uint64_t{10} << 30;
  std::filesystem::path disk_cache_dir;  // Empty for no cache on disk.
  std::string merge;                     // NAME[:STRENGTH],...
  std::optional<int> threads;
  std::optional<int> page_tokens;
  std::optional<int> max_step_rows;  // Chosen for the device by default.
  int max_running_requests = 256;
  int tp = 1;  // The ranks of the whole replica.
  bool fully_sharded = false;
  bool expert_parallel = false;
  uint64_t offload_bytes = 0;
  std::string group;  // Nodes with the same one form a replica.
  int nodes = 1;
  int node_rank = 0;
  std::string
      group_host;  // Where the other nodes reach this one; empty for its address towards the scheduler.
  int step_timeout_ms = 60000;  // A step that makes no progress for this long ends the worker.
  bool cuda_graphs = true;
  bool cuda_early_starts = true;
  bool cuda_side_stream = true;
  bool dry_run = false;
};

struct Settings {
  RoleSettings role;
  GatewaySettings gateway;
  SchedulerSettings scheduler;
  WorkerSettings worker;

  int replicas = 1;  // The most workers that `serve` runs; scheduler.min_replicas is the fewest.
  std::vector<std::string> worker_flags;  // What `serve` was given that they need, as --NAME=VALUE.
  std::optional<int> supervisor_fd;       // In such a worker, its pipe to `serve`.
};

}  // namespace lorafleet::config
