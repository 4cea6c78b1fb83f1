// Messages between a gateway and the scheduler about requests and replicas.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/sampling.h"

namespace lorafleet::messages {

// One choice of one prompt. Random, so that gateways need not agree on ranges.
enum class RequestId : uint64_t {};
// Pairs an AdapterReply with what it answers.
enum class CallId : uint64_t {};

// ---- Gateway to scheduler

struct AdapterChoice {
  std::string digest;
  float strength = 1;
  bool operator==(const AdapterChoice&) const = default;
};

// What a request's text must match.
struct Constraint {
  enum class Kind : uint8_t { kNone, kJsonSchema, kRegex, kGrammar, kStructuralTag };

  Kind kind = Kind::kNone;
  std::string text;
  std::string tokenizer_digest;  // The adapter whose own tokenizer spells the tokens; empty for the base's.
  bool operator==(const Constraint&) const = default;
};

// Starts a request, or resumes it from the tokens that the gateway holds.
struct Submit {
  RequestId id = {};
  std::vector<model::Token> tokens;  // The prompt, then the generated tokens held so far.
  int prompt_length = 0;
  int max_tokens = 0;       // To generate in all. prompt_length + max_tokens is within the context length.
  int score_from = 0;       // Report the prompt's tokens from this position (1 or more) on; 0 for none.
  int priority = 0;         // Lower goes first.
  bool resumed = false;     // Accepted once before, so the limit on waiting requests does not apply.
  bool open_ended = false;  // The client set no max_tokens, so a small pool may lower it.
  std::vector<AdapterChoice> adapters;
  model::Sampling sampling;
  std::string cache_salt;   // Requests share cached prefixes only if theirs are equal.
  std::string tenant;       // Empty for an operator, and on a gateway with no keys.
  float share = 1;          // The tenant's weight when tenants compete for tokens.
  int deadline_ms = 0;      // It fails with 504 unless it has ended so long after this message; 0 for never.
  bool background = false;  // A job's line: it takes only the capacity that other requests leave.
  std::string trace;        // The id that the client and every role's log know the request by.
  Constraint constraint;
  bool operator==(const Submit&) const = default;
};

// Nothing answers it. Tokens already on their way still arrive.
struct Cancel {
  RequestId id = {};
  bool operator==(const Cancel&) const = default;
};

// Answered by an AdapterReply once the replica's weights have changed.
struct SetMerge {
  CallId call = {};
  std::string replica;  // Its id.
  std::string stack;    // NAME[:STRENGTH],... or empty to unmerge.
  bool operator==(const SetMerge&) const = default;
};

// Answered by an AdapterReply once the replica has no request, or at once if `undo` puts it back to work.
struct DrainReplica {
  CallId call = {};
  std::string replica;  // Its id.
  bool undo = false;
  bool operator==(const DrainReplica&) const = default;
};

// A call to a service that has a schema of its own. Its answer is in the `bytes` of an AdapterReply.
struct ServiceCall {
  enum class Service : uint8_t { kUsage, kJobs };

  CallId call = {};
  Service service = Service::kUsage;
  std::string body;
  bool operator==(const ServiceCall&) const = default;
};

// ---- Scheduler to gateway

enum class Finish : uint8_t { kNone, kStop, kLength };

// Tokens at consecutive positions: scored prompt tokens, then generated ones. A stop token is included. With
// max_tokens 0, the last of these finishes with kLength and may hold no token.
struct Progress {
  RequestId id = {};
  int position = 0;  // Of the first.
  std::vector<model::ScoredToken> tokens;
  Finish finish = Finish::kNone;
  int cached_tokens = 0;  // Of the prompt, that the prefix cache held when the request was first admitted.
  int queued_us = 0;      // How long it waited for that admission; at most 2^31 - 1.
  int load_us = 0;        // How long it has waited for adapters to load since its last Progress,
  int preemptions = 0;    // and how often it has lost its pages.
  bool operator==(const Progress&) const = default;
};

// All that one step confirmed for one gateway.
struct Tokens {
  std::vector<Progress> requests;
  bool operator==(const Tokens&) const = default;
};

// Ends a request.
struct Failure {
  RequestId id = {};
  int status = 0;  // An HTTP status.
  std::string message;
  bool operator==(const Failure&) const = default;
};

// Follows the CatalogChange that the call caused.
struct AdapterReply {
  CallId call = {};
  int status = 0;  // An HTTP status.
  std::string message;
  std::vector<std::string> changed;    // The names that an upload or a restore changed,
  std::vector<std::string> unchanged;  // and those that it left.
  std::string bytes;                   // Of a file or a backup.
  bool operator==(const AdapterReply&) const = default;
};

struct ReplicaStatus {
  std::string id;
  std::string state;  // "ready" while it serves; also "draining" and "drained".
  std::string device;
  std::string dtype;
  int running = 0;
  int waiting = 0;
  int page_tokens = 0;
  int total_pages = 0;
  int free_pages = 0;
  int kv_pages = 0;
  int adapter_pages = 0;  // Free, KV and adapter pages add up to the total.
  int resident_adapters = 0;
  uint64_t steps = 0;  // This and the rest count from the replica's registration.
  uint64_t rows = 0;
  uint64_t segments = 0;
  uint64_t preemptions = 0;
  uint64_t adapter_loads = 0;
  uint64_t adapter_evictions = 0;
  uint64_t prefix_hit_tokens = 0;
  int cached_pages = 0;                       // Those of the free pages that still hold a prefix.
  std::string merge;                          // The stack that it has merged, or is to.
  std::string merge_error;                    // Why it has not.
  std::vector<std::string> resident_digests;  // Only in the answer to a StatusQuery.
  int tp = 1;
  int max_running = 0;
  int pinned_pages = 0;  // KV, and the adapters of admitted requests: what cannot be evicted.
  bool operator==(const ReplicaStatus&) const = default;
};

// An adapter that one tenant may not use for now, because it crashed a worker while it ran alone.
struct Quarantined {
  std::string tenant;
  std::string digest;  // Empty for a request to the base.
  bool operator==(const Quarantined&) const = default;
};

// Asks for a ClusterStatus at once.
struct StatusQuery {
  CallId call = {};
  bool operator==(const StatusQuery&) const = default;
};

// Answers a StatusQuery. Also sent, with call 0, after the first catalog and when a replica joins or leaves.
struct ClusterStatus {
  CallId call = {};
  std::vector<ReplicaStatus> replicas;
  int unplaced = 0;      // Requests that wait for any replica to join.
  int max_adapters = 0;  // How many adapters of the mean size all pools together would hold.
  std::vector<std::string> running_digests;
  std::vector<std::string> waiting_digests;
  std::vector<Quarantined> quarantined;
  uint64_t failovers = 0;      // Requests moved off a lost replica since the scheduler started.
  uint64_t lost_replicas = 0;  // Those that left without draining.
  int background = 0;          // Those of the running, waiting and unplaced requests that are lines of jobs.
  int64_t job_lines = 0;       // Lines of unfinished jobs that have no result yet.
  int desired_replicas = 0;
  bool operator==(const ClusterStatus&) const = default;
};

}  // namespace lorafleet::messages
