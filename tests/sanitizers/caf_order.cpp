// Tells ThreadSanitizer what CAF's atomics order, since the system's build of CAF is not instrumented. Each
// function here takes the place of one of CAF's, and calls it. Suppressing CAF instead would cover our
// actors.
#include <dlfcn.h>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the runtime's names.
extern "C" void __tsan_acquire(void* address);
extern "C" void __tsan_release(void* address);
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

#define LORAFLEET_ENQUEUE_ARGUMENTS \
  "7enqueueESt10unique_ptrINS_15mailbox_elementENS_6detail8disposerEEPNS_14execution_unitE"
#define LORAFLEET_ENQUEUE "_ZN3caf15scheduled_actor" LORAFLEET_ENQUEUE_ARGUMENTS
#define LORAFLEET_ENQUEUE_BLOCKING "_ZN3caf14blocking_actor" LORAFLEET_ENQUEUE_ARGUMENTS
#define LORAFLEET_ACTIVATE "_ZN3caf15scheduled_actor8activateEPNS_14execution_unitE"
#define LORAFLEET_REACTIVATE "_ZN3caf15scheduled_actor10reactivateERNS_15mailbox_elementE"
#define LORAFLEET_VISIT "_ZN3caf14blocking_actor15mailbox_visitorclERNS_15mailbox_elementE"
#define LORAFLEET_BOUNCE "_ZNK3caf6detail20sync_request_bouncerclERKNS_15mailbox_elementE"
#define LORAFLEET_DEREF "_ZNK3caf11ref_counted5derefEv"
#define LORAFLEET_RELEASE "_ZN3caf21intrusive_ptr_releaseEPNS_19actor_control_blockE"
#define LORAFLEET_RELEASE_WEAK "_ZN3caf26intrusive_ptr_release_weakEPNS_19actor_control_blockE"

namespace lorafleet::caf_order {
namespace {

template <auto* kOurs>
auto* theirs(const char* symbol) {
  static auto* const found = reinterpret_cast<decltype(kOurs)>(dlsym(RTLD_NEXT, symbol));
  return found;
}

// Whoever drops the last reference has seen all that the others did.
void before_unreferencing(void* counted) {
  __tsan_release(counted);
  __tsan_acquire(counted);
}

}  // namespace

// A unique_ptr is passed by its address.
void enqueue(void* actor, void** message, void* unit) asm(LORAFLEET_ENQUEUE);
void enqueue(void* actor, void** message, void* unit) {
  __tsan_release(*message);
  theirs<enqueue>(LORAFLEET_ENQUEUE)(actor, message, unit);
}

void enqueue_blocking(void* actor, void** message, void* unit) asm(LORAFLEET_ENQUEUE_BLOCKING);
void enqueue_blocking(void* actor, void** message, void* unit) {
  __tsan_release(*message);
  theirs<enqueue_blocking>(LORAFLEET_ENQUEUE_BLOCKING)(actor, message, unit);
}

// An actor may make its behaviour on one thread, and take its first message on another.
bool activate(void* actor, void* unit) asm(LORAFLEET_ACTIVATE);
bool activate(void* actor, void* unit) {
  __tsan_acquire(actor);
  const bool alive = theirs<activate>(LORAFLEET_ACTIVATE)(actor, unit);
  __tsan_release(actor);
  return alive;
}

// An actor takes one message at a time, on whichever thread.
int reactivate(void* actor, void* message) asm(LORAFLEET_REACTIVATE);
int reactivate(void* actor, void* message) {
  __tsan_acquire(actor);
  __tsan_acquire(message);
  const int result = theirs<reactivate>(LORAFLEET_REACTIVATE)(actor, message);
  __tsan_release(actor);
  return result;
}

int visit(void* visitor, void* message) asm(LORAFLEET_VISIT);
int visit(void* visitor, void* message) {
  __tsan_acquire(message);
  return theirs<visit>(LORAFLEET_VISIT)(visitor, message);
}

// An actor that exits takes its unread messages from the mailbox, and frees them.
void bounce(void* bouncer, void* message) asm(LORAFLEET_BOUNCE);
void bounce(void* bouncer, void* message) {
  __tsan_acquire(message);
  theirs<bounce>(LORAFLEET_BOUNCE)(bouncer, message);
}

void deref(void* counted) asm(LORAFLEET_DEREF);
void deref(void* counted) {
  before_unreferencing(counted);
  theirs<deref>(LORAFLEET_DEREF)(counted);
}

void release(void* actor) asm(LORAFLEET_RELEASE);
void release(void* actor) {
  before_unreferencing(actor);
  theirs<release>(LORAFLEET_RELEASE)(actor);
}

void release_weak(void* actor) asm(LORAFLEET_RELEASE_WEAK);
void release_weak(void* actor) {
  before_unreferencing(actor);
  theirs<release_weak>(LORAFLEET_RELEASE_WEAK)(actor);
}

}  // namespace lorafleet::caf_order
