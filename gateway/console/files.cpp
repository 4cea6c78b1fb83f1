// Serves the console's files, under a policy that lets them load and call nothing but this gateway.
#include "gateway/console/files.h"

#include <fmt/format.h>

#include <algorithm>

#include "gateway/api/error.h"
#include "gateway/api/json_text.h"

namespace lorafleet::gateway {
namespace {

constexpr const char* kContentPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

std::string media_type_of(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  return name.ends_with(".svg") ? "image/svg+xml" : "text/javascript; charset=utf-8";
}

}  // namespace

void show_console(const Services& /*services*/, const Call& call) {
  const std::string& path = call.request.path;
  const std::string name = path == "/" ? "index.html" : path.substr(kConsolePrefix.size());
  const auto file = std::ranges::find(console_files(), name, &ConsoleFile::name);
  if (file == console_files().end())
    throw ApiError(404, fmt::format("the console is at /, and has no file {}", json_string(clipped(name))));
  call.exchange->reply({.content_type = media_type_of(name),
                        .body = std::string(file->text),
                        .headers = {{"Content-Security-Policy", kContentPolicy},
                                    {"X-Content-Type-Options", "nosniff"},
                                    {"Cache-Control", "no-cache"}}});
}

}  // namespace lorafleet::gateway
