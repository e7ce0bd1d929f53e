#include "tests/alloc/support/huge_page_model.h"

#include "tests/alloc/support/fake_os.h"

namespace epochalloc::test {

template <class Visit>
void HugePageModel::for_each_in(Extent extent, Visit visit) {
  for (auto entry = chunks_.lower_bound(round_down(extent.start, kChunkBytes));
       entry != chunks_.end() && entry->first < extent.end(); ++entry) {
    catch_up(entry->first, entry->second);
    visit(entry->first, entry->second);
  }
}

void HugePageModel::catch_up(Address chunk, State& state) {
  if (!state.awaits_fault || resident_bytes_in({chunk, kChunkBytes}) == 0) return;
  for (Address page = chunk; page < chunk + kChunkBytes; page += kPageBytes) {
    *pointer_to<volatile char>(page) = char{*pointer_to<volatile char>(page)};
  }
  state.awaits_fault = false;
  state.huge = true;
  ++fault_count_;
}

void HugePageModel::catch_up() {
  for (auto& [chunk, state] : chunks_) catch_up(chunk, state);
}

void HugePageModel::advise(Extent extent, bool wanted) {
  for_each_in(extent,
              [](Address /*chunk*/, State& state) { state.advised = state.awaits_fault = false; });
  if (!wanted) return;
  for (Address chunk = round_up(extent.start, kChunkBytes); chunk + kChunkBytes <= extent.end();
       chunk += kChunkBytes) {
    chunks_[chunk].advised = true;
    chunks_[chunk].awaits_fault = resident_bytes_in({chunk, kChunkBytes}) == 0;
  }
}

void HugePageModel::split(Address page) {
  for_each_in({page, 1}, [](Address /*chunk*/, State& state) { state.huge = false; });
}

void HugePageModel::release(Extent extent) {
  for_each_in(extent, [&](Address chunk, State& state) {
    if (extent.start <= chunk && chunk + kChunkBytes <= extent.end()) {
      state = {state.advised, state.advised, false};
    } else if (state.huge || state.advised) {
      ++futile_releases_;
    }
  });
}

void HugePageModel::unmap(Extent extent) {
  for_each_in(extent, [](Address /*chunk*/, State& /*state*/) {});
  chunks_.erase(chunks_.lower_bound(extent.start), chunks_.lower_bound(extent.end()));
}

}  // namespace epochalloc::test
