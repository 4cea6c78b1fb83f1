// Reports a broken invariant.
#include "base/error.h"

#include <cstdio>
#include <cstdlib>

namespace lorafleet {

void fail_invariant(std::string_view what, const char* file, int line) {
  std::fprintf(stderr, "lorafleet: broken invariant at %s:%d: %.*s\n", file, line,
               static_cast<int>(what.size()), what.data());
  std::abort();
}

}  // namespace lorafleet
