// Linked into every program of a sanitized build, since the tests start many with an empty environment.

// Reports go to files, because a test seldom reads what a server prints as it exits.
#define LORAFLEET_REPORT_TO "log_path=" LORAFLEET_REPORTS "/report:"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the runtimes look for these names.
extern "C" {

const char* __asan_default_options() { return LORAFLEET_REPORT_TO "allocator_may_return_null=1"; }

const char* __ubsan_default_options() { return LORAFLEET_REPORT_TO "print_stacktrace=1"; }

// To drop repeats, TSan would search a list of every address that raced, suppressed or not. Each word that
// ZeroMQ sends adds one, and its thread would stall for minutes on a few adapters.
const char* __tsan_default_options() {
  return LORAFLEET_REPORT_TO "allocator_may_return_null=1:suppress_equal_addresses=0";
}

// Only for libraries that are not ours. These are not instrumented, so their atomics are invisible.
// No rule names all of CAF, since that would cover our actors too.
const char* __tsan_default_suppressions() {
  return "race:libzmq.so\n"
         "race:libsodium.so\n"  // ZeroMQ's thread decrypts with it, in a buffer that it reuses.
         "race:caf::actor_system::~actor_system\n";
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
