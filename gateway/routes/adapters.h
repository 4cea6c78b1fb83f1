// The routes that read and change the catalog. docs/catalog.md states them.
#pragma once

#include "gateway/api/call.h"

namespace lorafleet::gateway {

inline constexpr std::string_view kAdapterPrefix = "/v1/adapters/";

void list_adapters(const Services& services, const Call& call);
void show_adapter(const Services& services, const Call& call);
void upload_adapter(const Services& services, const Call& call);
void change_adapter(const Services& services, const Call& call);
void delete_adapter(const Services& services, const Call& call);
void load_adapter(const Services& services, const Call& call);
void unload_adapter(const Services& services, const Call& call);
void back_up(const Services& services, const Call& call);
void restore(const Services& services, const Call& call);

}  // namespace lorafleet::gateway
