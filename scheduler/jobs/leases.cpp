// Deals lines out: evenly between tenants, and within a job one adapter after another.
#include "scheduler/jobs/leases.h"

#include <algorithm>
#include <set>

#include <spdlog/spdlog.h>

#include "base/error.h"

namespace lorafleet::scheduler {
namespace {

using namespace messages::jobs;

// Bounds the length of the lines that a gateway holds, as its capacity bounds their number.
constexpr int64_t kMaxHeldBytes = int64_t{16} << 20;
// Each further job that runs at once would keep more of the tenant's adapters in the pools.
constexpr int kJobsAtOnce = 4;
constexpr int kLinesInARow = 8;
constexpr int64_t kLineOverheadBytes = 1 << 10;  // Its ids and its pin, about.

}  // namespace

void Leases::set_jobs(std::vector<RunningJob> running) {
  std::map<int64_t, Open> former = std::exchange(jobs_, {});
  numbers_.clear();
  int64_t open_lines = 0;
  std::set<std::string> tenants;
  for (RunningJob& job : running) {
    tenants.insert(job.tenant);
    open_lines += job.open_lines;
    numbers_.emplace(job.id, job.number);
    Open& open = jobs_[job.number];
    if (auto kept = former.extract(job.number)) open = std::move(kept.mapped());
    open.job = std::move(job);
  }
  board_.open_lines = open_lines;
  tenants_ = static_cast<int>(tenants.size());
  for (const auto& [number, ended] : former) {
    for (const auto& [line, held] : ended.held) {
      release(held);
      Holder& holder = holders_.at(held.gateway);
      if (holder.sending && holder.sending->line.job == ended.job.id) holder.sending.reset();
      if (holder.dropped_jobs.empty() || holder.dropped_jobs.back() != ended.job.id)
        holder.dropped_jobs.push_back(ended.job.id);
    }
  }
}

void Leases::wait(Epoch gateway, messages::CallId call, const Lease& lease) {
  Holder& holder = holders_[gateway];
  if (holder.call) throw InputError("this gateway already waits for lines");
  holder.call = call;
  holder.lease = lease;
}

void Leases::on_gateway_down(Epoch gateway) {
  holders_.erase(gateway);
  for (auto& [number, open] : jobs_)
    std::erase_if(open.held, [&](const auto& entry) { return entry.second.gateway == gateway; });
}

Leases::Held* Leases::find(Epoch gateway, const Result& result) {
  const auto number = numbers_.find(result.job);
  if (number == numbers_.end()) return nullptr;
  std::map<int64_t, Held>& held = jobs_.at(number->second).held;
  const auto found = held.find(result.number);
  return found != held.end() && found->second.gateway == gateway ? &found->second : nullptr;
}

void Leases::release(const Held& held) {
  Holder& holder = holders_.at(held.gateway);
  for (Load* load : {&holder.load, &holder.by_tenant[held.tenant]})
    *load = {load->lines - 1, load->bytes - held.bytes};
}

std::vector<FinishedLine> Leases::gather(Epoch gateway, const Commit& commit) {
  std::vector<FinishedLine> finished;
  for (const Result& result : commit.results) {
    Held* held = find(gateway, result);
    if (held == nullptr || result.kind == Result::Kind::kRetry) continue;
    if (result.offset < 0 || result.offset > std::ssize(held->result))
      throw InputError("a piece of a result is missing");
    held->result.replace(result.offset, std::string::npos, result.text);
    if (result.kind == Result::Kind::kPiece) continue;
    finished.push_back({.job = numbers_.at(result.job),
                        .tenant = held->tenant,
                        .choice = held->choice,
                        .number = result.number,
                        .failed = result.kind == Result::Kind::kError,
                        .text = held->result,
                        .tokens = result.tokens});
  }
  return finished;
}

void Leases::settle(Epoch gateway, const Commit& commit) {
  for (const Result& result : commit.results) {
    const Held* held = find(gateway, result);
    if (held == nullptr || result.kind == Result::Kind::kPiece) continue;
    release(*held);
    Open& open = jobs_.at(numbers_.at(result.job));
    open.held.erase(result.number);
    if (result.kind == Result::Kind::kRetry) {
      ++board_.retried_lines;
      continue;
    }
    --open.job.open_lines;
    --board_.open_lines;
    ++(result.kind == Result::Kind::kError ? board_.failed_lines : board_.completed_lines);
  }
}

std::vector<Leases::Grant> Leases::grant() {
  std::vector<Grant> grants;
  for (auto& [gateway, holder] : holders_) {
    if (!holder.call) continue;
    Answer answer{.dropped_jobs = std::exchange(holder.dropped_jobs, {})};
    try {
      fill(gateway, holder, answer);
    } catch (const std::exception& error) {
      spdlog::error("cannot lease the lines of a job: {}", error.what());
    }
    if (answer.lines.empty() && answer.dropped_jobs.empty()) continue;
    grants.push_back({gateway, *std::exchange(holder.call, std::nullopt), std::move(answer)});
  }
  return grants;
}

void Leases::fill(Epoch gateway, Holder& holder, Answer& answer) {
  Open* open = nullptr;
  int taken = 0;
  for (int64_t room = messages::kChunkBytes; room > 0;) {
    if (!holder.sending) {
      if (taken++ % kLinesInARow == 0 || std::ssize(open->held) == open->job.open_lines ||
          !may_take(holder, open->job.tenant))
        open = next_job(holder);
      if (open == nullptr) return;
      lease_next(*open, gateway, holder);
    }
    const LeasedLine& piece = answer.lines.emplace_back(next_piece(*holder.sending, room));
    room -= std::ssize(piece.text) + kLineOverheadBytes;
    if (!piece.more) holder.sending.reset();
  }
}

// A tenant gets its part even of a gateway that is full, since the lines of others may wait there for any
// time.
bool Leases::may_take(const Holder& holder, const std::string& tenant) const {
  const auto knows_limits = [](const auto& entry) { return entry.second.lease.has_keys_file; };
  if (!tenant.empty() && !holder.lease.has_keys_file && std::ranges::any_of(holders_, knows_limits))
    return false;
  const auto is_within = [&](const Load& load, int parts) {
    return int64_t{load.lines} * parts < holder.lease.capacity && load.bytes * parts < kMaxHeldBytes;
  };
  const auto own = holder.by_tenant.find(tenant);
  return (is_within(holder.load, 1) ||
          is_within(own == holder.by_tenant.end() ? Load{} : own->second, tenants_)) &&
         !room_.is_over_quota(tenant);
}

// Of the tenant with the fewest lines out, the job with the fewest.
Leases::Open* Leases::next_job(const Holder& holder) {
  struct Tenant {
    size_t lines = 0;
    int candidates = 0;
    Open* best = nullptr;
  };
  std::map<std::string_view, Tenant> tenants;
  for (auto& [number, open] : jobs_) {
    Tenant& tenant = tenants[open.job.tenant];
    tenant.lines += open.held.size();
    if (std::ssize(open.held) == open.job.open_lines || ++tenant.candidates > kJobsAtOnce) continue;
    if (tenant.best == nullptr || open.held.size() < tenant.best->held.size()) tenant.best = &open;
  }
  const Tenant* next = nullptr;
  for (const auto& [name, tenant] : tenants) {
    if (tenant.best == nullptr || !may_take(holder, tenant.best->job.tenant)) continue;
    if (next == nullptr ||
        std::pair(tenant.lines, tenant.best->job.number) < std::pair(next->lines, next->best->job.number)) {
      next = &tenant;
    }
  }
  return next == nullptr ? nullptr : next->best;
}

// The job has a line that no gateway holds.
void Leases::lease_next(Open& open, Epoch gateway, Holder& holder) {
  const RunningJob& job = open.job;
  for (int pass = 0; pass < 2; ++pass, open.choice = 0) {
    auto rows = database_.query(
        "SELECT pending.choice AS choice, line, start, length, custom_id, pin "
        "FROM pending CROSS JOIN lines CROSS JOIN pins "
        "WHERE pending.job = ?1 AND (pending.choice, line) > (?2, ?3) AND file = ?4 AND number = line "
        "AND pins.job = ?1 AND pins.choice = pending.choice ORDER BY pending.choice, line",
        {job.number, open.choice, open.line, job.file});
    while (rows.next()) {
      open.choice = rows.integer("choice");
      open.line = rows.integer("line");
      if (open.held.contains(open.line)) continue;
      const int64_t length = rows.integer("length");
      const int64_t bytes = length > holder.lease.max_line_bytes ? 0 : length;
      holder.sending = {.line = {.job = job.id,
                                 .tenant = job.tenant,
                                 .endpoint = job.endpoint,
                                 .number = open.line,
                                 .length = length,
                                 .custom_id = rows.text("custom_id"),
                                 .pin = messages::decode<messages::jobs::Pin>(rows.text("pin"))},
                        .file = job.file_id,
                        .offset = rows.integer("start"),
                        .left = bytes};
      open.held.emplace(
          open.line, Held{.gateway = gateway, .tenant = job.tenant, .choice = open.choice, .bytes = bytes});
      for (Load* load : {&holder.load, &holder.by_tenant[job.tenant]})
        *load = {load->lines + 1, load->bytes + bytes};
      return;
    }
  }
  throw std::runtime_error("the stored lines of " + job.id + " disagree with its counts");
}

LeasedLine Leases::next_piece(Sending& sending, int64_t room) const {
  LeasedLine piece = sending.line;
  if (auto text = files_.read_input(sending.file, sending.offset, std::min(sending.left, room))) {
    piece.text = std::move(*text);
    sending.offset += std::ssize(piece.text);
    sending.left -= std::ssize(piece.text);
    piece.more = sending.left > 0;
  } else {
    piece.pin = {.error_status = 500, .error = "the scheduler's copy of the input file is damaged"};
  }
  return piece;
}

}  // namespace lorafleet::scheduler
