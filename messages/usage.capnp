# The body of a ServiceCall to the usage service, and of its answer. usage.h says what each field means.
# Add fields at the end and never renumber, so that adjacent releases can read each other.
@0xd3b1f6a27c5e9048;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("lorafleet::wire");

struct UsageKey {
  hourS @0 :Int64;
  tenant @1 :Text;
  adapter @2 :Text;
}

struct UsageCounts {
  requests @0 :Int64;
  promptTokens @1 :Int64;
  cachedTokens @2 :Int64;
  completionTokens @3 :Int64;
}

struct UsageRow {
  key @0 :UsageKey;
  counts @1 :UsageCounts;
}

struct RequestUsage {
  id @0 :UInt64;
  row @1 :UsageRow;
}

struct UsageReport {
  requests @0 :List(RequestUsage);
  settled @1 :List(UInt64);
}

struct UsageQuery {
  from @0 :UsageKey;
  startS @1 :Int64;
  endS @2 :Int64;
  tenant @3 :Text;   # Null for any.
  adapter @4 :Text;  # Null for any.
  limit @5 :Int32;
}

struct UsageCall {
  union {
    report @0 :UsageReport;
    query @1 :UsageQuery;
  }
}

struct UsagePage {
  rows @0 :List(UsageRow);
  total @1 :UsageCounts;
  next @2 :UsageKey;  # Null on the last page.
}
