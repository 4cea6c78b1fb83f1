// The usage service's calls and answers, to and from Cap'n Proto bytes.
#include "messages/wire.h"

#include <capnp/serialize.h>

#include <cstring>
#include <stdexcept>

#include "messages/usage.capnp.h"
#include "messages/usage.h"

namespace lorafleet::messages {
namespace {

capnp::Text::Reader text_of(const std::string& text) { return {text.c_str(), text.size()}; }
std::string get(capnp::Text::Reader from) { return {from.begin(), from.end()}; }

void put(wire::UsageKey::Builder to, const UsageKey& from) {
  to.setHourS(from.hour_s);
  to.setTenant(text_of(from.tenant));
  to.setAdapter(text_of(from.adapter));
}

UsageKey get(wire::UsageKey::Reader from) {
  return {from.getHourS(), get(from.getTenant()), get(from.getAdapter())};
}

void put(wire::UsageCounts::Builder to, const UsageCounts& from) {
  to.setRequests(from.requests);
  to.setPromptTokens(from.prompt_tokens);
  to.setCachedTokens(from.cached_tokens);
  to.setCompletionTokens(from.completion_tokens);
}

UsageCounts get(wire::UsageCounts::Reader from) {
  return {from.getRequests(), from.getPromptTokens(), from.getCachedTokens(), from.getCompletionTokens()};
}

void put(wire::UsageRow::Builder to, const UsageRow& from) {
  put(to.initKey(), from.key);
  put(to.initCounts(), from.counts);
}

UsageRow get(wire::UsageRow::Reader from) { return {get(from.getKey()), get(from.getCounts())}; }

void put(wire::UsageReport::Builder to, const UsageReport& from) {
  auto requests = to.initRequests(from.requests.size());
  for (size_t i = 0; i < from.requests.size(); ++i) {
    requests[i].setId(from.requests[i].id);
    put(requests[i].initRow(), from.requests[i].row);
  }
  to.setSettled(kj::arrayPtr(from.settled.data(), from.settled.size()));
}

UsageReport get(wire::UsageReport::Reader from) {
  UsageReport report;
  for (const auto request : from.getRequests())
    report.requests.push_back({request.getId(), get(request.getRow())});
  for (const uint64_t id : from.getSettled()) report.settled.push_back(id);
  return report;
}

void put(wire::UsageQuery::Builder to, const UsageQuery& from) {
  put(to.initFrom(), from.from);
  to.setStartS(from.start_s);
  to.setEndS(from.end_s);
  if (from.tenant) to.setTenant(text_of(*from.tenant));
  if (from.adapter) to.setAdapter(text_of(*from.adapter));
  to.setLimit(from.limit);
}

UsageQuery get(wire::UsageQuery::Reader from) {
  UsageQuery query{.from = get(from.getFrom()),
                   .start_s = from.getStartS(),
                   .end_s = from.getEndS(),
                   .limit = from.getLimit()};
  if (from.hasTenant()) query.tenant = get(from.getTenant());
  if (from.hasAdapter()) query.adapter = get(from.getAdapter());
  return query;
}

UsageCall get(wire::UsageCall::Reader from) {
  if (from.isReport()) return get(from.getReport());
  return get(from.getQuery());
}

UsagePage get(wire::UsagePage::Reader from) {
  UsagePage page{.total = get(from.getTotal())};
  for (const auto row : from.getRows()) page.rows.push_back(get(row));
  if (from.hasNext()) page.next = get(from.getNext());
  return page;
}

std::string bytes_of(capnp::MessageBuilder& builder) {
  const auto words = capnp::messageToFlatArray(builder);
  return {words.asChars().begin(), words.asChars().size()};
}

template <class Root>
auto read(std::string_view bytes) {
  const auto damaged = [] { return std::runtime_error("a message about usage is damaged"); };
  if (bytes.empty() || bytes.size() % sizeof(capnp::word) != 0) throw damaged();
  auto words = kj::heapArray<capnp::word>(bytes.size() / sizeof(capnp::word));
  std::memcpy(words.asBytes().begin(), bytes.data(), bytes.size());
  try {
    capnp::FlatArrayMessageReader reader(words, {.traversalLimitInWords = 4 * words.size()});
    return get(reader.getRoot<Root>());
  } catch (const kj::Exception&) {
    throw damaged();
  }
}

}  // namespace

std::string encode_usage(const UsageCall& call) {
  capnp::MallocMessageBuilder builder;
  auto root = builder.initRoot<wire::UsageCall>();
  if (const auto* report = std::get_if<UsageReport>(&call)) {
    put(root.initReport(), *report);
  } else {
    put(root.initQuery(), std::get<UsageQuery>(call));
  }
  return bytes_of(builder);
}

std::string encode_usage(const UsagePage& page) {
  capnp::MallocMessageBuilder builder;
  auto root = builder.initRoot<wire::UsagePage>();
  auto rows = root.initRows(page.rows.size());
  for (size_t i = 0; i < page.rows.size(); ++i) put(rows[i], page.rows[i]);
  put(root.initTotal(), page.total);
  if (page.next) put(root.initNext(), *page.next);
  return bytes_of(builder);
}

UsageCall decode_usage_call(std::string_view bytes) { return read<wire::UsageCall>(bytes); }

UsagePage decode_usage_page(std::string_view bytes) { return read<wire::UsagePage>(bytes); }

}  // namespace lorafleet::messages
