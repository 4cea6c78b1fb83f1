// The catalog's adapters, and the changes that can be made to them. docs/catalog.md describes each field.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace lorafleet::sdk {

struct AdapterVersion {
  int version = 0;
  std::string digest;
  int64_t created_s = 0;  // Unix time.
  std::string source;
  uint64_t bytes = 0;
  std::vector<int> ranks;
  std::vector<std::string> targets;
  int vocab_size = 0;
  bool own_tokenizer = false;
  std::string runs_alone;  // Why it can be neither stacked nor given a strength; empty if it can.
  std::vector<std::string> warnings;
  std::vector<std::string> resident;  // The replicas that have it in their pools.
  std::string error;                  // Why it is not served; empty if it is.
  bool served = false;                // It has been active or the canary.
  std::optional<int> replaced;        // The version that was active before it.
  std::string note;
  std::map<std::string, std::string> labels;
};

struct Adapter {
  std::string name;
  std::optional<int> active_version;  // None while every version is staged.
  std::optional<int> canary_version;
  double canary_share = 0;
  bool disabled = false;
  AdapterVersion shown;  // The one that the call made or named, else the active one, else the newest.
  std::vector<AdapterVersion> versions;  // Oldest first.
  std::vector<std::string> added;        // After an upload, each NAME@VERSION that it made.
  std::string json;                      // All of this as the server sent it.
  std::string tenant;                    // Empty for one that all tenants share.
};

// What is unset stays as it is. The rest applies together.
struct AdapterChange {
  std::optional<int> active_version;
  std::optional<int> canary_version;
  std::optional<double> canary_share;
  bool end_canary = false;  // Wins over canary_version.
  std::optional<bool> disabled;
  // These two go with NAME@VERSION, and those above with a bare name. An empty text removes the note or
  // label.
  std::optional<std::string> note;
  std::map<std::string, std::string> labels;
};

// A row of the log of changes.
struct LoggedChange {
  int64_t id = 0;
  int64_t created_s = 0;  // Unix time.
  std::string tenant;
  std::string adapter;
  std::string by;      // The key's name, or else its role.
  std::string change;  // Such as "activated version 3".
  std::string json;
};

struct ChangeQuery {
  std::string adapter;       // Empty for all.
  bool all_tenants = false;  // For an operator.
  int limit = 100;           // Up to 1,000.
};

struct UploadFile {
  std::string name;  // As a trainer saves it, such as adapter_config.json.
  std::filesystem::path path;
};

struct UploadOptions {
  bool activate = true;
  std::string qkv_layout;            // Of a NeMo adapter: "grouped" or "concatenated". Empty for the default.
  bool ignore_unknown_keys = false;  // Of adapter_config.json. They then get a warning and no refusal.
  int keep = 0;                      // Older versions go until so many are left; 0 leaves that to the server.
  std::string note;
  std::map<std::string, std::string> labels;
};

struct RestoreOptions {
  bool replace = false;  // Without it, a name that exists and differs from the backup's is refused.
};

struct Restored {
  std::vector<std::string> restored;
  std::vector<std::string> unchanged;
  std::vector<std::string> left_out;  // What was damaged when the backup was made.
  std::string json;
};

}  // namespace lorafleet::sdk
