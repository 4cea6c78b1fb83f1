// A listing that fits one piece is an ordinary reply, and a longer one is streamed.
#include "gateway/routes/listing.h"

#include <fmt/format.h>

#include <climits>
#include <memory>
#include <utility>

#include "gateway/api/json_text.h"
#include "gateway/jobs/client.h"
#include "gateway/routes/adapters_json.h"

namespace lorafleet::gateway {
namespace {

constexpr size_t kEntriesPerPiece = 128;

struct ListingWriter : std::enable_shared_from_this<ListingWriter> {
  ListingWriter(const Services& services, const Call& call, const messages::jobs::Page& page)
      : link(services.link),
        exchange(call.exchange),
        resume(call.resume),
        last_id(page.after),
        left(page.limit) {
    range = {.tenant = call.caller.tenant, .after = {.name = last_id}, .count = kEntriesPerPiece};
  }

  void start(Listing given) {
    listing = std::move(given);
    range.of = listing.of;
    const size_t colon = last_id.find(':');
    if (range.of == CatalogMirror::Range::Of::kEveryTenant && colon != std::string::npos)
      range.after = {last_id.substr(0, colon), last_id.substr(colon + 1)};
    auto item = std::ranges::find(listing.first_items, last_id, &Listing::Item::id);
    if (item != listing.first_items.end()) {
      range.after = {};
      ++item;
    } else if (last_id.empty()) {
      item = listing.first_items.begin();
    }
    for (; item != listing.first_items.end() && left > 0; ++item) add(item->json, item->id);
    has_more = item != listing.first_items.end();
    go_on();
  }

  void go_on() {
    resume([self = shared_from_this()] { self->write_piece(); });
  }

  void add(const std::string& item, std::string id) {
    text += (std::exchange(has_items, true) ? "," : "") + item;
    last_id = std::move(id);
    --left;
  }

  void write_piece() {
    const std::vector<messages::CatalogEntry> entries = link.copy_entries(range);
    for (const messages::CatalogEntry& entry : entries) {
      const std::string item = listing.item_of(entry);
      has_more = has_more || (!item.empty() && left == 0);
      if (has_more) break;
      range.after = {entry.tenant, entry.name};
      const bool with_tenant = range.of == CatalogMirror::Range::Of::kEveryTenant && !entry.tenant.empty();
      if (!item.empty()) add(item, with_tenant ? entry.tenant + ":" + entry.name : entry.name);
    }
    const bool is_last = has_more || entries.size() < range.count;
    if (is_last)
      text +=
          fmt::format(R"(],"has_more":{},"last_id":{}}})", has_more, text_or_null(has_items ? last_id : ""));
    const http::Response piece = json_response(std::exchange(text, {}));
    if (std::exchange(streaming, true)) {
      exchange->write(piece.body);
    } else if (is_last) {
      return exchange->reply(piece);
    } else {
      exchange->start_stream(piece);
    }
    if (is_last) return exchange->finish();
    exchange->when_written([self = shared_from_this()] { self->go_on(); });
  }

  const RelayThread& link;
  std::shared_ptr<http::Exchange> exchange;
  std::function<void(std::function<void()>)> resume;
  Listing listing;
  CatalogMirror::Range range;
  std::string last_id;
  int left;
  std::string text = R"({"object":"list","data":[)";
  bool has_items = false;
  bool has_more = false;
  bool streaming = false;
};

}  // namespace

std::function<void(Listing)> prepare_listing(const Services& services, const Call& call) {
  return [writer = std::make_shared<ListingWriter>(services, call, page_of(call, INT_MAX, INT_MAX))](
             Listing listing) { writer->start(std::move(listing)); };
}

}  // namespace lorafleet::gateway
