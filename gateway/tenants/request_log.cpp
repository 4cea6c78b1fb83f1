// Names requests, and logs how each ended.
#include "gateway/tenants/request_log.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>

#include "base/logging.h"
#include "gateway/api/error.h"
#include "gateway/api/json_text.h"

namespace lorafleet::gateway {
namespace {

constexpr size_t kMaxTraceBytes = 128;

bool is_plain(unsigned char letter) {
  return std::isalnum(letter) != 0 || std::string_view("-_.:/+=").find(letter) != std::string_view::npos;
}

}  // namespace

std::string trace_of(const http::Request& request) {
  const std::string_view given = request.header("x-request-id");
  if (!given.empty() && given.size() <= kMaxTraceBytes && std::ranges::all_of(given, is_plain))
    return std::string(given);
  std::random_device device;
  return fmt::format("req-{:08x}{:08x}{:08x}", device(), device(), device());
}

RequestLog::RequestLog(const http::Request& request, std::string trace, std::string tenant)
    : target_(json_string(clipped(request.method + " " + request.path))),
      trace_(std::move(trace)),
      tenant_(std::move(tenant)),
      status_(kClientClosed) {
  fields_.request_id(trace_)
      .text("method", clipped(request.method))
      .text("path", clipped(request.path))
      .text("tenant", tenant_);
}

RequestLog::~RequestLog() {  // NOLINT(bugprone-exception-escape): only if memory has run out.
  const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - arrival_;
  fields_.number("status", status_).json("ms", fmt::format("{:.1f}", taken.count())).add(outcome_);
  log_with(fields_, spdlog::level::info, "{} status={} ms={:.1f}{}{}{}", target_, status_, taken.count(),
           tenant_.empty() ? "" : " tenant=", tenant_, details_);
}

void RequestLog::set_status(int status) {
  const std::lock_guard lock(mutex_);
  status_ = status;
}

void RequestLog::set_outcome(int status, std::string details, const LogFields& fields) {
  const std::lock_guard lock(mutex_);
  status_ = status;
  details_ = " " + std::move(details);
  outcome_ = fields;
}

}  // namespace lorafleet::gateway
