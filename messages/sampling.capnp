# The wire form of the types in model/sampling.h, which says what each field means.
@0xe8a35c7d41b9f602;

using Cxx = import "/capnp/c++.capnp";
using Gen = import "/messages/wire/annotations.capnp";
$Cxx.namespace("lorafleet::wire");

$Gen.includes(["model/sampling.h"]);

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
