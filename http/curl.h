// What the clients in this folder share of libcurl. Nothing outside the folder includes it.
#pragma once

#include <curl/curl.h>

#include <string>

namespace lorafleet::http {

CURL* new_handle();
// scheme://host:port. Throws InputError unless `url` is http or https.
std::string origin_of(const std::string& url);
void use_certificates_from_environment(CURL* curl);

}  // namespace lorafleet::http
