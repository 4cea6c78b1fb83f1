# Calls about batch jobs; jobs.h says what each field means.
# Add fields at the end and never renumber: adjacent releases read each other, and a Pin is stored.
@0xe2d231283e21e6ae;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("lorafleet::wire::jobs");

struct File {
  id @0 :Text;
  name @1 :Text;
  purpose @2 :Text;
  bytes @3 :Int64;
  createdS @4 :Int64;
  expiresS @5 :Int64;
}

struct TokenCounts {
  prompt @0 :Int64;
  cached @1 :Int64;
  completion @2 :Int64;
}

struct Fault {
  line @0 :Int64;
  code @1 :Text;
  message @2 :Text;
}

struct Terms {
  inputFile @0 :Text;
  endpoint @1 :Text;
  windowS @2 :Int64;
  window @3 :Text;
  metadata @4 :Text;
  outputLifetimeS @5 :Int64;
}

struct Job {
  id @0 :Text;
  terms @1 :Terms;
  status @2 :UInt8;
  createdS @3 :Int64;
  stoppedS @4 :Int64;
  endedS @5 :Int64;
  total @6 :Int64;
  completed @7 :Int64;
  failed @8 :Int64;
  tokens @9 :TokenCounts;
  outputFile @10 :Text;
  errorFile @11 :Text;
  faults @12 :List(Fault);
}

struct Choice {
  id @0 :Int64;
  text @1 :Text;
}

struct PinnedAdapter {
  digest @0 :Text;
  strength @1 :Float32;
}

struct AloneAdapter {
  digest @0 :Text;
  vocab @1 :Int32;
  textFiles @2 :List(Text);
  textDigest @3 :Text;
  ownTokens @4 :Bool;
}

struct Pin {
  choice @0 :Int64;
  adapters @1 :List(PinnedAdapter);
  versions @2 :List(Text);
  alone @3 :AloneAdapter;
  errorStatus @4 :Int32;
  error @5 :Text;
}

struct IndexedLine {
  number @0 :Int64;
  offset @1 :Int64;
  length @2 :Int64;
  customId @3 :Text;
  choice @4 :Text;
}

struct Upload {
  file @0 :Text;
  bytes @1 :Data;
  lines @2 :List(IndexedLine);
  last @3 :Bool;
  name @4 :Text;
  lifetimeS @5 :Int64;
}

struct Page {
  after @0 :Text;
  limit @1 :Int32;
  oldestFirst @2 :Bool;
}

struct ListFiles {
  page @0 :Page;
  purpose @1 :Text;
}

struct ListJobs {
  page @0 :Page;
}

struct ReadContent {
  file @0 :Text;
  position @1 :Int64;
}

struct Command {
  verb @0 :UInt8;
  id @1 :Text;
}

struct BeginJob {
  terms @0 :Terms;
}

struct PinChoices {
  job @0 :Text;
  pins @1 :List(Pin);
}

struct Lease {
  capacity @0 :Int32;
  maxLineBytes @1 :Int64;
}

struct LeasedLine {
  job @0 :Text;
  tenant @1 :Text;
  endpoint @2 :Text;
  number @3 :Int64;
  length @4 :Int64;
  customId @5 :Text;
  pin @6 :Pin;
  text @7 :Data;
  more @8 :Bool;
}

struct Result {
  job @0 :Text;
  number @1 :Int64;
  kind @2 :UInt8;
  offset @3 :Int64;
  text @4 :Data;
  tokens @5 :TokenCounts;
}

struct Commit {
  results @0 :List(Result);
}

struct Call {
  tenant @0 :Text;
  union {
    upload @1 :Upload;
    listFiles @2 :ListFiles;
    listJobs @3 :ListJobs;
    readContent @4 :ReadContent;
    command @5 :Command;
    beginJob @6 :BeginJob;
    pinChoices @7 :PinChoices;
    lease @8 :Lease;
    commit @9 :Commit;
  }
}

struct Answer {
  id @0 :Text;
  files @1 :List(File);
  jobs @2 :List(Job);
  more @3 :Bool;
  choices @4 :List(Choice);
  bytes @5 :Data;
  position @6 :Int64;
  lines @7 :List(LeasedLine);
  droppedJobs @8 :List(Text);
}
