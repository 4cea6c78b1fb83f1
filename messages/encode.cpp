// Frames to Cap'n Proto bytes.
#include "messages/wire.h"

#include <capnp/message.h>
#include <capnp/serialize.h>

#include "messages/frame.h"

namespace lorafleet::messages {
namespace {

capnp::Text::Reader text(const std::string& from) { return {from.c_str(), from.size()}; }

// A class, so that the overloads see each other in any order.
struct Writer {
  template <class List, class T>
  static void put_list(List to, const std::vector<T>& from) {
    for (unsigned i = 0; i < from.size(); ++i) {
      if constexpr (std::is_arithmetic_v<T>) {
        to.set(i, from[i]);
      } else if constexpr (std::is_same_v<T, std::string>) {
        to.set(i, text(from[i]));
      } else {
        put(to[i], from[i]);
      }
    }
  }

  static void put(wire::TokenValue::Builder to, const model::TokenValue& from) {
    to.setToken(from.token);
    to.setValue(from.value);
  }

  static void put(wire::Sampling::Builder to, const model::Sampling& from) {
    to.setTemperature(from.temperature);
    to.setTopP(from.top_p);
    to.setTopK(from.top_k);
    to.setMinP(from.min_p);
    to.setPresencePenalty(from.presence_penalty);
    to.setFrequencyPenalty(from.frequency_penalty);
    to.setRepetitionPenalty(from.repetition_penalty);
    to.setSeed(from.seed);
    to.setChoice(from.choice);
    to.setMinTokens(from.min_tokens);
    to.setTopLogprobs(from.top_logprobs);
    put_list(to.initLogitBias(from.logit_bias.size()), from.logit_bias);
    put_list(to.initStopTokens(from.stop_tokens.size()), from.stop_tokens);
  }

  static void put(wire::ScoredToken::Builder to, const model::ScoredToken& from) {
    to.setToken(from.token);
    to.setLogprob(from.logprob);
    put_list(to.initTop(from.top.size()), from.top);
  }

  static void put(wire::AdapterChoice::Builder to, const AdapterChoice& from) {
    to.setDigest(text(from.digest));
    to.setStrength(from.strength);
  }

  static void put(wire::Submit::Builder to, const Submit& from) {
    to.setId(static_cast<uint64_t>(from.id));
    put_list(to.initTokens(from.tokens.size()), from.tokens);
    to.setPromptLength(from.prompt_length);
    to.setMaxTokens(from.max_tokens);
    to.setScoreFrom(from.score_from);
    to.setPriority(from.priority);
    to.setResumed(from.resumed);
    to.setOpenEnded(from.open_ended);
    put_list(to.initAdapters(from.adapters.size()), from.adapters);
    put(to.initSampling(), from.sampling);
    to.setCacheSalt(text(from.cache_salt));
    to.setTenant(text(from.tenant));
    to.setShare(from.share);
    to.setDeadlineMs(from.deadline_ms);
    to.setBackground(from.background);
    to.setTrace(text(from.trace));
    put(to.initConstraint(), from.constraint);
  }

  static void put(wire::Cancel::Builder to, const Cancel& from) { to.setId(static_cast<uint64_t>(from.id)); }

  static void put(wire::RemoveAdapter::Builder to, const RemoveAdapter& from) {
    to.setCall(static_cast<uint64_t>(from.call));
    to.setName(text(from.name));
    to.setTenant(text(from.tenant));
  }

  static void put(wire::StatusQuery::Builder to, const StatusQuery& from) {
    to.setCall(static_cast<uint64_t>(from.call));
  }

  static void put(wire::Progress::Builder to, const Progress& from) {
    to.setId(static_cast<uint64_t>(from.id));
    to.setPosition(from.position);
    put_list(to.initTokens(from.tokens.size()), from.tokens);
    to.setFinish(static_cast<wire::Finish>(from.finish));
    to.setCachedTokens(from.cached_tokens);
    to.setQueuedUs(from.queued_us);
    to.setLoadUs(from.load_us);
    to.setPreemptions(from.preemptions);
  }

  static void put(wire::Tokens::Builder to, const Tokens& from) {
    put_list(to.initRequests(from.requests.size()), from.requests);
  }

  static void put(wire::Failure::Builder to, const Failure& from) {
    to.setId(static_cast<uint64_t>(from.id));
    to.setStatus(from.status);
    to.setMessage(text(from.message));
  }

  static void put(wire::ContentSummary::Builder to, const ContentSummary& from) {
    to.setBytes(from.bytes);
    put_list(to.initRanks(from.ranks.size()), from.ranks);
    put_list(to.initTargets(from.targets.size()), from.targets);
    to.setVocab(from.vocab);
    to.setRunsAlone(text(from.runs_alone));
    put_list(to.initTextFiles(from.text_files.size()), from.text_files);
    to.setTextDigest(text(from.text_digest));
    to.setOwnTokens(from.own_tokens);
    put_list(to.initWarnings(from.warnings.size()), from.warnings);
    to.setError(text(from.error));
  }

  static void put(wire::AdapterVersion::Builder to, const AdapterVersion& from) {
    to.setNumber(from.number);
    to.setDigest(text(from.digest));
    to.setSource(text(from.source));
    to.setCreatedS(from.created_s);
    put(to.initSummary(), from.summary);
  }

  static void put(wire::CatalogEntry::Builder to, const CatalogEntry& from) {
    to.setName(text(from.name));
    put_list(to.initVersions(from.versions.size()), from.versions);
    to.setActive(from.active);
    to.setCanary(from.canary);
    to.setCanaryShare(from.canary_share);
    to.setDisabled(from.disabled);
    to.setLastIssued(from.last_issued);
    to.setTenant(text(from.tenant));
  }

  static void put(wire::AddAdapter::Builder to, const AddAdapter& from) {
    to.setCall(static_cast<uint64_t>(from.call));
    to.setName(text(from.name));
    to.setPath(text(from.path));
    to.setReplace(from.replace);
    to.setPrivateGateway(from.private_gateway);
    to.setQkvLayout(text(from.qkv_layout));
    to.setTenant(text(from.tenant));
  }

  static void put(wire::AdapterReply::Builder to, const AdapterReply& from) {
    to.setCall(static_cast<uint64_t>(from.call));
    to.setStatus(from.status);
    to.setMessage(text(from.message));
    put_list(to.initChanged(from.changed.size()), from.changed);
    put_list(to.initUnchanged(from.unchanged.size()), from.unchanged);
    to.setBytes(text(from.bytes).asBytes());
  }

  static void put(wire::ChangeAdapter::Builder to, const ChangeAdapter& from) {
    to.setCall(static_cast<uint64_t>(from.call));
    to.setName(text(from.name));
    to.setActive(from.active.value_or(-1));
    to.setCanary(from.canary.value_or(-1));
    to.setCanaryShare(from.canary_share.value_or(-1));
    to.setDisabled(from.disabled ? static_cast<int8_t>(*from.disabled) : int8_t{-1});
    to.setTenant(text(from.tenant));
  }

  static void put(wire::BeginUpload::Builder to, const BeginUpload& from) {
    to.setCall(static_cast<uint64_t>(from.call));
    to.setName(text(from.name));
    to.setActivate(from.activate);
    to.setQkvLayout(text(from.qkv_layout));
    to.setBytes(from.bytes);
    to.setTenant(text(from.tenant));
  }

  static void put(wire::BeginRestore::Builder to, const BeginRestore& from) {
    to.setCall(static_cast<uint64_t>(from.call));
    to.setReplace(from.replace);
  }

  static void put(wire::UploadChunk::Builder to, const UploadChunk& from) {
    to.setCall(static_cast<uint64_t>(from.call));
    to.setTransfer(static_cast<uint64_t>(from.transfer));
    to.setBytes(text(from.bytes).asBytes());
    to.setLast(from.last);
  }

  static void put(wire::ReadBackup::Builder to, const ReadBackup& from) {
    to.setCall(static_cast<uint64_t>(from.call));
    to.setTransfer(static_cast<uint64_t>(from.transfer));
  }

  static void put(wire::AbandonTransfer::Builder to, const AbandonTransfer& from) {
    to.setCall(static_cast<uint64_t>(from.call));
    to.setTransfer(static_cast<uint64_t>(from.transfer));
  }

  static void put(wire::ReadFile::Builder to, const ReadFile& from) {
    to.setCall(static_cast<uint64_t>(from.call));
    to.setDigest(text(from.digest));
    to.setName(text(from.name));
    to.setOffset(from.offset);
  }

  static void put(wire::CatalogChange::Builder to, const CatalogChange& from) {
    to.setWhole(from.whole);
    put_list(to.initAdded(from.added.size()), from.added);
    put_list(to.initRemoved(from.removed.size()), from.removed);
    put_list(to.initRemovedPrivate(from.removed_private.size()), from.removed_private);
  }

  static void put(wire::ReplicaStatus::Builder to, const ReplicaStatus& from) {
    to.setId(text(from.id));
    to.setState(text(from.state));
    to.setDevice(text(from.device));
    to.setDtype(text(from.dtype));
    to.setRunning(from.running);
    to.setWaiting(from.waiting);
    to.setPageTokens(from.page_tokens);
    to.setTotalPages(from.total_pages);
    to.setFreePages(from.free_pages);
    to.setKvPages(from.kv_pages);
    to.setAdapterPages(from.adapter_pages);
    to.setResidentAdapters(from.resident_adapters);
    to.setSteps(from.steps);
    to.setRows(from.rows);
    to.setSegments(from.segments);
    to.setPreemptions(from.preemptions);
    to.setAdapterLoads(from.adapter_loads);
    to.setAdapterEvictions(from.adapter_evictions);
    to.setPrefixHitTokens(from.prefix_hit_tokens);
    to.setCachedPages(from.cached_pages);
    to.setMerge(text(from.merge));
    to.setMergeError(text(from.merge_error));
    put_list(to.initResidentDigests(from.resident_digests.size()), from.resident_digests);
    to.setTp(from.tp);
    to.setMaxRunning(from.max_running);
    to.setPinnedPages(from.pinned_pages);
  }

  static void put(wire::ClusterStatus::Builder to, const ClusterStatus& from) {
    to.setCall(static_cast<uint64_t>(from.call));
    put_list(to.initReplicas(from.replicas.size()), from.replicas);
    to.setUnplaced(from.unplaced);
    to.setMaxAdapters(from.max_adapters);
    put_list(to.initRunningDigests(from.running_digests.size()), from.running_digests);
    put_list(to.initWaitingDigests(from.waiting_digests.size()), from.waiting_digests);
    put_list(to.initQuarantined(from.quarantined.size()), from.quarantined);
    to.setFailovers(from.failovers);
    to.setLostReplicas(from.lost_replicas);
    to.setBackground(from.background);
    to.setJobLines(from.job_lines);
    to.setDesiredReplicas(from.desired_replicas);
  }

  static void put(wire::Register::Builder to, const Register& from) {
    to.setName(text(from.name));
    to.setDevice(text(from.device));
    to.setDtype(static_cast<wire::DType>(from.dtype));
    to.setPages(from.pages);
    to.setPageTokens(from.page_tokens);
    to.setMaxRows(from.max_rows);
    to.setMaxLogitRows(from.max_logit_rows);
    to.setMaxSlots(from.max_slots);
    to.setMaxModelLen(from.max_model_len);
    to.setMaxRowGroups(from.max_row_groups);
    to.setMerge(text(from.merge));
    to.setTp(from.tp);
    to.setFullySharded(from.fully_sharded);
    to.setDrained(from.drained);
  }

  static void put(wire::SlotOpening::Builder to, const SlotOpening& from) {
    to.setSlot(from.slot);
    put_list(to.initTokens(from.tokens.size()), from.tokens);
    to.setPromptLength(from.prompt_length);
    to.setLongRope(from.long_rope);
    put(to.initSampling(), from.sampling);
    to.setConstraint(static_cast<uint64_t>(from.constraint));
    to.setTrace(text(from.trace));
  }

  static void put(wire::PageChange::Builder to, const PageChange& from) {
    to.setSlot(from.slot);
    to.setIndex(from.index);
    to.setPage(from.page);
  }

  static void put(wire::Run::Builder to, const Run& from) {
    to.setSlot(from.slot);
    to.setIncarnation(from.incarnation);
    to.setPosition(from.position);
    to.setRows(from.rows);
    to.setScoredRows(from.scored_rows);
    to.setSamples(from.samples);
  }

  static void put(wire::SegmentAdapter::Builder to, const SegmentAdapter& from) {
    to.setResident(static_cast<uint64_t>(from.resident));
    to.setStrength(from.strength);
  }

  static void put(wire::Segment::Builder to, const Segment& from) {
    to.setRuns(from.runs);
    put_list(to.initAdapters(from.adapters.size()), from.adapters);
  }

  static void put(wire::Step::Builder to, const Step& from) {
    to.setNumber(from.number);
    put_list(to.initOpenings(from.openings.size()), from.openings);
    put_list(to.initPageChanges(from.page_changes.size()), from.page_changes);
    put_list(to.initRuns(from.runs.size()), from.runs);
    put_list(to.initSegments(from.segments.size()), from.segments);
  }

  static void put(wire::RunResult::Builder to, const RunResult& from) {
    to.setIncarnation(from.incarnation);
    put_list(to.initTokens(from.tokens.size()), from.tokens);
  }

  static void put(wire::StepResult::Builder to, const StepResult& from) {
    to.setNumber(from.number);
    put_list(to.initRuns(from.runs.size()), from.runs);
  }

  static void put(wire::PlaceAdapter::Builder to, const PlaceAdapter& from) {
    to.setResident(static_cast<uint64_t>(from.resident));
    to.setDigest(text(from.digest));
    put_list(to.initPages(from.pages.size()), from.pages);
  }

  static void put(wire::AdapterPlaced::Builder to, const AdapterPlaced& from) {
    to.setResident(static_cast<uint64_t>(from.resident));
    to.setError(text(from.error));
    to.setTier(static_cast<wire::Tier>(from.tier));
  }

  static void put(wire::EvictAdapter::Builder to, const EvictAdapter& from) {
    to.setResident(static_cast<uint64_t>(from.resident));
  }

  static void put(wire::SetMerge::Builder to, const SetMerge& from) {
    to.setCall(static_cast<uint64_t>(from.call));
    to.setReplica(text(from.replica));
    to.setStack(text(from.stack));
  }

  static void put(wire::PrefetchAdapter::Builder to, const PrefetchAdapter& from) {
    to.setDigest(text(from.digest));
  }

  static void put(wire::MergeAdapters::Builder to, const MergeAdapters& from) {
    put_list(to.initAdapters(from.adapters.size()), from.adapters);
  }

  static void put(wire::AdaptersMerged::Builder to, const AdaptersMerged& from) {
    to.setError(text(from.error));
  }

  static void put(wire::FetchChunk::Builder to, const FetchChunk& from) {
    to.setDigest(text(from.digest));
    to.setOffset(from.offset);
  }

  static void put(wire::ContentFile::Builder to, const ContentFile& from) {
    to.setName(text(from.name));
    to.setSize(from.size);
  }

  static void put(wire::Chunk::Builder to, const Chunk& from) {
    to.setDigest(text(from.digest));
    to.setOffset(from.offset);
    put_list(to.initFiles(from.files.size()), from.files);
    to.setBytes(text(from.bytes).asBytes());
    to.setError(text(from.error));
  }

  static void put(wire::Constraint::Builder to, const Constraint& from) {
    to.setKind(static_cast<wire::ConstraintKind>(from.kind));
    to.setText(text(from.text));
    to.setTokenizerDigest(text(from.tokenizer_digest));
  }

  static void put(wire::DrainReplica::Builder to, const DrainReplica& from) {
    to.setCall(static_cast<uint64_t>(from.call));
    to.setReplica(text(from.replica));
    to.setUndo(from.undo);
  }

  static void put(wire::ServiceCall::Builder to, const ServiceCall& from) {
    to.setCall(static_cast<uint64_t>(from.call));
    to.setService(static_cast<wire::Service>(from.service));
    to.setBody(text(from.body).asBytes());
  }

  static void put(wire::Quarantined::Builder to, const Quarantined& from) {
    to.setTenant(text(from.tenant));
    to.setDigest(text(from.digest));
  }

  static void put(wire::PrepareConstraint::Builder to, const PrepareConstraint& from) {
    to.setId(static_cast<uint64_t>(from.id));
    put(to.initConstraint(), from.constraint);
    put_list(to.initStopTokens(from.stop_tokens.size()), from.stop_tokens);
  }

  static void put(wire::ConstraintPrepared::Builder to, const ConstraintPrepared& from) {
    to.setId(static_cast<uint64_t>(from.id));
    to.setError(text(from.error));
  }

  static void put(wire::DropConstraint::Builder to, const DropConstraint& from) {
    to.setId(static_cast<uint64_t>(from.id));
  }

  static void put(wire::Leave::Builder, const Leave&) {}

  static void put(wire::SetDrained::Builder to, const SetDrained& from) { to.setDrained(from.drained); }

  static void put(wire::GroupMessage::Builder to, const GroupMessage& from) {
    to.setBody(text(from.body).asBytes());
  }

  static void put(wire::TenantName::Builder to, const TenantName& from) {
    to.setTenant(text(from.tenant));
    to.setName(text(from.name));
  }

  static void put(wire::Hello::Builder to, const Hello& from) {
    to.setProtocol(from.protocol);
    to.setKind(static_cast<wire::PeerKind>(from.kind));
    to.setFingerprint(text(from.fingerprint));
    put_list(to.initWeights(from.weights.size()), from.weights);
  }

  static void put(wire::Refusal::Builder to, const Refusal& from) { to.setReason(text(from.reason)); }

  static void put(wire::Goodbye::Builder to, const Goodbye& from) { to.setReason(text(from.reason)); }
};

struct BodyWriter {
  wire::Frame::Builder to;

  void operator()(const Message& message) { std::visit(*this, message); }
  void operator()(const Heartbeat&) { to.setHeartbeat(); }
  void operator()(const Hello& from) { Writer::put(to.initHello(), from); }
  void operator()(const Refusal& from) { Writer::put(to.initRefusal(), from); }
  void operator()(const Goodbye& from) { Writer::put(to.initGoodbye(), from); }
  void operator()(const Submit& from) { Writer::put(to.initSubmit(), from); }
  void operator()(const Cancel& from) { Writer::put(to.initCancel(), from); }
  void operator()(const AddAdapter& from) { Writer::put(to.initAddAdapter(), from); }
  void operator()(const RemoveAdapter& from) { Writer::put(to.initRemoveAdapter(), from); }
  void operator()(const StatusQuery& from) { Writer::put(to.initStatusQuery(), from); }
  void operator()(const Tokens& from) { Writer::put(to.initTokens(), from); }
  void operator()(const Failure& from) { Writer::put(to.initFailure(), from); }
  void operator()(const AdapterReply& from) { Writer::put(to.initAdapterReply(), from); }
  void operator()(const CatalogChange& from) { Writer::put(to.initCatalogChange(), from); }
  void operator()(const ClusterStatus& from) { Writer::put(to.initClusterStatus(), from); }
  void operator()(const Register& from) { Writer::put(to.initRegister(), from); }
  void operator()(const Step& from) { Writer::put(to.initStep(), from); }
  void operator()(const StepResult& from) { Writer::put(to.initStepResult(), from); }
  void operator()(const PlaceAdapter& from) { Writer::put(to.initPlaceAdapter(), from); }
  void operator()(const AdapterPlaced& from) { Writer::put(to.initAdapterPlaced(), from); }
  void operator()(const EvictAdapter& from) { Writer::put(to.initEvictAdapter(), from); }
  void operator()(const FetchChunk& from) { Writer::put(to.initFetchChunk(), from); }
  void operator()(const Chunk& from) { Writer::put(to.initChunk(), from); }
  void operator()(const SetMerge& from) { Writer::put(to.initSetMerge(), from); }
  void operator()(const PrefetchAdapter& from) { Writer::put(to.initPrefetchAdapter(), from); }
  void operator()(const MergeAdapters& from) { Writer::put(to.initMergeAdapters(), from); }
  void operator()(const AdaptersMerged& from) { Writer::put(to.initAdaptersMerged(), from); }
  void operator()(const ChangeAdapter& from) { Writer::put(to.initChangeAdapter(), from); }
  void operator()(const BeginUpload& from) { Writer::put(to.initBeginUpload(), from); }
  void operator()(const BeginRestore& from) { Writer::put(to.initBeginRestore(), from); }
  void operator()(const UploadChunk& from) { Writer::put(to.initUploadChunk(), from); }
  void operator()(const ReadBackup& from) { Writer::put(to.initReadBackup(), from); }
  void operator()(const AbandonTransfer& from) { Writer::put(to.initAbandonTransfer(), from); }
  void operator()(const ReadFile& from) { Writer::put(to.initReadFile(), from); }
  void operator()(const DrainReplica& from) { Writer::put(to.initDrainReplica(), from); }
  void operator()(const ServiceCall& from) { Writer::put(to.initServiceCall(), from); }
  void operator()(const PrepareConstraint& from) { Writer::put(to.initPrepareConstraint(), from); }
  void operator()(const ConstraintPrepared& from) { Writer::put(to.initConstraintPrepared(), from); }
  void operator()(const DropConstraint& from) { Writer::put(to.initDropConstraint(), from); }
  void operator()(const Leave& from) { Writer::put(to.initLeave(), from); }
  void operator()(const SetDrained& from) { Writer::put(to.initSetDrained(), from); }
  void operator()(const GroupMessage& from) { Writer::put(to.initGroupMessage(), from); }
};

}  // namespace

std::string encode(const Frame& frame) {
  capnp::MallocMessageBuilder builder;
  auto root = builder.initRoot<wire::Frame>();
  root.setEpoch(static_cast<uint64_t>(frame.epoch));
  root.setNumber(frame.number);
  root.setProtocol(frame.protocol);
  std::visit(BodyWriter{root}, frame.body);

  std::string bytes(capnp::computeSerializedSizeInWords(builder) * sizeof(capnp::word), '\0');
  kj::ArrayOutputStream stream(kj::arrayPtr(reinterpret_cast<kj::byte*>(bytes.data()), bytes.size()));
  capnp::writeMessage(stream, builder);
  return bytes;
}

}  // namespace lorafleet::messages
