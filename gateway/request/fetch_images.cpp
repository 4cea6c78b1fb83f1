// Downloads have threads of their own, so that a slow host holds up no request without images.
#include "gateway/request/fetch_images.h"

#include <fmt/format.h>
#include <strings.h>

#include "base/strings/base64.h"
#include "gateway/api/error.h"
#include "gateway/api/json_text.h"
#include "gateway/request/images.h"
#include "http/download.h"

namespace lorafleet::gateway {
namespace {

constexpr int kFetchSeconds = 10;  // For all of a request's images.

bool is_remote(const Field& url) {
  return url.text()->starts_with("http://") || url.text()->starts_with("https://");
}

// `room` is the bytes that the request's images may still take.
std::string fetch_file(const Field& url, const config::GatewaySettings& settings, Time deadline,
                       uint64_t& room) {
  const auto check_time = [deadline] {
    if (Time::clock::now() > deadline) throw InputError(fmt::format("it took more than {} s", kFetchSeconds));
  };
  const auto check_host = [&](const std::string& host) {
    check_time();
    const auto is_it = [&](const std::string& allowed) {
      return strcasecmp(allowed.c_str(), host.c_str()) == 0;
    };
    if (std::ranges::none_of(settings.allowed_media_domains, is_it))
      throw InputError(
          fmt::format("the host {} is not among --allowed-media-domains", json_string(clipped(host))));
  };
  std::string file;
  const auto take = [&](std::span<const std::byte> bytes) {
    check_time();
    if (bytes.size() > room)
      throw InputError(fmt::format("the images are over the limit of {} bytes", settings.max_body_bytes));
    room -= bytes.size();
    file.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  };
  try {
    const http::DownloadSource source{
        .url = std::string(*url.text()), .timeout_s = kFetchSeconds, .check_host = check_host};
    if (const int status = http::Downloader().get(source, 0, take).status; status != 200)
      throw InputError(fmt::format("the server answered {}", status));
  } catch (const InputError& error) {
    throw ApiError(400, fmt::format("cannot fetch {}: {}", url.name(), error.what()), url.name());
  }
  return file;
}

Field with_data_urls(const Field& body, const config::GatewaySettings& settings) {
  const Time deadline = Time::clock::now() + std::chrono::seconds(kFetchSeconds);
  uint64_t room = settings.max_body_bytes;
  const std::vector<Field> urls = image_urls(body);
  auto url = urls.begin();
  nlohmann::ordered_json changed = body.json();
  for (auto& message : changed["messages"]) {
    if (!message.contains("content") || !message["content"].is_array()) continue;
    for (auto& part : message["content"]) {
      if (!part.contains("type") || part["type"] != "image_url") continue;
      if (is_remote(*url))
        part["image_url"] =
            "data:;base64," +
            to_base64(std::as_bytes(std::span<const char>(fetch_file(*url, settings, deadline, room))));
      ++url;
    }
  }
  return Field::of(std::move(changed));
}

}  // namespace

void with_fetched_images(const Services& services, const Call& call, const Field& body,
                         std::function<void(const Field&)> then) {
  if (services.settings.allowed_media_domains.empty() || !services.model->vision ||
      std::ranges::none_of(image_urls(body), is_remote))
    return then(body);
  services.fetches.post(call.caller.tenant, [&services, body, resume = call.resume, exchange = call.exchange,
                                             then = std::move(then)] {
    if (exchange->closed()) return;
    try {
      resume([then, fetched = with_data_urls(body, services.settings)] { then(fetched); });
    } catch (const std::exception& error) {
      exchange->reply(ApiError::from(error).response());
    }
  });
}

}  // namespace lorafleet::gateway
