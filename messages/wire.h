// The code generated from frame.capnp.
#pragma once

#include <capnp/common.h>
#include <kj/string.h>

// Cap'n Proto 0.9 counts on a reversed comparison that Clang 16 and later do not make.
#if defined(__clang__) && CAPNP_VERSION < 10000
namespace kj {
inline bool operator==(const char* a, const StringPtr& b) { return b == StringPtr(a); }
}  // namespace kj
#endif

#include "messages/frame.capnp.h"
