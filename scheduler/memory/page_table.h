// The KV pages that one request holds in one cache group.
#pragma once

#include <vector>

namespace lorafleet::scheduler {

struct PageTable {
  int first = 0;  // The index of the first page. Earlier positions lie behind the group's window.
  std::vector<int> pages;
  int sent = 0;  // The worker has been told the pages before this index.

  int end() const { return first + static_cast<int>(pages.size()); }
};

}  // namespace lorafleet::scheduler
