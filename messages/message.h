// Everything that a link carries.
#pragma once

#include <variant>

#include "messages/catalog.h"
#include "messages/requests.h"
#include "messages/steps.h"

namespace lorafleet::messages {

using Message =
    std::variant<Submit, Cancel, AddAdapter, RemoveAdapter, StatusQuery, Tokens, Failure, AdapterReply,
                 CatalogChange, ClusterStatus, Register, Step, StepResult, PlaceAdapter, AdapterPlaced,
                 EvictAdapter, FetchChunk, Chunk, SetMerge, PrefetchAdapter, MergeAdapters, AdaptersMerged,
                 ChangeAdapter, BeginUpload, BeginRestore, UploadChunk, ReadBackup, AbandonTransfer, ReadFile,
                 DrainReplica, ServiceCall, PrepareConstraint, ConstraintPrepared, DropConstraint, Leave,
                 SetDrained, GroupMessage>;

// What dials the scheduler. A worker's content link keeps large transfers away from its steps, and
// each node of a replica that spans several has a member link.
enum class PeerKind : uint8_t { kGateway, kWorker, kContent, kMember };

// One unbroken run of numbered messages between two peers. The scheduler issues each once, across restarts
// too.
enum class Epoch : uint64_t {};

}  // namespace lorafleet::messages
