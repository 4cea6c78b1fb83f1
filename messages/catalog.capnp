# Messages about the catalog, between a gateway and the scheduler. A CallReply answers each call.
#
# A `tenant` field says whose name it is, and is empty for a shared name. A `by` field says who asks for a change.
@0xf1c86a2d7e4b9353;

using Cxx = import "/capnp/c++.capnp";
using Gen = import "/messages/wire/annotations.capnp";
using Model = import "/messages/sampling.capnp";
$Cxx.namespace("lorafleet::wire");

# ---- Scheduler to gateway

# What checking an adapter's files against the model showed.
struct ContentSummary {
  bytes @0 :UInt64;
  ranks @1 :List(Int32);
  targets @2 :List(Text);
  vocab @3 :Int32;
  runsAlone @4 :Text;        # Why it cannot be scaled or combined with others; empty if it can.
  textFiles @5 :List(Text);  # Its tokenizer and template files that differ from the base's.
  textDigest @6 :Text;       # Of those files; empty if there are none.
  ownTokens @7 :Bool;        # They hold a tokenizer of its own, not only a template or end tokens.
  warnings @8 :List(Text);
  error @9 :Text;  # Why it is stored but cannot be served.
  task @10 :Model.TaskSpec;
}

struct StoredTask $Gen.root {
  task @0 :Model.TaskSpec;
}

struct Label {
  key @0 :Text;
  value @1 :Text;
}

# What people have written about a version.
struct Remarks $Gen.root {
  note @0 :Text;
  labels @1 :List(Label);  # By key.
}

struct AdapterVersion {
  number @0 :Int32;
  digest @1 :Text;
  source @2 :Text;     # The path that it was loaded from, or "upload".
  createdS @3 :Int64;  # Unix time.
  summary @4 :ContentSummary;
  served @5 :Bool;     # It has been the active version or the canary.
  replaced @6 :Int32;  # The kept version that was active before it, or 0.
  remarks @7 :Remarks;
}

# One name. Version numbers count from 1, so 0 is none.
struct CatalogEntry {
  name @0 :Text;
  versions @1 :List(AdapterVersion);  # Oldest first; never empty.
  active @2 :Int32;
  canary @3 :Int32;
  canaryShare @4 :Float64;
  disabled @5 :Bool;
  lastIssued @6 :Int32;  # That version may have been deleted since.
  tenant @7 :Text;
}

struct TenantName $Gen.ordered {
  tenant @0 :Text;
  name @1 :Text;
}

# The first message of each epoch is one of these with `whole` set.
struct CatalogChange {
  whole @0 :Bool;                # Forget all earlier entries.
  added @1 :List(CatalogEntry);  # Each replaces any entry of its name.
  removed @2 :List(Text);        # Shared names.
  removedPrivate @3 :List(TenantName);
}

# One row of the log of changes.
struct LoggedChange {
  id @0 :Int64;
  timeS @1 :Int64;
  tenant @2 :Text;
  name @3 :Text;
  by @4 :Text;
  what @5 :Text;  # Such as "activated version 3".
}

struct ChangePage $Gen.root {
  changes @0 :List(LoggedChange);  # Newest first.
  hasMore @1 :Bool;
}

# ---- Gateway to scheduler

# Loads by path.
struct AddAdapter {
  call @0 :UInt64 $Gen.id("CallId");
  name @1 :Text;
  path @2 :Text;
  replace @3 :Bool;
  privateGateway @4 :Bool;  # It listens on loopback and has no keys.
  qkvLayout @5 :Text;
  tenant @6 :Text;
  by @7 :Text;
  keep @8 :Int32;  # The most versions to keep; 0 leaves that to --keep-versions.
}

struct RemoveAdapter {
  call @0 :UInt64 $Gen.id("CallId");
  name @1 :Text;  # Or NAME@VERSION.
  tenant @2 :Text;
  by @3 :Text;
}

struct BoxedInt $Gen.box { value @0 :Int32; }
struct BoxedFloat $Gen.box { value @0 :Float64; }
struct BoxedBool $Gen.box { value @0 :Bool; }
struct BoxedText $Gen.box { value @0 :Text; }

# What is not given stays.
struct ChangeAdapter {
  call @0 :UInt64 $Gen.id("CallId");
  name @1 :Text;
  active @2 :BoxedInt $Gen.optional;
  canary @3 :BoxedInt $Gen.optional;  # 0 ends it.
  canaryShare @4 :BoxedFloat $Gen.optional;
  disabled @5 :BoxedBool $Gen.optional;
  tenant @6 :Text;
  by @7 :Text;
  note @8 :BoxedText $Gen.optional;  # This and `labels` are for the version in `name`, which is then NAME@VERSION.
  labels @9 :List(Label);            # An empty value removes its label.
}

# Answered with a ChangePage.
struct ReadChanges {
  call @0 :UInt64 $Gen.id("CallId");
  tenant @1 :Text;
  allTenants @2 :Bool;
  name @3 :Text;  # Empty for all.
  beforeId @4 :Int64;
  limit @5 :Int32;
}

# A transfer is known by the call that began it, and ends with its epoch or with a refusal. It sends a chunk only
# once the one before is answered, so tokens and heartbeats wait for one chunk at most.
struct BeginUpload {
  call @0 :UInt64 $Gen.id("CallId");
  name @1 :Text;
  activate @2 :Bool = true;
  qkvLayout @3 :Text;
  bytes @4 :UInt64;  # 0 if unknown.
  tenant @5 :Text;
  ignoreUnknownKeys @6 :Bool;
  by @7 :Text;
  keep @8 :Int32;  # As in AddAdapter.
  remarks @9 :Remarks;
}

struct BeginRestore {
  call @0 :UInt64 $Gen.id("CallId");
  replace @1 :Bool;
  by @2 :Text;
}

# Of an upload or a restore. The answer to the last tells what was committed.
struct UploadChunk {
  call @0 :UInt64 $Gen.id("CallId");
  transfer @1 :UInt64 $Gen.id("CallId");
  bytes @2 :Data;
  last @3 :Bool;
}

# Answered with the next bytes, or with none at the end.
struct ReadBackup {
  call @0 :UInt64 $Gen.id("CallId");
  transfer @1 :UInt64 $Gen.id("CallId");  # 0 begins one.
}

# The client has left.
struct AbandonTransfer {
  call @0 :UInt64 $Gen.id("CallId");
  transfer @1 :UInt64 $Gen.id("CallId");
}

# Answered with kChunkBytes of one of an adapter's files, or with fewer at its end. With no name, with their names.
struct ReadFile {
  call @0 :UInt64 $Gen.id("CallId");
  digest @1 :Text;
  name @2 :Text;
  offset @3 :UInt64;
}
