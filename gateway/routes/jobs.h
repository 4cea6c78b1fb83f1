// OpenAI's /v1/files and /v1/batches.
#pragma once

#include "gateway/api/call.h"

namespace lorafleet::gateway {

inline constexpr std::string_view kFilePrefix = "/v1/files/";
inline constexpr std::string_view kBatchPrefix = "/v1/batches/";

void upload_file(const Services& services, const Call& call);
void list_files(const Services& services, const Call& call);
void show_file(const Services& services, const Call& call);  // ID or ID/content.
void delete_file(const Services& services, const Call& call);

void create_batch(const Services& services, const Call& call);
void list_batches(const Services& services, const Call& call);
void show_batch(const Services& services, const Call& call);
void cancel_batch(const Services& services, const Call& call);  // ID/cancel.

}  // namespace lorafleet::gateway
