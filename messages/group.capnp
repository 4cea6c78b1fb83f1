# The bodies of a GroupMessage. group.h says what each field means.
@0xc3d1a7e25b94f608;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("lorafleet::wire");

struct GroupTerm {
  name @0 :Text;
  value @1 :Text;
}

struct MeetingPlace {
  host @0 :Text;
  port @1 :UInt16;
  secret @2 :Text;
}

struct GroupJoin {
  group @0 :Text;
  nodes @1 :Int32;
  nodeRank @2 :Int32;
  terms @3 :List(GroupTerm);
  place @4 :MeetingPlace;
}

struct GroupAnswer {
  refusal @0 :Text;
  place @1 :MeetingPlace;
}
