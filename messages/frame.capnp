# The wire format of a link. frame.h, requests.h, catalog.h and steps.h say what each field means.
# Add fields at the end and never renumber, so that adjacent releases can read each other.
@0xa041f8ae93ba7a6f;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("lorafleet::wire");

struct Frame {
  epoch @0 :UInt64;
  number @1 :UInt64;
  union {
    heartbeat @2 :Void;
    hello @3 :Hello;
    refusal @4 :Refusal;
    goodbye @5 :Goodbye;
    submit @6 :Submit;
    cancel @7 :Cancel;
    addAdapter @8 :AddAdapter;
    removeAdapter @9 :RemoveAdapter;
    statusQuery @10 :StatusQuery;
    tokens @11 :Tokens;
    failure @12 :Failure;
    adapterReply @13 :AdapterReply;
    catalogChange @14 :CatalogChange;
    clusterStatus @15 :ClusterStatus;
    register @16 :Register;
    step @17 :Step;
    stepResult @18 :StepResult;
    placeAdapter @19 :PlaceAdapter;
    adapterPlaced @20 :AdapterPlaced;
    evictAdapter @21 :EvictAdapter;
    fetchChunk @22 :FetchChunk;
    chunk @23 :Chunk;
    setMerge @24 :SetMerge;
    prefetchAdapter @25 :PrefetchAdapter;
    mergeAdapters @26 :MergeAdapters;
    adaptersMerged @27 :AdaptersMerged;
    changeAdapter @28 :ChangeAdapter;
    beginUpload @29 :BeginUpload;
    beginRestore @30 :BeginRestore;
    uploadChunk @31 :UploadChunk;
    readBackup @32 :ReadBackup;
    abandonTransfer @33 :AbandonTransfer;
    readFile @34 :ReadFile;
    drainReplica @35 :DrainReplica;
    serviceCall @36 :ServiceCall;
    prepareConstraint @37 :PrepareConstraint;
    constraintPrepared @38 :ConstraintPrepared;
    dropConstraint @39 :DropConstraint;
    leave @40 :Leave;
    setDrained @41 :SetDrained;
    groupMessage @42 :GroupMessage;
  }
  protocol @43 :UInt32 = 2;  # The last version whose frames did not say.
}

enum PeerKind { gateway @0; worker @1; content @2; member @3; }
enum Finish { none @0; stop @1; length @2; }
enum DType { float32 @0; bfloat16 @1; float16 @2; }
enum ConstraintKind { none @0; jsonSchema @1; regex @2; grammar @3; structuralTag @4; }
enum Service { usage @0; jobs @1; }
enum Tier { host @0; disk @1; store @2; }

struct TokenValue {
  token @0 :Int32;
  value @1 :Float32;
}

struct Sampling {
  temperature @0 :Float32;
  topP @1 :Float32;
  topK @2 :Int32;
  minP @3 :Float32;
  presencePenalty @4 :Float32;
  frequencyPenalty @5 :Float32;
  repetitionPenalty @6 :Float32;
  seed @7 :UInt64;
  choice @8 :UInt32;
  minTokens @9 :Int32;
  topLogprobs @10 :Int32;
  logitBias @11 :List(TokenValue);
  stopTokens @12 :List(Int32);
}

struct ScoredToken {
  token @0 :Int32;
  logprob @1 :Float32;
  top @2 :List(TokenValue);
}

struct AdapterChoice {
  digest @0 :Text;
  strength @1 :Float32;
}

struct Submit {
  id @0 :UInt64;
  tokens @1 :List(Int32);
  promptLength @2 :Int32;
  maxTokens @3 :Int32;
  scoreFrom @4 :Int32;
  priority @5 :Int32;
  resumed @6 :Bool;
  openEnded @7 :Bool;
  adapters @8 :List(AdapterChoice);
  sampling @9 :Sampling;
  cacheSalt @10 :Text;
  tenant @11 :Text;
  share @12 :Float32 = 1;
  deadlineMs @13 :Int32;
  background @14 :Bool;
  trace @15 :Text;
  constraint @16 :Constraint;
}

struct Cancel {
  id @0 :UInt64;
}

struct RemoveAdapter {
  call @0 :UInt64;
  name @1 :Text;
  tenant @2 :Text;
}

struct StatusQuery {
  call @0 :UInt64;
}

struct Progress {
  id @0 :UInt64;
  position @1 :Int32;
  tokens @2 :List(ScoredToken);
  finish @3 :Finish;
  cachedTokens @4 :Int32;
  queuedUs @5 :Int32;
  loadUs @6 :Int32;
  preemptions @7 :Int32;
}

struct Tokens {
  requests @0 :List(Progress);
}

struct Failure {
  id @0 :UInt64;
  status @1 :Int32;
  message @2 :Text;
}

struct ContentSummary {
  bytes @0 :UInt64;
  ranks @1 :List(Int32);
  targets @2 :List(Text);
  vocab @3 :Int32;
  runsAlone @4 :Text;
  textFiles @5 :List(Text);
  textDigest @6 :Text;
  ownTokens @7 :Bool;
  warnings @8 :List(Text);
  error @9 :Text;
}

struct AdapterVersion {
  number @0 :Int32;
  digest @1 :Text;
  source @2 :Text;
  createdS @3 :Int64;
  summary @4 :ContentSummary;
}

struct CatalogEntry {
  name @0 :Text;
  versions @1 :List(AdapterVersion);
  active @2 :Int32;
  canary @3 :Int32;
  canaryShare @4 :Float64;
  disabled @5 :Bool;
  lastIssued @6 :Int32;
  tenant @7 :Text;
}

struct AddAdapter {
  call @0 :UInt64;
  name @1 :Text;
  path @2 :Text;
  replace @3 :Bool;
  privateGateway @4 :Bool;
  qkvLayout @5 :Text;
  tenant @6 :Text;
}

struct AdapterReply {
  call @0 :UInt64;
  status @1 :Int32;
  message @2 :Text;
  changed @3 :List(Text);
  unchanged @4 :List(Text);
  bytes @5 :Data;
}

# A negative value is one that was not given.
struct ChangeAdapter {
  call @0 :UInt64;
  name @1 :Text;
  active @2 :Int32;
  canary @3 :Int32;
  canaryShare @4 :Float64;
  disabled @5 :Int8;
  tenant @6 :Text;
}

struct BeginUpload {
  call @0 :UInt64;
  name @1 :Text;
  activate @2 :Bool;
  qkvLayout @3 :Text;
  bytes @4 :UInt64;
  tenant @5 :Text;
}

struct BeginRestore {
  call @0 :UInt64;
  replace @1 :Bool;
}

struct UploadChunk {
  call @0 :UInt64;
  transfer @1 :UInt64;
  bytes @2 :Data;
  last @3 :Bool;
}

struct ReadBackup {
  call @0 :UInt64;
  transfer @1 :UInt64;
}

struct AbandonTransfer {
  call @0 :UInt64;
  transfer @1 :UInt64;
}

struct ReadFile {
  call @0 :UInt64;
  digest @1 :Text;
  name @2 :Text;
  offset @3 :UInt64;
}

struct CatalogChange {
  whole @0 :Bool;
  added @1 :List(CatalogEntry);
  removed @2 :List(Text);
  removedPrivate @3 :List(TenantName);
}

struct ReplicaStatus {
  id @0 :Text;
  state @1 :Text;
  device @2 :Text;
  dtype @3 :Text;
  running @4 :Int32;
  waiting @5 :Int32;
  pageTokens @6 :Int32;
  totalPages @7 :Int32;
  freePages @8 :Int32;
  kvPages @9 :Int32;
  adapterPages @10 :Int32;
  residentAdapters @11 :Int32;
  steps @12 :UInt64;
  rows @13 :UInt64;
  segments @14 :UInt64;
  preemptions @15 :UInt64;
  adapterLoads @16 :UInt64;
  adapterEvictions @17 :UInt64;
  prefixHitTokens @18 :UInt64;
  cachedPages @19 :Int32;
  merge @20 :Text;
  mergeError @21 :Text;
  residentDigests @22 :List(Text);
  tp @23 :Int32 = 1;
  maxRunning @24 :Int32;
  pinnedPages @25 :Int32;
}

struct ClusterStatus {
  call @0 :UInt64;
  replicas @1 :List(ReplicaStatus);
  unplaced @2 :Int32;
  maxAdapters @3 :Int32;
  runningDigests @4 :List(Text);
  waitingDigests @5 :List(Text);
  quarantined @6 :List(Quarantined);
  failovers @7 :UInt64;
  lostReplicas @8 :UInt64;
  background @9 :Int32;
  jobLines @10 :Int64;
  desiredReplicas @11 :Int32;
}

struct Register {
  name @0 :Text;
  device @1 :Text;
  dtype @2 :DType;
  pages @3 :Int32;
  pageTokens @4 :Int32;
  maxRows @5 :Int32;
  maxLogitRows @6 :Int32;
  maxSlots @7 :Int32;
  maxModelLen @8 :Int32;
  maxRowGroups @9 :Int32;
  merge @10 :Text;
  tp @11 :Int32 = 1;
  fullySharded @12 :Bool;
  drained @13 :Bool;
}

struct SlotOpening {
  slot @0 :Int32;
  tokens @1 :List(Int32);
  promptLength @2 :Int32;
  longRope @3 :Bool;
  sampling @4 :Sampling;
  constraint @5 :UInt64;
  trace @6 :Text;
}

struct PageChange {
  slot @0 :Int32;
  index @1 :Int32;
  page @2 :Int32;
}

struct Run {
  slot @0 :Int32;
  incarnation @1 :UInt64;
  position @2 :Int32;
  rows @3 :Int32;
  scoredRows @4 :Int32;
  samples @5 :Bool;
}

struct SegmentAdapter {
  resident @0 :UInt64;
  strength @1 :Float32;
}

struct Segment {
  runs @0 :Int32;
  adapters @1 :List(SegmentAdapter);
}

struct Step {
  number @0 :UInt64;
  openings @1 :List(SlotOpening);
  pageChanges @2 :List(PageChange);
  runs @3 :List(Run);
  segments @4 :List(Segment);
}

struct RunResult {
  incarnation @0 :UInt64;
  tokens @1 :List(ScoredToken);
}

struct StepResult {
  number @0 :UInt64;
  runs @1 :List(RunResult);
}

struct PlaceAdapter {
  resident @0 :UInt64;
  digest @1 :Text;
  pages @2 :List(Int32);
}

struct AdapterPlaced {
  resident @0 :UInt64;
  error @1 :Text;
  tier @2 :Tier;
}

struct EvictAdapter {
  resident @0 :UInt64;
}

struct SetMerge {
  call @0 :UInt64;
  replica @1 :Text;
  stack @2 :Text;
}

struct PrefetchAdapter {
  digest @0 :Text;
}

struct MergeAdapters {
  adapters @0 :List(AdapterChoice);
}

struct AdaptersMerged {
  error @0 :Text;
}

struct FetchChunk {
  digest @0 :Text;
  offset @1 :UInt64;
}

struct ContentFile {
  name @0 :Text;
  size @1 :UInt64;
}

struct Chunk {
  digest @0 :Text;
  offset @1 :UInt64;
  files @2 :List(ContentFile);
  bytes @3 :Data;
  error @4 :Text;
}

struct Constraint {
  kind @0 :ConstraintKind;
  text @1 :Text;
  tokenizerDigest @2 :Text;
}

struct DrainReplica {
  call @0 :UInt64;
  replica @1 :Text;
  undo @2 :Bool;
}

struct ServiceCall {
  call @0 :UInt64;
  service @1 :Service;
  body @2 :Data;
}

struct Quarantined {
  tenant @0 :Text;
  digest @1 :Text;
}

struct PrepareConstraint {
  id @0 :UInt64;
  constraint @1 :Constraint;
  stopTokens @2 :List(Int32);
}

struct ConstraintPrepared {
  id @0 :UInt64;
  error @1 :Text;
}

struct DropConstraint {
  id @0 :UInt64;
}

struct Leave {
}

struct SetDrained {
  drained @0 :Bool;
}

struct GroupMessage {
  body @0 :Data;
}

struct TenantName {
  tenant @0 :Text;
  name @1 :Text;
}

struct Hello {
  protocol @0 :UInt32;
  kind @1 :PeerKind;
  fingerprint @2 :Text;
  weights @3 :List(Float32);
}

struct Refusal {
  reason @0 :Text;
}

struct Goodbye {
  reason @0 :Text;
}
