# Messages between the scheduler and a worker about training. A worker answers each TrainingWork, and one is under way
# at a time.
#
# The data folder holds encoded LoraShapes, Losses, AdamWs and TrainingSequences, so those may only be added to.
@0x9f3c7a51e8d2b604;

using Cxx = import "/capnp/c++.capnp";
using Gen = import "/messages/wire/annotations.capnp";
$Cxx.namespace("lorafleet::wire");
$Gen.includes(["model/training.h"]);

struct LoraShape $Gen.existing("model::LoraShape") {
  rank @0 :Int32;
  alpha @1 :Float32;
  targets @2 :List(Text);
}

enum LossKind $Gen.existing("model::LossKind") { crossEntropy @0; importanceSampling @1; ppo @2; cispo @3; }

struct Loss $Gen.existing("model::Loss") {
  kind @0 :LossKind;
  low @1 :Float32;
  high @2 :Float32;
}

struct AdamW $Gen.existing("model::AdamW") {
  rate @0 :Float32;
  beta1 @1 :Float32;
  beta2 @2 :Float32;
  epsilon @3 :Float32;
  weightDecay @4 :Float32;
  clipNorm @5 :Float32;
}

# Position i predicts targets[i]. The lists are as long as each other, but the last may be empty.
struct TrainingSequence $Gen.root {
  tokens @0 :List(Int32);
  targets @1 :List(Int32);
  weights @2 :List(Float32);
  sampled @3 :List(Float32);  # The sampler's log-probabilities.
}

# Some positions of a sequence. A sequence that is longer than a step has the steps to itself, and is cut at multiples
# of their rows. Its pieces go forward in order. For a backward pass, they then come again from the last to the first.
struct TrainingPiece {
  enum Pass { fill @0; score @1; learn @2; }  # Each does what the one before does, and more.

  sequence @0 :TrainingSequence;
  position @1 :Int32;
  rows @2 :Int32;
  pass @3 :Pass;
}

struct RunStart {
  shape @0 :LoraShape;
  seed @1 :UInt64;
}

struct RunUpdate {
  adam @0 :AdamW;
  step @1 :Int64;  # From 1.
}

# What one run does, in the order of the fields.
struct RunWork {
  run @0 :UInt64;
  firstPage @1 :Int32;                 # It holds neighbouring pages from here on.
  start @2 :RunStart $Gen.optional;    # Gives it fresh weights, and zeros for the rest.
  offset @3 :UInt64;                   # In its state, for the next two.
  write @4 :Data;
  readBytes @5 :UInt64;
  update @6 :RunUpdate $Gen.optional;
  loss @7 :Loss;
  pieces @8 :List(TrainingPiece);
}

struct TrainingWork {
  runs @0 :List(RunWork);  # All that the replica holds. It forgets any other.
  firstPage @1 :Int32;     # Of the workspace.
  workspace @2 :Int32;     # Its place in Register.workspacePages.
}

struct RunOutcome {
  error @0 :Text;
  bytes @1 :Data;
  gradientNorm @2 :Float64;
  logprobs @3 :List(Float32);  # For each row of the pieces that score or learn; 0 without a target.
}

struct TrainingResult {
  runs @0 :List(RunOutcome);  # One for each of the work's.
  pausedUs @1 :Int64;         # How long it stood still for the steps of requests.
}
