# What gateways tell and ask the scheduler's usage service, in the body of a ServiceCall.
@0xd3b1f6a27c5e9048;

using Cxx = import "/capnp/c++.capnp";
using Gen = import "/messages/wire/annotations.capnp";
$Cxx.namespace("lorafleet::wire");

struct UsageKey $Gen.ordered {
  hourS @0 :Int64;   # The Unix time at which the hour begins.
  tenant @1 :Text;   # Empty for an operator.
  adapter @2 :Text;  # Empty for the base. A stack's names are sorted, and joined by commas.
  versions @3 :Text;  # The same with NAME@VERSION. Empty in a sum over versions, and in rows of schema 1.
}

struct UsageCounts {
  requests @0 :Int64;
  promptTokens @1 :Int64;
  cachedTokens @2 :Int64;  # Those of the prompt's that the prefix cache held.
  completionTokens @3 :Int64;
}

struct UsageRow {
  key @0 :UsageKey;
  counts @1 :UsageCounts;
}

# All that one request has used so far, so that reporting it twice counts it once.
struct RequestUsage {
  id @0 :UInt64;
  row @1 :UsageRow;
}

# Answered with no bytes once it is on disk.
struct UsageReport {
  requests @0 :List(RequestUsage);
  settled @1 :List(UInt64);  # Ids that will not be reported again.
}

# Answered with a UsagePage.
struct UsageQuery {
  from @0 :UsageKey;  # The page begins here.
  startS @1 :Int64;   # It takes the hours that overlap [startS, endS).
  endS @2 :Int64 = 9223372036854775807;
  tenant @3 :Text $Gen.optional;
  adapter @4 :Text $Gen.optional;  # NAME or NAME@VERSION. Also takes the stacks that hold it.
  limit @5 :Int32;
  byVersion @6 :Bool;
}

struct UsageCall $Gen.root {
  union {
    report @0 :UsageReport;
    query @1 :UsageQuery;
  }
}

struct UsagePage $Gen.root {
  rows @0 :List(UsageRow);  # By key.
  total @1 :UsageCounts;    # Of all pages.
  next @2 :UsageKey $Gen.optional;
}
