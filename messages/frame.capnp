# What crosses a socket. Any change to a message needs a higher kProtocolVersion, once a release.
#
# Peers of different versions must understand each other's Hello and Refusal. So those two structs, and their places
# in a Frame, may only be added to.
@0xa041f8ae93ba7a6f;

using Cxx = import "/capnp/c++.capnp";
using Gen = import "/messages/wire/annotations.capnp";
using Catalog = import "/messages/catalog.capnp";
using Requests = import "/messages/requests.capnp";
using Steps = import "/messages/steps.capnp";
using Training = import "/messages/training.capnp";
$Cxx.namespace("lorafleet::wire");

struct Message {
  union {
    submit @0 :Requests.Submit;
    cancel @1 :Requests.Cancel;
    addAdapter @2 :Catalog.AddAdapter;
    removeAdapter @3 :Catalog.RemoveAdapter;
    statusQuery @4 :Requests.StatusQuery;
    tokens @5 :Requests.Tokens;
    failure @6 :Requests.Failure;
    callReply @7 :Requests.CallReply;
    catalogChange @8 :Catalog.CatalogChange;
    clusterStatus @9 :Requests.ClusterStatus;
    register @10 :Steps.Register;
    step @11 :Steps.Step;
    stepResult @12 :Steps.StepResult;
    placeAdapter @13 :Steps.PlaceAdapter;
    adapterPlaced @14 :Steps.AdapterPlaced;
    evictAdapter @15 :Steps.EvictAdapter;
    fetchChunk @16 :Steps.FetchChunk;
    chunk @17 :Steps.Chunk;
    setMerge @18 :Requests.SetMerge;
    prefetchAdapter @19 :Steps.PrefetchAdapter;
    mergeAdapters @20 :Steps.MergeAdapters;
    adaptersMerged @21 :Steps.AdaptersMerged;
    changeAdapter @22 :Catalog.ChangeAdapter;
    beginUpload @23 :Catalog.BeginUpload;
    beginRestore @24 :Catalog.BeginRestore;
    uploadChunk @25 :Catalog.UploadChunk;
    readBackup @26 :Catalog.ReadBackup;
    abandonTransfer @27 :Catalog.AbandonTransfer;
    readFile @28 :Catalog.ReadFile;
    drainReplica @29 :Requests.DrainReplica;
    serviceCall @30 :Requests.ServiceCall;
    prepareConstraint @31 :Steps.PrepareConstraint;
    constraintPrepared @32 :Steps.ConstraintPrepared;
    dropConstraint @33 :Steps.DropConstraint;
    leave @34 :Steps.Leave;
    setDrained @35 :Steps.SetDrained;
    groupMessage @36 :Steps.GroupMessage;
    maskReady @37 :Steps.MaskReady;
    askPermit @38 :Requests.AskPermit;
    permitReply @39 :Requests.PermitReply;
    returnPermit @40 :Requests.ReturnPermit;
    storageQuotas @41 :Requests.StorageQuotas;
    liftQuarantine @42 :Requests.LiftQuarantine;
    readChanges @43 :Catalog.ReadChanges;
    trainingWork @44 :Training.TrainingWork;
    trainingResult @45 :Training.TrainingResult;
    encodeImages @46 :Steps.EncodeImages;
    imagesEncoded @47 :Steps.ImagesEncoded;
    dropImages @48 :Steps.DropImages;
  }
}

# What dials the scheduler. A worker's content link keeps large transfers away from its steps, and each node of a
# replica that spans several has a member link.
enum PeerKind { gateway @0; worker @1; content @2; member @3; }

# The scheduler's first one in an epoch answers a Hello, and tells the peer that epoch.
struct Heartbeat {}

# What a worker computes with.
struct Weights {
  digest @0 :Text;  # Of its checkpoint; empty for dummy weights.
  form @1 :Text;    # The flags that change them as they load.
}

# What a node of a group shows node 0.
struct GroupPass {
  secret @0 :Text;
  nodeRank @1 :Int32;
}

# Asks for an epoch. This and a Refusal belong to none, and have no number.
struct Hello {
  protocol @0 :UInt32;
  kind @1 :PeerKind;
  fingerprint @2 :Text;
  unused @3 :List(Float32);  # Other versions send one.
  weights @4 :Weights $Gen.optional;
  pass @5 :GroupPass;
}

struct Refusal {
  reason @0 :Text;
  protocol @1 :UInt32;  # The scheduler's.
}

# Ends the frame's epoch, whatever its number.
struct Goodbye {
  reason @0 :Text;
}

struct Frame $Gen.root {
  # An epoch is one unbroken run of numbered messages between two peers. The scheduler issues each once, across
  # restarts too.
  epoch @0 :UInt64 $Gen.id("Epoch");
  number @1 :UInt64;  # From 0 in each epoch and direction.
  body :union {
    heartbeat @2 :Heartbeat;
    hello @3 :Hello;
    refusal @4 :Refusal;
    goodbye @5 :Goodbye;
    message @6 :Message;
  }
}
