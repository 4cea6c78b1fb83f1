# Calls about batch jobs and their files. Each is the body of a ServiceCall, and an Answer is its reply's bytes.
# Times are Unix seconds, and 0 is never.
#
# The data folder holds encoded Pins and the numbers of Status, so those may only be added to.
@0xe2d231283e21e6ae;

using Cxx = import "/capnp/c++.capnp";
using Gen = import "/messages/wire/annotations.capnp";
using Model = import "/messages/sampling.capnp";
$Cxx.namespace("lorafleet::wire::jobs");

$Gen.includes(["messages/requests.gen.h"]);

struct File {
  id @0 :Text;
  name @1 :Text;
  purpose @2 :Text;
  bytes @3 :Int64;
  createdS @4 :Int64;
  expiresS @5 :Int64;
  tenant @6 :Text;
}

enum Status {
  draft @0;  # Its adapters are being pinned, and no client knows of it.
  running @1;
  cancelling @2;
  expiring @3;
  completed @4;
  cancelled @5;
  expired @6;
  failed @7;
}

struct TokenCounts {
  prompt @0 :Int64;
  cached @1 :Int64;
  completion @2 :Int64;
}

# Why a whole job is refused.
struct Fault {
  line @0 :Int64;  # 0 for the file.
  code @1 :Text;
  message @2 :Text;
}

# What a client asks of a new job.
struct Terms {
  inputFile @0 :Text;
  endpoint @1 :Text;
  windowS @2 :Int64;
  window @3 :Text;    # As the client wrote it.
  metadata @4 :Text;  # JSON.
  outputLifetimeS @5 :Int64;
}

struct Job {
  id @0 :Text;
  terms @1 :Terms;
  status @2 :Status;
  createdS @3 :Int64;
  stoppedS @4 :Int64;  # When it ceased to run lines.
  endedS @5 :Int64;
  total @6 :Int64;
  completed @7 :Int64;
  failed @8 :Int64;
  tokens @9 :TokenCounts;
  outputFile @10 :Text;
  errorFile @11 :Text;
  faults @12 :List(Fault);
  tenant @13 :Text;
}

# One distinct `model` and `adapters` among a file's lines.
struct Choice {
  id @0 :Int64;
  text @1 :Text;  # JSON; empty for lines that cannot be read.
}

struct PinnedAdapter $Gen.existing("messages::AdapterChoice") {
  digest @0 :Text;
  strength @1 :Float32;
  owner @2 :Text;
}

# The adapter of a choice that names just one, with what its ContentSummary says of its tokenizer and template.
struct AloneAdapter {
  digest @0 :Text;
  vocab @1 :Int32;
  textFiles @2 :List(Text);
  textDigest @3 :Text;
  ownTokens @4 :Bool;
  task @5 :Model.TaskSpec;
}

# What a choice meant when its job was submitted.
struct Pin $Gen.root {
  choice @0 :Int64;
  adapters @1 :List(PinnedAdapter);
  versions @2 :List(Text);
  alone @3 :AloneAdapter $Gen.optional;
  errorStatus @4 :Int32;  # If it meant nothing that can run.
  error @5 :Text;
  needsKey @6 :Bool;  # A key of the tenant's own made the job, so its lines wait while the tenant has none.
}

# Where a line that is not blank lies in its file.
struct IndexedLine {
  number @0 :Int64;  # From 1, blank lines too.
  offset @1 :Int64;
  length @2 :Int64;
  customId @3 :Text;  # As a JSON string; empty if it has none that can be read.
  choice @4 :Text;
}

# ---- Calls for a client

# Appends to a file. A refusal or the end of the epoch discards it. Answered with its id, or with the file.
struct Upload {
  file @0 :Text;  # Empty begins one.
  bytes @1 :Data;
  lines @2 :List(IndexedLine);
  last @3 :Bool;
  name @4 :Text;  # This and the rest count only in the last.
  lifetimeS @5 :Int64;
  forTraining @6 :Bool;
}

struct Page {
  after @0 :Text;   # An id.
  limit @1 :Int32;  # Fewer may come.
  oldestFirst @2 :Bool;
  allTenants @3 :Bool;
}

struct ListFiles {
  page @0 :Page;
  purpose @1 :Text;  # Empty for any.
}

struct ListJobs {
  page @0 :Page;
}

# Answered with bytes and the next position, or with no bytes at the end.
struct ReadContent {
  file @0 :Text;
  position @1 :Int64;
}

struct Command {
  # `abandon` discards an upload or a draft.
  enum Verb { showFile @0; deleteFile @1; showJob @2; cancelJob @3; abandon @4; }

  verb @0 :Verb;
  id @1 :Text;
}

# This and the next are answered with a draft's id and its next choices, or with the job once all are pinned.
struct BeginJob {
  terms @0 :Terms;
}

struct PinChoices {
  job @0 :Text;
  pins @1 :List(Pin);
}

# ---- Calls of a gateway that runs lines

# Answered once there are lines to run or jobs to drop, however long that takes. One may wait at a time.
# Leases end with the epoch.
struct Lease {
  capacity @0 :Int32;      # The lines that the gateway wants to hold, those of earlier calls too.
  maxLineBytes @1 :Int64;  # A longer one comes without its text.
  hasKeysFile @2 :Bool;    # Only such a gateway knows the tenants' limits.
}

# A long line is spread over consecutive answers.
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

# A long result is spread over consecutive commits.
struct Result {
  enum Kind { piece @0; output @1; error @2; retry @3; }

  job @0 :Text;
  number @1 :Int64;
  kind @2 :Kind;
  offset @3 :Int64;  # Of `text` in the whole.
  text @4 :Data;     # A line of the output or the error file.
  tokens @5 :TokenCounts;
}

# Ends the leases of its lines. It may be repeated after a refusal.
struct Commit {
  results @0 :List(Result);
}

struct Call $Gen.root {
  tenant @0 :Text;
  body :union {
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

struct Answer $Gen.root {
  id @0 :Text;
  files @1 :List(File);
  jobs @2 :List(Job);
  more @3 :Bool;  # Of a list.
  choices @4 :List(Choice);
  bytes @5 :Data;
  position @6 :Int64;
  lines @7 :List(LeasedLine);
  droppedJobs @8 :List(Text);  # Their leases have ended.
}
