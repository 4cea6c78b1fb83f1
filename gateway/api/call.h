// What a route is given. A route runs on a preparation thread, and leaves the rest to the relay's.
#pragma once

#include <atomic>
#include <memory>
#include <string_view>

#include "base/threads/fair_queue.h"
#include "gateway/link/relay_thread.h"
#include "gateway/tenants/byte_budget.h"
#include "gateway/tenants/caller.h"
#include "http/exchange.h"

namespace lorafleet::gateway {

class Keyring;
class RequestLog;
class SampleFutures;
class TextCache;

// What all routes share. It outlives them.
struct Services {
  const config::GatewaySettings& settings;
  std::shared_ptr<const ServedModel> model;  // The base.
  Metrics& metrics;
  RelayThread& link;
  TextCache& texts;
  const Keyring& keys;
  FairQueue& job_tasks;  // Reads the files and lines of jobs, so that they delay no other request.
  FairQueue& fetches;    // Of images.
  SampleFutures& samples;
  std::shared_ptr<ByteBudget> replies;   // Those that are being gathered, or wait for their readers.
  std::atomic<bool> is_private = false;  // The gateway listens on loopback and has no key.
  std::atomic<bool> draining = false;
};

struct Call {
  http::Request request;
  std::shared_ptr<http::Exchange> exchange;
  Time arrival;
  // From any thread: goes on with the route on a preparation thread, where it may throw as the route may.
  std::function<void(std::function<void()>)> resume;
  Caller caller;
  std::string trace;                // The request's id.
  std::shared_ptr<RequestLog> log;  // Null for no line.
  bool background = false;          // A job's line.
  // If set, it resolves names in place of the catalog, on the relay's thread. It may throw as the route may.
  std::function<ResolvedAdapters(const ModelChoice&)> pinned;
};

struct Route {
  std::string_view method;
  std::string_view path;                        // One that ends in '/' is a prefix, unless it is the root.
  void (*serve)(const Services&, const Call&);  // May throw, if it has not answered.
  Role role = Role::kUser;                      // The least that it takes.
  bool streams_body = false;
  bool generates = false;  // So it counts towards the rate limits.
  bool needs_key = true;
};

inline constexpr size_t kMaxNameBytes = 256;
inline constexpr size_t kMaxPathBytes = 4096;

// A `resume` for a call that the gateway makes itself.
std::function<void(std::function<void()>)> resume_among_jobs(const Services& services, std::string tenant,
                                                             std::shared_ptr<http::Exchange> exchange);

Field body_of(const Services& services, const Call& call);
// A string that is not empty and has no control characters.
std::string read_line(const Field& field, size_t max_bytes);

// For a reply of any size. Throws a 429 if too many of the tenant's replies wait for their readers.
void reply_within_budget(const Services& services, const std::string& tenant, http::Exchange& exchange,
                         const http::Response& response);

// Answers on the relay's thread, once `wait` has brought what `answer` reads up to date.
void answer_after(void (Relay::*wait)(Relay::Done, Time), const Services& services, const Call& call,
                  std::function<http::Response(const Relay&)> answer);
// Sends the change to the scheduler, and answers with the line that comes back.
void change_catalog(const Services& services, const Call& call, Relay::AdapterCall change);

}  // namespace lorafleet::gateway
