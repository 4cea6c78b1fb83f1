# Calls about training runs. Each is the body of a ServiceCall, and a RunAnswer is its reply's bytes. Times are Unix
# seconds.
#
# The data folder holds encoded RunRecords, RunOperations, OperationResults, RunPoints and SavedStates, so those may only be
# added to.
@0xb5e81d4c92a7f360;

using Cxx = import "/capnp/c++.capnp";
using Gen = import "/messages/wire/annotations.capnp";
using Training = import "/messages/training.capnp";
$Cxx.namespace("lorafleet::wire");

enum RunStatus {
  draft @0;  # Its examples are on their way, and no client knows of it.
  running @1;
  succeeded @2;
  failed @3;
  cancelled @4;
}

# A run whose operations follow from these and its examples.
struct SupervisedJob {
  model @0 :Text;  # As the client gave it.
  trainingFile @1 :Text;
  validationFile @2 :Text;
  name @3 :Text;  # In the catalog.
  activate @4 :Bool;
  epochs @5 :Int32;
  batchSize @6 :Int32;
  rate @7 :Float64;  # The highest.
  examples @8 :Int64;
  validationExamples @9 :Int64;
  exampleBytes @10 :UInt64;
}

# A run is a list of operations, numbered from 1.
struct RunRecord $Gen.root {
  id @0 :Text;
  tenant @1 :Text;
  by @2 :Text;
  share @3 :Float32 = 1;
  tokensPerMinute @4 :Int64;  # The tenant's limit, or 0.
  start @5 :Training.RunStart;
  job @6 :SupervisedJob $Gen.optional;
  metadata @7 :Text;  # JSON, or empty.
  status @8 :RunStatus;
  error @9 :Text;
  createdS @10 :Int64;
  usedS @11 :Int64;  # When it was last given an operation, or ended.
  longest @12 :Int32;  # Of its sequences.
  done @13 :Int64;     # The operations that have their results.
  trainedTokens @14 :Int64;
  hasCheckpoint @15 :Bool;
  checkpoint @16 :Int64;  # The operations that its checkpoint includes, and how many of them were updates.
  checkpointUpdates @17 :Int64;
  version @18 :Text;  # NAME@VERSION of a job's result.
}

struct RunOperation $Gen.root {
  enum Kind { refused @0; score @1; learn @2; update @3; save @4; publish @5; }

  kind @0 :Kind;
  sequences @1 :List(Training.TrainingSequence);
  loss @2 :Training.Loss;
  adam @3 :Training.AdamW;
  name @4 :Text;  # Of the state to save, or in the catalog.
  overwrite @5 :Bool;
  path @6 :Text;     # What the client is to call a published version; empty for its NAME@VERSION.
  refusal @7 :Text;  # A refused operation keeps its number, or those behind it would wait for ever.
}

struct OperationResult $Gen.root {
  kind @0 :RunOperation.Kind;
  error @1 :Text;
  logprobs @2 :List(Float32);  # Of all sequences, end to end.
  lengths @3 :List(Int32);
  loss @4 :Float64;
  gradientNorm @5 :Float64;
  path @6 :Text;
  version @7 :Text;
}

# One update of a job.
struct RunPoint $Gen.root {
  step @0 :Int64;
  createdS @1 :Int64;
  loss @2 :Float64;
  rate @3 :Float64;
  gradientNorm @4 :Float64;
  isValidated @5 :Bool;
  validationLoss @6 :Float64;
}

struct SavedState $Gen.root {
  run @0 :Text;
  name @1 :Text;
  createdS @2 :Int64;
  shape @3 :Training.LoraShape;
  updates @4 :Int64;
  bytes @5 :UInt64;
}

# It may be repeated. A job begins as a draft.
struct CreateRun {
  record @0 :RunRecord;
  fromDigest @1 :Text;  # A catalog version's, to go on from.
  fromRun @2 :Text;     # Or a saved state.
  fromState @3 :Text;
  withOptimizer @4 :Bool;
}

struct AddExamples {
  run @0 :Text;
  sequences @1 :List(Training.TrainingSequence);
  forValidation @2 :Bool;
  last @3 :Bool;  # The job starts.
}

# It may be repeated, and may come before those with lower numbers.
struct AddOperation {
  run @0 :Text;
  number @1 :Int64;
  operation @2 :RunOperation;
}

# Answered with the result, or after some seconds without one.
struct AwaitResult {
  run @0 :Text;
  number @1 :Int64;
}

struct RunCommand {
  # `finish` ends the idle runs whose ids begin with `run`.
  enum Verb { show @0; cancel @1; finish @2; listStates @3; deleteState @4; }

  verb @0 :Verb;
  run @1 :Text;
  state @2 :Text;
}

# Jobs, newest first.
struct ListRuns {
  after @0 :Text;
  limit @1 :Int32;
  allTenants @2 :Bool;
}

# Newest first.
struct ListPoints {
  run @0 :Text;
  before @1 :Int64;
  limit @2 :Int32;
}

struct RunCall $Gen.root {
  tenant @0 :Text;
  body :union {
    createRun @1 :CreateRun;
    addExamples @2 :AddExamples;
    addOperation @3 :AddOperation;
    awaitResult @4 :AwaitResult;
    command @5 :RunCommand;
    listRuns @6 :ListRuns;
    listPoints @7 :ListPoints;
  }
}

struct RunAnswer $Gen.root {
  runs @0 :List(RunRecord);
  points @1 :List(RunPoint);
  states @2 :List(SavedState);
  more @3 :Bool;  # Of a list.
  result @4 :OperationResult $Gen.optional;
}
