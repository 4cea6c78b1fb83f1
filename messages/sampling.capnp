# The wire form of the types in model/sampling.h and model/task.h, which say what each field means.
@0xe8a35c7d41b9f602;

using Cxx = import "/capnp/c++.capnp";
using Gen = import "/messages/wire/annotations.capnp";
$Cxx.namespace("lorafleet::wire");

$Gen.includes(["model/sampling.h", "model/task.h"]);

struct TokenValue $Gen.existing("model::TokenValue") {
  token @0 :Int32;
  value @1 :Float32;
}

struct Sampling $Gen.existing("model::Sampling") {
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
  allowedTokens @13 :List(Int32);
  barredSequences @14 :List(Int32);
  processedLogprobs @15 :Bool;
}

struct ScoredToken $Gen.existing("model::ScoredToken") {
  token @0 :Int32;
  logprob @1 :Float32;
  top @2 :List(TokenValue);
  rank @3 :Int32;
}

# The data folder holds encoded TaskSpecs, so that and its enums may only be added to.
enum TaskKind $Gen.existing("model::TaskKind") { generate @0; classify @1; embed @2; }
enum Pooling $Gen.existing("model::Pooling") { none @0; last @1; mean @2; weightedMean @3; }
enum ScoreActivation $Gen.existing("model::ScoreActivation") { softmax @0; sigmoid @1; none @2; }

struct TaskSpec $Gen.existing("model::TaskSpec") {
  kind @0 :TaskKind;
  labels @1 :List(Text);
  activation @2 :ScoreActivation;
  padToken @3 :Int32 = -1;
  pooling @4 :Pooling;
  normalized @5 :Bool = true;
  prefix @6 :Text;
  invocation @7 :List(Int32);
}

struct ImageSpan $Gen.existing("model::ImageSpan") {
  position @0 :Int32;
  rows @1 :Int32;
  cols @2 :Int32;
}
