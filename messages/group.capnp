# How the nodes of one replica find each other: each sends the scheduler a join, and gets one answer.
@0xc3d1a7e25b94f608;

using Cxx = import "/capnp/c++.capnp";
using Gen = import "/messages/wire/annotations.capnp";
$Cxx.namespace("lorafleet::wire");

# Something that all nodes must have in common.
struct GroupTerm {
  name @0 :Text;  # Mostly a flag.
  value @1 :Text;
}

# Where node 0 listens for the others, and what they must say there.
struct MeetingPlace {
  host @0 :Text;
  port @1 :UInt16;
  secret @2 :Text;
}

struct GroupJoin $Gen.root {
  group @0 :Text;
  nodes @1 :Int32;
  nodeRank @2 :Int32;
  terms @3 :List(GroupTerm);
  place @4 :MeetingPlace;  # From node 0 alone.
}

# Comes once all nodes have joined, or the node is refused.
struct GroupAnswer $Gen.root {
  refusal @0 :Text;
  place @1 :MeetingPlace;
}
