// Messages between the scheduler and a worker: registration, steps, and adapters on their way to the pool.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "messages/requests.h"
#include "model/sampling.h"
#include "model/tensor.h"

namespace lorafleet::messages {

// One stay of one adapter in one replica's pool. Never reused within an epoch.
enum class ResidentId : uint64_t {};

// One request's constraint on one replica. Never 0, and never reused within an epoch.
enum class ConstraintId : uint64_t {};

// A worker's first message in each epoch. Its pool is empty then.
struct Register {
  std::string name;
  std::string device;
  model::DType dtype = model::DType::kFloat32;
  int pages = 0;
  int page_tokens = 0;
  int max_rows = 0;
  int max_logit_rows = 0;
  int max_slots = 0;
  int max_model_len = 0;
  int max_row_groups = 0;
  std::string merge;  // --merge. Its weights are the base's until it is sent a MergeAdapters.
  int tp = 1;
  bool fully_sharded = false;
  bool drained = false;  // It was drained in an earlier epoch, and takes no request.
  bool operator==(const Register&) const = default;
};

struct SlotOpening {
  int slot = 0;
  std::vector<model::Token> tokens;
  int prompt_length = 0;
  bool long_rope = false;
  model::Sampling sampling;
  ConstraintId constraint = {};  // One that is prepared, or 0.
  std::string trace;             // The request's, for the log.
  bool operator==(const SlotOpening&) const = default;
};

struct PageChange {
  int slot = 0;
  int index = 0;
  int page = 0;
  bool operator==(const PageChange&) const = default;
};

// Consecutive positions of one slot. It names no token: those lie on the device.
struct Run {
  int slot = 0;
  uint64_t incarnation = 0;  // Changes each time a request is admitted.
  int position = 0;
  int rows = 0;
  int scored_rows =
      0;  // So many rows report the token that follows them: the last ones, before any that samples.
  bool samples = false;  // The last row draws a token.
  bool operator==(const Run&) const = default;
};

struct SegmentAdapter {
  ResidentId resident = {};
  float strength = 1;
  bool operator==(const SegmentAdapter&) const = default;
};

struct Segment {
  int runs = 0;  // The next so many.
  std::vector<SegmentAdapter> adapters;
  bool operator==(const Segment&) const = default;
};

struct Step {
  uint64_t number = 0;
  std::vector<SlotOpening> openings;
  std::vector<PageChange> page_changes;
  std::vector<Run> runs;
  std::vector<Segment> segments;
  bool operator==(const Step&) const = default;
};

struct RunResult {
  uint64_t incarnation = 0;
  std::vector<model::ScoredToken> tokens;  // The scored ones, then the one drawn.
  bool operator==(const RunResult&) const = default;
};

struct StepResult {
  uint64_t number = 0;
  std::vector<RunResult> runs;  // One for each of the step's.
  bool operator==(const StepResult&) const = default;
};

struct PlaceAdapter {
  ResidentId resident = {};
  std::string digest;
  std::vector<int> pages;
  bool operator==(const PlaceAdapter&) const = default;
};

// Where a worker found an adapter.
enum class Tier : uint8_t { kHost, kDisk, kStore };

struct AdapterPlaced {
  ResidentId resident = {};
  std::string error;  // Empty if the adapter now lies in its pages.
  Tier tier = Tier::kHost;
  bool operator==(const AdapterPlaced&) const = default;
};

// No step in flight reads the adapter.
struct EvictAdapter {
  ResidentId resident = {};
  bool operator==(const EvictAdapter&) const = default;
};

// A waiting request will need the adapter: bring it as far as the host cache. Nothing answers it.
struct PrefetchAdapter {
  std::string digest;
  bool operator==(const PrefetchAdapter&) const = default;
};

// Makes the weights the base's plus these, which may be none. No step is in flight, or sent before the
// answer.
struct MergeAdapters {
  std::vector<AdapterChoice> adapters;
  bool operator==(const MergeAdapters&) const = default;
};

struct AdaptersMerged {
  std::string error;  // If there is one, the weights are the base's.
  bool operator==(const AdaptersMerged&) const = default;
};

// Compiles apart from the steps. No slot is opened with the constraint before the answer.
struct PrepareConstraint {
  ConstraintId id = {};
  Constraint constraint;
  std::vector<model::Token> stop_tokens;
  bool operator==(const PrepareConstraint&) const = default;
};

struct ConstraintPrepared {
  ConstraintId id = {};
  std::string error;  // Empty if slots may use it.
  bool operator==(const ConstraintPrepared&) const = default;
};

// No later slot is opened with it; open ones keep it. It may not be prepared yet.
struct DropConstraint {
  ConstraintId id = {};
  bool operator==(const DropConstraint&) const = default;
};

// The worker is about to stop, and asks that its requests be moved. SetDrained answers it.
struct Leave {
  bool operator==(const Leave&) const = default;
};

// The replica has no request and will get none, or is back at work.
struct SetDrained {
  bool drained = true;
  bool operator==(const SetDrained&) const = default;
};

// On a member link, in either direction: how the nodes of one replica find each other.
struct GroupMessage {
  std::string body;
  bool operator==(const GroupMessage&) const = default;
};

// On the content link. An adapter's files travel end to end, as one run of bytes.
struct FetchChunk {
  std::string digest;
  uint64_t offset = 0;
  bool operator==(const FetchChunk&) const = default;
};

struct ContentFile {
  std::string name;
  uint64_t size = 0;
  bool operator==(const ContentFile&) const = default;
};

struct Chunk {
  std::string digest;
  uint64_t offset = 0;
  std::vector<ContentFile> files;
  std::string bytes;
  std::string error;
  bool operator==(const Chunk&) const = default;
};

}  // namespace lorafleet::messages
