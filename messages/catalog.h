// Messages about the catalog, between a gateway and the scheduler. An AdapterReply answers each call.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "messages/requests.h"

namespace lorafleet::messages {

// The most bytes of a file that one message carries. Encoding so many delays a step by under a millisecond.
inline constexpr size_t kChunkBytes = size_t{512} << 10;

// ---- Scheduler to gateway

// What checking an adapter's files against the model showed.
struct ContentSummary {
  uint64_t bytes = 0;
  std::vector<int> ranks;
  std::vector<std::string> targets;
  int vocab = 0;
  std::string runs_alone;               // Why, if it does.
  std::vector<std::string> text_files;  // Those in which its text differs from the base's.
  std::string text_digest;              // Of those files; empty if there are none.
  bool own_tokens = false;  // They hold a tokenizer of its own, not only a template or end tokens.
  std::vector<std::string> warnings;
  std::string error;  // Why it is stored but cannot be served.
  bool operator==(const ContentSummary&) const = default;
};

struct AdapterVersion {
  int number = 0;
  std::string digest;
  std::string source;     // The path that it was loaded from, or "upload".
  int64_t created_s = 0;  // Unix time.
  ContentSummary summary;
  bool operator==(const AdapterVersion&) const = default;
};

// One name. Version numbers count from 1, so 0 is none.
struct CatalogEntry {
  std::string name;
  std::vector<AdapterVersion> versions;  // Oldest first; never empty.
  int active = 0;
  int canary = 0;
  double canary_share = 0;
  bool disabled = false;
  int last_issued = 0;  // That version may have been deleted since.
  std::string tenant;   // Whose name it is; empty for a shared one.
  bool operator==(const CatalogEntry&) const = default;

  const AdapterVersion* find(int number) const {
    const auto found = std::ranges::find(versions, number, &AdapterVersion::number);
    return found == versions.end() ? nullptr : &*found;
  }
  // By what follows the @ of NAME@VERSION.
  const AdapterVersion* find(std::string_view digits) const {
    const auto found = std::ranges::find(
        versions, digits, [](const AdapterVersion& kept) { return std::to_string(kept.number); });
    return found == versions.end() ? nullptr : &*found;
  }
};

struct TenantName {
  std::string tenant;
  std::string name;
  auto operator<=>(const TenantName&) const = default;
};

// The first message of each epoch is one of these with `whole` set.
struct CatalogChange {
  bool whole = false;                // Forget all earlier entries.
  std::vector<CatalogEntry> added;   // Each replaces any entry of its name.
  std::vector<std::string> removed;  // Shared names.
  std::vector<TenantName> removed_private;
  bool operator==(const CatalogChange&) const = default;
};

// ---- Gateway to scheduler

// Loads by path.
struct AddAdapter {
  CallId call = {};
  std::string name;
  std::string path;
  bool replace = false;
  bool private_gateway = false;  // It listens on loopback and has no keys.
  std::string qkv_layout;
  std::string tenant;  // Whose name it is; empty for a shared one.
  bool operator==(const AddAdapter&) const = default;
};

struct RemoveAdapter {
  CallId call = {};
  std::string name;    // Or NAME@VERSION.
  std::string tenant;  // Whose name it is; empty for a shared one.
  bool operator==(const RemoveAdapter&) const = default;
};

// What is not given stays.
struct ChangeAdapter {
  CallId call = {};
  std::string name;
  std::optional<int> active;
  std::optional<int> canary;  // 0 ends it.
  std::optional<double> canary_share;
  std::optional<bool> disabled;
  std::string tenant;  // Whose name it is; empty for a shared one.
  bool operator==(const ChangeAdapter&) const = default;
};

// A transfer is known by the call that began it, and ends with its epoch. It sends a chunk only once the one
// before is answered, so tokens and heartbeats wait for one at most. A refusal ends it too.
struct BeginUpload {
  CallId call = {};
  std::string name;
  bool activate = true;
  std::string qkv_layout;
  uint64_t bytes = 0;  // 0 if unknown.
  std::string tenant;  // Whose name it is; empty for a shared one.
  bool operator==(const BeginUpload&) const = default;
};

struct BeginRestore {
  CallId call = {};
  bool replace = false;
  bool operator==(const BeginRestore&) const = default;
};

// Of an upload or a restore. The answer to the last tells what was committed.
struct UploadChunk {
  CallId call = {};
  CallId transfer = {};
  std::string bytes;
  bool last = false;
  bool operator==(const UploadChunk&) const = default;
};

// Answered with the next bytes, or with none at the end.
struct ReadBackup {
  CallId call = {};
  CallId transfer = {};  // 0 begins one.
  bool operator==(const ReadBackup&) const = default;
};

// The client has left.
struct AbandonTransfer {
  CallId call = {};
  CallId transfer = {};
  bool operator==(const AbandonTransfer&) const = default;
};

// Answered with kChunkBytes of one of an adapter's files, or with fewer at its end.
struct ReadFile {
  CallId call = {};
  std::string digest;
  std::string name;
  uint64_t offset = 0;
  bool operator==(const ReadFile&) const = default;
};

}  // namespace lorafleet::messages
