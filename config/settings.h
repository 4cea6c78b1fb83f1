// Every setting of every role, typed. Flags, LORAFLEET_* variables and TOML files all end up here.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace lorafleet::config {

enum class Device { kAuto, kCpu, kCuda };
enum class DTypeChoice { kAuto, kFloat32, kBfloat16, kFloat16 };
enum class LoadFormat { kAuto, kDummy };

// What all roles share.
struct RoleSettings {
  std::string model;  // A folder or a Hugging Face id.
  std::string revision = "main";
  std::optional<int> max_model_len;
  int max_extra_vocab = 256;       // Tokens that an adapter may add to the base's.
  std::string host = "127.0.0.1";  // Of every HTTP port.
  std::optional<int> metrics_port;
  int link_timeout_ms = 5000;  // A peer that is silent for this long is taken for dead.
  std::string log_level = "info";
};

struct GatewaySettings {
  std::string scheduler;  // tcp://HOST:PORT
  int port = 8000;
  std::optional<std::string> served_model_name;
  std::optional<std::filesystem::path> chat_template;
  std::optional<std::string> api_key;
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
  bool prefix_cache = true;
  int max_waiting_requests = 10000;
  int steps_in_flight = 2;
  int overdue_ms = 1000;  // After this wait, no later request overtakes a waiting one.
};

struct WorkerSettings {
  std::string scheduler;  // tcp://HOST:PORT
  std::string name;       // Shown as the replica's id; empty for HOSTNAME-PID.
  Device device = Device::kAuto;
  DTypeChoice dtype = DTypeChoice::kAuto;
  LoadFormat load_format = LoadFormat::kAuto;
  std::optional<uint64_t> pool_bytes;
  double gpu_memory_utilization = 0.9;
  uint64_t host_cache_bytes = uint64_t{1} << 30;
  uint64_t disk_cache_bytes = uint64_t{10} << 30;
  std::filesystem::path disk_cache_dir;  // Empty for no cache on disk.
  std::string merge;                     // NAME[:STRENGTH],...
  std::optional<int> threads;
  std::optional<int> page_tokens;
  std::optional<int> max_step_rows;  // 512 on the CPU and 8,192 on a GPU by default.
  int max_running_requests = 256;
  bool dry_run = false;
};

struct Settings {
  RoleSettings role;
  GatewaySettings gateway;
  SchedulerSettings scheduler;
  WorkerSettings worker;

  int replicas = 1;                       // The workers that `serve` starts.
  std::vector<std::string> worker_flags;  // What `serve` was given that they need, as --NAME=VALUE.
  std::optional<int> supervisor_fd;       // In such a worker, its pipe to `serve`.
};

}  // namespace lorafleet::config
