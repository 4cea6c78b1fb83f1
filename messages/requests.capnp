# Messages between a gateway and the scheduler about requests and replicas.
#
# A RequestId names one choice of one prompt. It is random, so that gateways need not agree on ranges.
# A CallId pairs an CallReply with the call that it answers.
@0xc95b2e6f83d7a410;

using Cxx = import "/capnp/c++.capnp";
using Gen = import "/messages/wire/annotations.capnp";
using Model = import "/messages/sampling.capnp";
$Cxx.namespace("lorafleet::wire");

# ---- Gateway to scheduler

struct AdapterChoice {
  digest @0 :Text;
  strength @1 :Float32 = 1;
  owner @2 :Text;  # The tenant whose private name it has; empty for a shared one.
}

# What a request's text must match.
struct Constraint {
  enum Kind { none @0; jsonSchema @1; regex @2; grammar @3; structuralTag @4; }

  kind @0 :Kind;
  text @1 :Text;
  tokenizerDigest @2 :Text;  # The cache key of the adapter whose tokenizer spells the tokens; empty for the base's.
}

struct Image {
  digest @0 :Text;
  file @1 :Data;                    # As the client sent it.
  spans @2 :List(Model.ImageSpan);  # One for each of its views.
}

# Starts a request, or resumes it from the tokens that the gateway holds.
struct Submit {
  id @0 :UInt64 $Gen.id("RequestId");
  tokens @1 :List(Int32);  # The prompt, then the generated tokens held so far.
  promptLength @2 :Int32;
  maxTokens @3 :Int32;  # To generate in all. With the prompt they fit the context.
  scoreFrom @4 :Int32;  # Report the prompt's tokens from this position (1 or more) on; 0 for none.
  priority @5 :Int32;   # Lower goes first.
  resumed @6 :Bool;     # Accepted once before, so the limit on waiting requests does not apply.
  openEnded @7 :Bool;   # The client set no max_tokens, so a small pool may lower it.
  adapters @8 :List(AdapterChoice);
  sampling @9 :Model.Sampling;
  cacheSalt @10 :Text;     # Requests share cached prefixes only if theirs are equal.
  tenant @11 :Text;        # Empty for an operator, and on a gateway with no keys.
  share @12 :Float32 = 1;  # The tenant's weight when tenants compete for tokens.
  deadlineMs @13 :Int32;   # It fails with 504 unless it has ended this long after the message; 0 for never.
  background @14 :Bool;    # A job's line: it takes only the capacity that other requests leave.
  trace @15 :Text;         # The id that the client and every role's log know the request by.
  constraint @16 :Constraint;
  # The first choice of the client's request, and of this choice's prompt. Each is 0 if it has no other choice.
  firstOfRequest @17 :UInt64 $Gen.id("RequestId");
  firstOfPrompt @18 :UInt64 $Gen.id("RequestId");
  pooling @19 :Model.Pooling;  # Unless it is none, maxTokens is 0 and the answer is one Progress with `pooled`.
  classifies @20 :Bool;        # The pooled vector goes through the classifier's head.
  adaptersFrom @21 :Int32;     # The positions before this one are the base's.
  images @22 :List(Image);
}

# 0 is no limit.
struct RateLimits {
  requestsPerMinute @0 :Int64;
  tokensPerMinute @1 :Int64;
  concurrentRequests @2 :Int64;
}

# Comes before the choices of a request whose tenant has limits, so that they hold across gateways.
struct AskPermit {
  id @0 :UInt64 $Gen.id("RequestId");  # Of its first choice.
  tenant @1 :Text;
  limits @2 :RateLimits;
  tokens @3 :Int64;  # To set aside.
  background @4 :Bool;
  resumed @5 :Bool;  # It was granted in an earlier epoch. Nothing answers it, and it only counts as running.
}

# The request has ended. The end of the epoch returns its permits too.
struct ReturnPermit {
  id @0 :UInt64 $Gen.id("RequestId");
  extraTokens @1 :Int64;  # Used beyond those set aside. Negative if it used fewer.
}

struct StorageQuota {
  tenant @0 :Text;
  bytes @1 :UInt64;
}

# Those that the keys file sets. It replaces any earlier list, and nothing answers it.
struct StorageQuotas {
  quotas @0 :List(StorageQuota);
}

struct LiftQuarantine {
  call @0 :UInt64 $Gen.id("CallId");
  tenant @1 :Text;         # Empty for all.
  digests @2 :List(Text);  # Likewise.
}

# Nothing answers it. Tokens already on their way still arrive.
struct Cancel {
  id @0 :UInt64 $Gen.id("RequestId");
}

# Answered once the replica's weights have changed.
struct SetMerge {
  call @0 :UInt64 $Gen.id("CallId");
  replica @1 :Text;  # Its id.
  stack @2 :Text;    # NAME[:STRENGTH],... or empty to unmerge.
}

# Answered once the replica has no request, or at once if `undo` puts it back to work.
struct DrainReplica {
  call @0 :UInt64 $Gen.id("CallId");
  replica @1 :Text;  # Its id.
  undo @2 :Bool;
}

# A call to a service that has a schema of its own. The answer is in the `bytes` of the reply.
struct ServiceCall {
  enum Service { usage @0; jobs @1; training @2; }

  call @0 :UInt64 $Gen.id("CallId");
  service @1 :Service;
  body @2 :Data;
}

# Asks for a ClusterStatus at once.
struct StatusQuery {
  call @0 :UInt64 $Gen.id("CallId");
}

# ---- Scheduler to gateway

enum Finish { none @0; stop @1; length @2; }

# Tokens at consecutive positions: scored prompt tokens, then generated ones. A stop token is included. With
# maxTokens 0, the last of these finishes with `length` and may hold no token.
struct Progress {
  id @0 :UInt64 $Gen.id("RequestId");
  position @1 :Int32;  # Of the first.
  tokens @2 :List(Model.ScoredToken);
  finish @3 :Finish;
  cachedTokens @4 :Int32;  # Of the prompt, that the prefix cache held when the request was first admitted.
  queuedUs @5 :Int32;      # How long it waited for that admission; at most 2^31 - 1.
  loadUs @6 :Int32;        # How long it has waited for adapters to load since its last Progress.
  preemptions @7 :Int32;   # How often it has lost its pages since then.
  pooled @8 :List(Float32);  # The weighted sum, not yet divided by the weights.
}

# All that one step confirmed for one gateway.
struct Tokens {
  requests @0 :List(Progress);
}

# Ends a request.
struct Failure {
  id @0 :UInt64 $Gen.id("RequestId");
  status @1 :Int32;  # An HTTP status.
  message @2 :Text;
}

struct PermitReply {
  id @0 :UInt64 $Gen.id("RequestId");
  refusal @1 :Text;  # Empty if it is granted.
  waitMs @2 :Int64;  # Until it would be.
  barsAll @3 :Bool;  # No request of the tenant would be granted sooner, however small.
}

# Answers any call. It follows the CatalogChange that the call caused.
struct CallReply {
  call @0 :UInt64 $Gen.id("CallId");
  status @1 :Int32;  # An HTTP status.
  message @2 :Text;
  changed @3 :List(Text);    # The names that an upload or a restore changed.
  unchanged @4 :List(Text);  # The names that it left as they were.
  bytes @5 :Data;            # Of a file, a backup or a service's answer.
  leftOut @6 :List(Text);    # What a restored backup lacks, and why.
  files @7 :List(Text);      # An adapter's.
}

struct ReplicaStatus {
  id @0 :Text;
  state @1 :Text;  # "ready" while it serves; also "draining" and "drained".
  device @2 :Text;
  dtype @3 :Text;
  running @4 :Int32;
  waiting @5 :Int32;
  pageTokens @6 :Int32;
  totalPages @7 :Int32;
  freePages @8 :Int32;
  kvPages @9 :Int32;
  adapterPages @10 :Int32;  # Free, KV and adapter pages add up to the total.
  residentAdapters @11 :Int32;
  steps @12 :UInt64;  # This and the next six count from the replica's registration.
  rows @13 :UInt64;
  segments @14 :UInt64;
  preemptions @15 :UInt64;
  adapterLoads @16 :UInt64;
  adapterEvictions @17 :UInt64;
  prefixHitTokens @18 :UInt64;
  cachedPages @19 :Int32;           # Those of the free pages that still hold a prefix.
  merge @20 :Text;                  # The stack that it has merged, or is to merge.
  mergeError @21 :Text;             # Why it has not.
  residentDigests @22 :List(Text);  # Only in the answer to a StatusQuery.
  tp @23 :Int32 = 1;
  maxRunning @24 :Int32;
  pinnedPages @25 :Int32;  # KV, and the adapters of admitted requests: what cannot be evicted.
  draftTokens @26 :UInt64;  # This and the next count from its registration too.
  acceptedTokens @27 :UInt64;
}

# A request or an adapter that one tenant may not use for now, because it crashed workers while it ran alone.
struct Quarantined {
  tenant @0 :Text;
  digest @1 :Text;  # Empty for a request to the base.
  wholeAdapter @2 :Bool;
  secondsLeft @3 :Int64;
}

# Answers a StatusQuery. Also sent, with call 0, after the first catalog and when a replica joins or leaves.
struct ClusterStatus {
  call @0 :UInt64 $Gen.id("CallId");
  replicas @1 :List(ReplicaStatus);
  unplaced @2 :Int32;     # Requests that wait for any replica to join.
  maxAdapters @3 :Int32;  # How many adapters of the mean size all pools together would hold.
  runningDigests @4 :List(Text);
  waitingDigests @5 :List(Text);
  quarantined @6 :List(Quarantined);
  failovers @7 :UInt64;     # Requests moved off a lost replica since the scheduler started.
  lostReplicas @8 :UInt64;  # Replicas that left without draining.
  background @9 :Int32;     # Those of the running, waiting and unplaced requests that are lines of jobs.
  jobLines @10 :Int64;      # Lines of unfinished jobs that have no result yet.
  desiredReplicas @11 :Int32;
  draftTokens @12 :UInt64;  # Of all replicas since the scheduler started.
  acceptedTokens @13 :UInt64;
  trainingRuns @14 :Int64;  # Those that have work to do. Only the scaler sees it.
}
