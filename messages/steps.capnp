# Messages between the scheduler and a worker: registration, steps, and adapters on their way to the pool.
#
# A ResidentId names one stay of an adapter in a replica's pool, and a ConstraintId one request's constraint there.
# Neither is ever 0, or reused within an epoch.
@0xd47f19b3c6e2a85b;

using Cxx = import "/capnp/c++.capnp";
using Gen = import "/messages/wire/annotations.capnp";
using Model = import "/messages/sampling.capnp";
using Requests = import "/messages/requests.capnp";
$Cxx.namespace("lorafleet::wire");

$Gen.includes(["base/tensor.h", "model/pages.h"]);

enum DType $Gen.existing("DType") { float32 @0; bfloat16 @1; float16 @2; }
enum KvType $Gen.existing("model::KvType") { model @0; fp8 @1; }

# A worker's first message in each epoch. Its pool is empty then.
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
  merge @10 :Text;  # --merge. Its weights are the base's until it is sent a MergeAdapters.
  tp @11 :Int32 = 1;
  fullySharded @12 :Bool;
  drained @13 :Bool;  # It was drained in an earlier epoch, and takes no request.
  # So many rows take about as long to compute as the weights take to read. At 0 it is sent no drafts.
  cheapRows @14 :Int32;
  kvType @15 :KvType;
  trainingRows @16 :Int32;           # Of a training step; 0 if it cannot train.
  workspacePages @17 :List(Int32);  # Entry i serves sequences of up to trainingRows × 2^i positions.
  twoWayImages @18 :Bool;           # An image's tokens see each other, so no run may end among them.
  wholeExperts @19 :Bool;           # --enable-expert-parallel
}

struct SlotOpening {
  slot @0 :Int32;
  tokens @1 :List(Int32);
  promptLength @2 :Int32;
  longRope @3 :Bool;
  sampling @4 :Model.Sampling;
  constraint @5 :UInt64 $Gen.id("ConstraintId");  # One that is prepared, or 0.
  trace @6 :Text;                                 # The request's, for the log.
  encoding @7 :UInt64 $Gen.id("EncodingId");      # That of its images, or 0.
  images @8 :List(Requests.Image);                # Without their files.
}

struct PageChange {
  slot @0 :Int32;
  index @1 :Int32;
  page @2 :Int32;
  group @3 :Int32;  # The cache group.
}

# It is made before the step's rows run. A choice so gets the last, unfilled page of a prompt that another computed.
struct PageCopy {
  from @0 :Int32;
  to @1 :Int32;
}

# The slot now holds this token. A run with a draft stores none of those that it draws.
struct TokenChange {
  slot @0 :Int32;
  position @1 :Int32;
  token @2 :Int32;
}

# Consecutive positions of one slot. Their tokens lie on the device, unless they are a draft.
struct Run {
  slot @0 :Int32;
  incarnation @1 :UInt64;  # Changes each time a request is admitted.
  position @2 :Int32;
  rows @3 :Int32;
  scoredRows @4 :Int32;  # So many rows report the token that follows them. They come just before those that draw.
  drawnRows @5 :Int32;   # So many of the last rows draw a token.
  draft @6 :List(Int32); # Guessed tokens for all rows but the first. If there are any, every row draws.
  baseRows @7 :Int32;    # So many of the first rows run without their segment's adapters.
  pooledRows @8 :Int32;  # So many of the last rows are summed.
  pooling @9 :Model.Pooling;
  classifies @10 :Bool;
}

struct SegmentAdapter {
  resident @0 :UInt64 $Gen.id("ResidentId");
  strength @1 :Float32 = 1;
}

struct Segment {
  runs @0 :Int32;  # It covers so many of the step's runs, after those of the segments before it.
  adapters @1 :List(SegmentAdapter);
}

struct Step {
  number @0 :UInt64;
  openings @1 :List(SlotOpening);
  pageChanges @2 :List(PageChange);
  runs @3 :List(Run);
  segments @4 :List(Segment);
  pageCopies @5 :List(PageCopy);
  tokenChanges @6 :List(TokenChange);
  wantsForced @7 :Bool;  # Its results are to have the tokens that grammars force.
}

struct RunResult {
  incarnation @0 :UInt64;
  # The scored ones, then the drawn ones. These end with the first that is not the draft's, or sooner.
  tokens @1 :List(Model.ScoredToken);
  forced @2 :List(Int32);  # They spell text with which its grammar must go on.
  pooled @3 :List(Float32);
}

struct StepResult {
  number @0 :UInt64;
  runs @1 :List(RunResult);  # One for each of the step's.
}

struct PlaceAdapter {
  resident @0 :UInt64 $Gen.id("ResidentId");
  digest @1 :Text;  # Its cache key: see cache_key.h.
  pages @2 :List(Int32);
}

# Where a worker found an adapter.
enum Tier { host @0; disk @1; store @2; }

struct AdapterPlaced {
  resident @0 :UInt64 $Gen.id("ResidentId");
  error @1 :Text;  # Empty if the adapter now lies in its pages.
  tier @2 :Tier;
}

# No step in flight reads the adapter.
struct EvictAdapter {
  resident @0 :UInt64 $Gen.id("ResidentId");
}

# A waiting request will need the adapter: bring it as far as the host cache. Nothing answers it.
struct PrefetchAdapter {
  digest @0 :Text;  # Its cache key.
}

# Makes the weights the base's plus these, which may be none. No step is in flight, or sent before the answer.
struct MergeAdapters {
  adapters @0 :List(Requests.AdapterChoice);
}

struct AdaptersMerged {
  error @0 :Text;  # If there is one, the weights are the base's.
}

# Compiles apart from the steps. No slot is opened with the constraint before the answer.
struct PrepareConstraint {
  id @0 :UInt64 $Gen.id("ConstraintId");
  constraint @1 :Requests.Constraint;
  stopTokens @2 :List(Int32);
  tenant @3 :Text;
  request @4 :UInt64 $Gen.id("RequestId");  # Constraints with the same one share an allowance of time.
}

struct ConstraintPrepared {
  id @0 :UInt64 $Gen.id("ConstraintId");
  error @1 :Text;  # Empty if slots may use it.
}

# The mask that a row sat out a step for has been found. It may come before that step's result.
struct MaskReady {
  id @0 :UInt64 $Gen.id("ConstraintId");
  incarnation @1 :UInt64;  # Of that row's run.
}

# Its request has ended. It may not be prepared yet.
struct DropConstraint {
  id @0 :UInt64 $Gen.id("ConstraintId");
}

# Runs between steps. No slot is opened with the encoding before the answer.
struct EncodeImages {
  id @0 :UInt64 $Gen.id("EncodingId");
  scope @1 :Text;                   # Requests share cached features only if theirs are equal.
  images @2 :List(Requests.Image);  # One without its file lies in the cached prefix, and is skipped.
  adapters @3 :List(SegmentAdapter);
}

struct ImagesEncoded {
  id @0 :UInt64 $Gen.id("EncodingId");
  error @1 :Text;  # Empty if slots may use them.
}

# Its request has left its slot. They may not be encoded yet, and are answered for all the same.
struct DropImages {
  id @0 :UInt64 $Gen.id("EncodingId");
}

# The worker is about to stop, and asks that its requests be moved. SetDrained answers it.
struct Leave {}

# The replica has no request and will get none, or is back at work.
struct SetDrained {
  drained @0 :Bool = true;
}

# On a member link, in either direction. group.capnp has its bodies.
struct GroupMessage {
  body @0 :Data;
}

# On the content link. An adapter's files travel end to end, as one run of bytes.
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
