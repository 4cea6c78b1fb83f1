// Cap'n Proto bytes to frames.
#include "messages/wire.h"

#include <capnp/serialize.h>
#include <kj/debug.h>

#include <cstring>

#include "messages/frame.h"

namespace lorafleet::messages {
namespace {

// A class, so that the overloads see each other in any order.
struct Reader {
  // Becomes the vector of whichever field it initializes.
  template <class List>
  struct Elements {
    List from;

    template <class T>
    operator std::vector<T>() const {
      std::vector<T> to;
      to.reserve(from.size());
      for (auto element : from) to.push_back(get(element));
      return to;
    }
  };

  template <class List>
  static Elements<List> get_list(List from) {
    return {from};
  }

  static int32_t get(int32_t from) { return from; }
  static float get(float from) { return from; }
  static std::string get(capnp::Text::Reader from) { return {from.begin(), from.end()}; }
  static std::string get(capnp::Data::Reader from) { return {from.asChars().begin(), from.size()}; }

  template <class T, class Wire>
  static std::optional<T> get_given(Wire from) {
    return from < 0 ? std::nullopt : std::optional(static_cast<T>(from));
  }

  template <class Enum, class Wire>
  static Enum get_enum(Wire from, Enum last) {
    KJ_REQUIRE(static_cast<int>(from) <= static_cast<int>(last));
    return static_cast<Enum>(from);
  }

  static model::TokenValue get(wire::TokenValue::Reader from) {
    return {.token = from.getToken(), .value = from.getValue()};
  }

  static model::Sampling get(wire::Sampling::Reader from) {
    return {.temperature = from.getTemperature(),
            .top_p = from.getTopP(),
            .top_k = from.getTopK(),
            .min_p = from.getMinP(),
            .presence_penalty = from.getPresencePenalty(),
            .frequency_penalty = from.getFrequencyPenalty(),
            .repetition_penalty = from.getRepetitionPenalty(),
            .seed = from.getSeed(),
            .choice = from.getChoice(),
            .min_tokens = from.getMinTokens(),
            .top_logprobs = from.getTopLogprobs(),
            .logit_bias = get_list(from.getLogitBias()),
            .stop_tokens = get_list(from.getStopTokens())};
  }

  static model::ScoredToken get(wire::ScoredToken::Reader from) {
    return {.token = from.getToken(), .logprob = from.getLogprob(), .top = get_list(from.getTop())};
  }

  static AdapterChoice get(wire::AdapterChoice::Reader from) {
    return {.digest = get(from.getDigest()), .strength = from.getStrength()};
  }

  static Submit get(wire::Submit::Reader from) {
    return {.id = RequestId{from.getId()},
            .tokens = get_list(from.getTokens()),
            .prompt_length = from.getPromptLength(),
            .max_tokens = from.getMaxTokens(),
            .score_from = from.getScoreFrom(),
            .priority = from.getPriority(),
            .resumed = from.getResumed(),
            .open_ended = from.getOpenEnded(),
            .adapters = get_list(from.getAdapters()),
            .sampling = get(from.getSampling()),
            .cache_salt = get(from.getCacheSalt()),
            .tenant = get(from.getTenant()),
            .share = from.getShare(),
            .deadline_ms = from.getDeadlineMs(),
            .background = from.getBackground(),
            .trace = get(from.getTrace()),
            .constraint = get(from.getConstraint())};
  }

  static Cancel get(wire::Cancel::Reader from) { return {.id = RequestId{from.getId()}}; }

  static RemoveAdapter get(wire::RemoveAdapter::Reader from) {
    return {.call = CallId{from.getCall()}, .name = get(from.getName()), .tenant = get(from.getTenant())};
  }

  static StatusQuery get(wire::StatusQuery::Reader from) { return {.call = CallId{from.getCall()}}; }

  static Progress get(wire::Progress::Reader from) {
    return {.id = RequestId{from.getId()},
            .position = from.getPosition(),
            .tokens = get_list(from.getTokens()),
            .finish = get_enum(from.getFinish(), Finish::kLength),
            .cached_tokens = from.getCachedTokens(),
            .queued_us = from.getQueuedUs(),
            .load_us = from.getLoadUs(),
            .preemptions = from.getPreemptions()};
  }

  static Tokens get(wire::Tokens::Reader from) { return {.requests = get_list(from.getRequests())}; }

  static Failure get(wire::Failure::Reader from) {
    return {.id = RequestId{from.getId()}, .status = from.getStatus(), .message = get(from.getMessage())};
  }

  static ContentSummary get(wire::ContentSummary::Reader from) {
    return {.bytes = from.getBytes(),
            .ranks = get_list(from.getRanks()),
            .targets = get_list(from.getTargets()),
            .vocab = from.getVocab(),
            .runs_alone = get(from.getRunsAlone()),
            .text_files = get_list(from.getTextFiles()),
            .text_digest = get(from.getTextDigest()),
            .own_tokens = from.getOwnTokens(),
            .warnings = get_list(from.getWarnings()),
            .error = get(from.getError())};
  }

  static AdapterVersion get(wire::AdapterVersion::Reader from) {
    return {.number = from.getNumber(),
            .digest = get(from.getDigest()),
            .source = get(from.getSource()),
            .created_s = from.getCreatedS(),
            .summary = get(from.getSummary())};
  }

  static CatalogEntry get(wire::CatalogEntry::Reader from) {
    return {.name = get(from.getName()),
            .versions = get_list(from.getVersions()),
            .active = from.getActive(),
            .canary = from.getCanary(),
            .canary_share = from.getCanaryShare(),
            .disabled = from.getDisabled(),
            .last_issued = from.getLastIssued(),
            .tenant = get(from.getTenant())};
  }

  static AddAdapter get(wire::AddAdapter::Reader from) {
    return {.call = CallId{from.getCall()},
            .name = get(from.getName()),
            .path = get(from.getPath()),
            .replace = from.getReplace(),
            .private_gateway = from.getPrivateGateway(),
            .qkv_layout = get(from.getQkvLayout()),
            .tenant = get(from.getTenant())};
  }

  static AdapterReply get(wire::AdapterReply::Reader from) {
    return {.call = CallId{from.getCall()},
            .status = from.getStatus(),
            .message = get(from.getMessage()),
            .changed = get_list(from.getChanged()),
            .unchanged = get_list(from.getUnchanged()),
            .bytes = get(from.getBytes())};
  }

  static ChangeAdapter get(wire::ChangeAdapter::Reader from) {
    return {.call = CallId{from.getCall()},
            .name = get(from.getName()),
            .active = get_given<int>(from.getActive()),
            .canary = get_given<int>(from.getCanary()),
            .canary_share = get_given<double>(from.getCanaryShare()),
            .disabled = get_given<bool>(from.getDisabled()),
            .tenant = get(from.getTenant())};
  }

  static BeginUpload get(wire::BeginUpload::Reader from) {
    return {.call = CallId{from.getCall()},
            .name = get(from.getName()),
            .activate = from.getActivate(),
            .qkv_layout = get(from.getQkvLayout()),
            .bytes = from.getBytes(),
            .tenant = get(from.getTenant())};
  }

  static BeginRestore get(wire::BeginRestore::Reader from) {
    return {.call = CallId{from.getCall()}, .replace = from.getReplace()};
  }

  static UploadChunk get(wire::UploadChunk::Reader from) {
    return {.call = CallId{from.getCall()},
            .transfer = CallId{from.getTransfer()},
            .bytes = get(from.getBytes()),
            .last = from.getLast()};
  }

  static ReadBackup get(wire::ReadBackup::Reader from) {
    return {.call = CallId{from.getCall()}, .transfer = CallId{from.getTransfer()}};
  }

  static AbandonTransfer get(wire::AbandonTransfer::Reader from) {
    return {.call = CallId{from.getCall()}, .transfer = CallId{from.getTransfer()}};
  }

  static ReadFile get(wire::ReadFile::Reader from) {
    return {.call = CallId{from.getCall()},
            .digest = get(from.getDigest()),
            .name = get(from.getName()),
            .offset = from.getOffset()};
  }

  static CatalogChange get(wire::CatalogChange::Reader from) {
    return {.whole = from.getWhole(),
            .added = get_list(from.getAdded()),
            .removed = get_list(from.getRemoved()),
            .removed_private = get_list(from.getRemovedPrivate())};
  }

  static ReplicaStatus get(wire::ReplicaStatus::Reader from) {
    return {.id = get(from.getId()),
            .state = get(from.getState()),
            .device = get(from.getDevice()),
            .dtype = get(from.getDtype()),
            .running = from.getRunning(),
            .waiting = from.getWaiting(),
            .page_tokens = from.getPageTokens(),
            .total_pages = from.getTotalPages(),
            .free_pages = from.getFreePages(),
            .kv_pages = from.getKvPages(),
            .adapter_pages = from.getAdapterPages(),
            .resident_adapters = from.getResidentAdapters(),
            .steps = from.getSteps(),
            .rows = from.getRows(),
            .segments = from.getSegments(),
            .preemptions = from.getPreemptions(),
            .adapter_loads = from.getAdapterLoads(),
            .adapter_evictions = from.getAdapterEvictions(),
            .prefix_hit_tokens = from.getPrefixHitTokens(),
            .cached_pages = from.getCachedPages(),
            .merge = get(from.getMerge()),
            .merge_error = get(from.getMergeError()),
            .resident_digests = get_list(from.getResidentDigests()),
            .tp = from.getTp(),
            .max_running = from.getMaxRunning(),
            .pinned_pages = from.getPinnedPages()};
  }

  static ClusterStatus get(wire::ClusterStatus::Reader from) {
    return {.call = CallId{from.getCall()},
            .replicas = get_list(from.getReplicas()),
            .unplaced = from.getUnplaced(),
            .max_adapters = from.getMaxAdapters(),
            .running_digests = get_list(from.getRunningDigests()),
            .waiting_digests = get_list(from.getWaitingDigests()),
            .quarantined = get_list(from.getQuarantined()),
            .failovers = from.getFailovers(),
            .lost_replicas = from.getLostReplicas(),
            .background = from.getBackground(),
            .job_lines = from.getJobLines(),
            .desired_replicas = from.getDesiredReplicas()};
  }

  static Register get(wire::Register::Reader from) {
    return {.name = get(from.getName()),
            .device = get(from.getDevice()),
            .dtype = get_enum(from.getDtype(), model::DType::kFloat16),
            .pages = from.getPages(),
            .page_tokens = from.getPageTokens(),
            .max_rows = from.getMaxRows(),
            .max_logit_rows = from.getMaxLogitRows(),
            .max_slots = from.getMaxSlots(),
            .max_model_len = from.getMaxModelLen(),
            .max_row_groups = from.getMaxRowGroups(),
            .merge = get(from.getMerge()),
            .tp = from.getTp(),
            .fully_sharded = from.getFullySharded(),
            .drained = from.getDrained()};
  }

  static SlotOpening get(wire::SlotOpening::Reader from) {
    return {.slot = from.getSlot(),
            .tokens = get_list(from.getTokens()),
            .prompt_length = from.getPromptLength(),
            .long_rope = from.getLongRope(),
            .sampling = get(from.getSampling()),
            .constraint = ConstraintId{from.getConstraint()},
            .trace = get(from.getTrace())};
  }

  static PageChange get(wire::PageChange::Reader from) {
    return {.slot = from.getSlot(), .index = from.getIndex(), .page = from.getPage()};
  }

  static Run get(wire::Run::Reader from) {
    return {.slot = from.getSlot(),
            .incarnation = from.getIncarnation(),
            .position = from.getPosition(),
            .rows = from.getRows(),
            .scored_rows = from.getScoredRows(),
            .samples = from.getSamples()};
  }

  static SegmentAdapter get(wire::SegmentAdapter::Reader from) {
    return {.resident = ResidentId{from.getResident()}, .strength = from.getStrength()};
  }

  static Segment get(wire::Segment::Reader from) {
    return {.runs = from.getRuns(), .adapters = get_list(from.getAdapters())};
  }

  static Step get(wire::Step::Reader from) {
    return {.number = from.getNumber(),
            .openings = get_list(from.getOpenings()),
            .page_changes = get_list(from.getPageChanges()),
            .runs = get_list(from.getRuns()),
            .segments = get_list(from.getSegments())};
  }

  static RunResult get(wire::RunResult::Reader from) {
    return {.incarnation = from.getIncarnation(), .tokens = get_list(from.getTokens())};
  }

  static StepResult get(wire::StepResult::Reader from) {
    return {.number = from.getNumber(), .runs = get_list(from.getRuns())};
  }

  static PlaceAdapter get(wire::PlaceAdapter::Reader from) {
    return {.resident = ResidentId{from.getResident()},
            .digest = get(from.getDigest()),
            .pages = get_list(from.getPages())};
  }

  static AdapterPlaced get(wire::AdapterPlaced::Reader from) {
    return {.resident = ResidentId{from.getResident()},
            .error = get(from.getError()),
            .tier = get_enum(from.getTier(), Tier::kStore)};
  }

  static EvictAdapter get(wire::EvictAdapter::Reader from) {
    return {.resident = ResidentId{from.getResident()}};
  }

  static SetMerge get(wire::SetMerge::Reader from) {
    return {.call = CallId{from.getCall()}, .replica = get(from.getReplica()), .stack = get(from.getStack())};
  }

  static PrefetchAdapter get(wire::PrefetchAdapter::Reader from) { return {.digest = get(from.getDigest())}; }

  static MergeAdapters get(wire::MergeAdapters::Reader from) {
    return {.adapters = get_list(from.getAdapters())};
  }

  static AdaptersMerged get(wire::AdaptersMerged::Reader from) { return {.error = get(from.getError())}; }

  static FetchChunk get(wire::FetchChunk::Reader from) {
    return {.digest = get(from.getDigest()), .offset = from.getOffset()};
  }

  static ContentFile get(wire::ContentFile::Reader from) {
    return {.name = get(from.getName()), .size = from.getSize()};
  }

  static Chunk get(wire::Chunk::Reader from) {
    return {.digest = get(from.getDigest()),
            .offset = from.getOffset(),
            .files = get_list(from.getFiles()),
            .bytes = get(from.getBytes()),
            .error = get(from.getError())};
  }

  static Constraint get(wire::Constraint::Reader from) {
    return {.kind = get_enum(from.getKind(), Constraint::Kind::kStructuralTag),
            .text = get(from.getText()),
            .tokenizer_digest = get(from.getTokenizerDigest())};
  }

  static DrainReplica get(wire::DrainReplica::Reader from) {
    return {.call = CallId{from.getCall()}, .replica = get(from.getReplica()), .undo = from.getUndo()};
  }

  static ServiceCall get(wire::ServiceCall::Reader from) {
    return {.call = CallId{from.getCall()},
            .service = get_enum(from.getService(), ServiceCall::Service::kJobs),
            .body = get(from.getBody())};
  }

  static Quarantined get(wire::Quarantined::Reader from) {
    return {.tenant = get(from.getTenant()), .digest = get(from.getDigest())};
  }

  static PrepareConstraint get(wire::PrepareConstraint::Reader from) {
    return {.id = ConstraintId{from.getId()},
            .constraint = get(from.getConstraint()),
            .stop_tokens = get_list(from.getStopTokens())};
  }

  static ConstraintPrepared get(wire::ConstraintPrepared::Reader from) {
    return {.id = ConstraintId{from.getId()}, .error = get(from.getError())};
  }

  static DropConstraint get(wire::DropConstraint::Reader from) { return {.id = ConstraintId{from.getId()}}; }

  static Leave get(wire::Leave::Reader) { return {}; }

  static SetDrained get(wire::SetDrained::Reader from) { return {.drained = from.getDrained()}; }

  static GroupMessage get(wire::GroupMessage::Reader from) { return {.body = get(from.getBody())}; }

  static TenantName get(wire::TenantName::Reader from) {
    return {.tenant = get(from.getTenant()), .name = get(from.getName())};
  }

  static Hello get(wire::Hello::Reader from) {
    return {.protocol = from.getProtocol(),
            .kind = get_enum(from.getKind(), PeerKind::kMember),
            .fingerprint = get(from.getFingerprint()),
            .weights = get_list(from.getWeights())};
  }

  static Refusal get(wire::Refusal::Reader from) { return {.reason = get(from.getReason())}; }

  static Goodbye get(wire::Goodbye::Reader from) { return {.reason = get(from.getReason())}; }
};

std::optional<Frame::Body> body_of(wire::Frame::Reader from) {
  switch (from.which()) {
    case wire::Frame::HEARTBEAT:
      return Heartbeat{};
    case wire::Frame::HELLO:
      return Reader::get(from.getHello());
    case wire::Frame::REFUSAL:
      return Reader::get(from.getRefusal());
    case wire::Frame::GOODBYE:
      return Reader::get(from.getGoodbye());
    case wire::Frame::SUBMIT:
      return Message{Reader::get(from.getSubmit())};
    case wire::Frame::CANCEL:
      return Message{Reader::get(from.getCancel())};
    case wire::Frame::ADD_ADAPTER:
      return Message{Reader::get(from.getAddAdapter())};
    case wire::Frame::REMOVE_ADAPTER:
      return Message{Reader::get(from.getRemoveAdapter())};
    case wire::Frame::STATUS_QUERY:
      return Message{Reader::get(from.getStatusQuery())};
    case wire::Frame::TOKENS:
      return Message{Reader::get(from.getTokens())};
    case wire::Frame::FAILURE:
      return Message{Reader::get(from.getFailure())};
    case wire::Frame::ADAPTER_REPLY:
      return Message{Reader::get(from.getAdapterReply())};
    case wire::Frame::CATALOG_CHANGE:
      return Message{Reader::get(from.getCatalogChange())};
    case wire::Frame::CLUSTER_STATUS:
      return Message{Reader::get(from.getClusterStatus())};
    case wire::Frame::REGISTER:
      return Message{Reader::get(from.getRegister())};
    case wire::Frame::STEP:
      return Message{Reader::get(from.getStep())};
    case wire::Frame::STEP_RESULT:
      return Message{Reader::get(from.getStepResult())};
    case wire::Frame::PLACE_ADAPTER:
      return Message{Reader::get(from.getPlaceAdapter())};
    case wire::Frame::ADAPTER_PLACED:
      return Message{Reader::get(from.getAdapterPlaced())};
    case wire::Frame::EVICT_ADAPTER:
      return Message{Reader::get(from.getEvictAdapter())};
    case wire::Frame::FETCH_CHUNK:
      return Message{Reader::get(from.getFetchChunk())};
    case wire::Frame::CHUNK:
      return Message{Reader::get(from.getChunk())};
    case wire::Frame::SET_MERGE:
      return Message{Reader::get(from.getSetMerge())};
    case wire::Frame::PREFETCH_ADAPTER:
      return Message{Reader::get(from.getPrefetchAdapter())};
    case wire::Frame::MERGE_ADAPTERS:
      return Message{Reader::get(from.getMergeAdapters())};
    case wire::Frame::ADAPTERS_MERGED:
      return Message{Reader::get(from.getAdaptersMerged())};
    case wire::Frame::CHANGE_ADAPTER:
      return Message{Reader::get(from.getChangeAdapter())};
    case wire::Frame::BEGIN_UPLOAD:
      return Message{Reader::get(from.getBeginUpload())};
    case wire::Frame::BEGIN_RESTORE:
      return Message{Reader::get(from.getBeginRestore())};
    case wire::Frame::UPLOAD_CHUNK:
      return Message{Reader::get(from.getUploadChunk())};
    case wire::Frame::READ_BACKUP:
      return Message{Reader::get(from.getReadBackup())};
    case wire::Frame::ABANDON_TRANSFER:
      return Message{Reader::get(from.getAbandonTransfer())};
    case wire::Frame::READ_FILE:
      return Message{Reader::get(from.getReadFile())};
    case wire::Frame::DRAIN_REPLICA:
      return Message{Reader::get(from.getDrainReplica())};
    case wire::Frame::SERVICE_CALL:
      return Message{Reader::get(from.getServiceCall())};
    case wire::Frame::PREPARE_CONSTRAINT:
      return Message{Reader::get(from.getPrepareConstraint())};
    case wire::Frame::CONSTRAINT_PREPARED:
      return Message{Reader::get(from.getConstraintPrepared())};
    case wire::Frame::DROP_CONSTRAINT:
      return Message{Reader::get(from.getDropConstraint())};
    case wire::Frame::LEAVE:
      return Message{Reader::get(from.getLeave())};
    case wire::Frame::SET_DRAINED:
      return Message{Reader::get(from.getSetDrained())};
    case wire::Frame::GROUP_MESSAGE:
      return Message{Reader::get(from.getGroupMessage())};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Frame> decode(std::string_view bytes) {
  if (bytes.empty() || bytes.size() % sizeof(capnp::word) != 0) return std::nullopt;
  // ZeroMQ's buffers are not aligned to words.
  auto words = kj::heapArray<capnp::word>(bytes.size() / sizeof(capnp::word));
  std::memcpy(words.asBytes().begin(), bytes.data(), bytes.size());
  try {
    capnp::ReaderOptions options;
    options.traversalLimitInWords = 4 * words.size();  // Each field is read once.
    capnp::FlatArrayMessageReader reader(words, options);
    const auto root = reader.getRoot<wire::Frame>();
    auto body = body_of(root);
    if (!body) return std::nullopt;
    return Frame{.epoch = Epoch{root.getEpoch()},
                 .number = root.getNumber(),
                 .body = std::move(*body),
                 .protocol = root.getProtocol()};
  } catch (const kj::Exception&) {
    return std::nullopt;
  }
}

}  // namespace lorafleet::messages
