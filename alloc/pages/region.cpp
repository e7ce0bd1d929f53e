#include "alloc/pages/region.h"

#include <algorithm>

namespace epochalloc {
namespace {

size_t candidate_words_for(size_t span_bytes) { return span_bytes / kChunkBytes / kWordBits + 1; }

auto view_words(const Chunk& chunk, View view) {
  const uint64_t admitted = view == View::kFree ? kAllBits : 0;
  return [&chunk, admitted](size_t index) {
    return ~chunk.used(index) & (chunk.dirty(index) | admitted);
  };
}

// Searches for `pages` consecutive pages, given that `carried` such pages end where the chunk
// starts. Returns the page after the run, or else caches the chunk's run lengths and returns 0.
size_t search_chunk(Chunk& chunk, View view, size_t pages, size_t carried) {
  const auto words = view_words(chunk, view);
  Chunk::Runs runs{};
  for (size_t first = next_set(0, kChunkPages, words); first < kChunkPages;) {
    const size_t wanted_end = first + pages - (first == 0 ? carried : 0);
    const size_t past = next_clear(first, std::min(wanted_end, kChunkPages), words);
    if (past == wanted_end) return past;
    const auto length = static_cast<uint16_t>(past - first);
    if (first == 0) runs.prefix = length;
    if (past == kChunkPages) runs.suffix = length;
    runs.longest = std::max(runs.longest, length);
    first = next_set(past, kChunkPages, words);
  }
  chunk.runs[static_cast<size_t>(view)] = runs;
  chunk.runs_known |= static_cast<uint8_t>(bit(static_cast<size_t>(view)));
  return 0;
}

}  // namespace

size_t Region::record_bytes(size_t span_bytes) {
  return sizeof(Region) + kViewCount * candidate_words_for(span_bytes) * sizeof(uint64_t) +
         span_bytes / kChunkBytes * sizeof(Chunk);
}

Region::Region(Extent span, size_t os_page_pages, bool holds_large, PageTally& tally)
    : span_(span),
      os_page_pages_(os_page_pages),
      holds_large_(holds_large),
      tally_(tally),
      candidate_words_(candidate_words_for(span.bytes)),
      candidates_(pointer_to<uint64_t>(address_of(this + 1))),
      chunks_(pointer_to<Chunk>(address_of(candidates_ + kViewCount * candidate_words_))) {
  std::fill_n(candidates(View::kFree), candidate_words_, kAllBits);
}

std::optional<size_t> Region::find(View view, size_t pages) {
  const auto view_index = static_cast<size_t>(view);
  size_t& no_run_of = no_run_of_[view_index];
  if (no_run_of != 0 && pages >= no_run_of) return std::nullopt;

  const size_t chunk_count = span_.bytes / kChunkBytes;
  const auto words = [bits = candidates(view)](size_t index) { return bits[index]; };
  size_t carried = 0;
  for (size_t index = next_set(0, chunk_count, words); index < chunk_count;) {
    Chunk& chunk = chunks_[index];
    const Chunk::Runs& runs = chunk.runs[view_index];
    if ((chunk.runs_known & bit(view_index)) == 0 || carried + runs.prefix >= pages ||
        runs.longest >= pages) {
      const size_t end = search_chunk(chunk, view, pages, carried);
      if (end != 0) return index * kChunkPages + end - pages;
    }
    carried = runs.prefix == kChunkPages ? carried + kChunkPages : runs.suffix;
    const size_t following = next_set(index + 1, chunk_count, words);
    if (following != index + 1) carried = 0;
    index = following;
  }
  no_run_of = pages;
  return std::nullopt;
}

size_t Region::past_last_cached_chunk(size_t end) const {
  return past_last_set(0, end, [this](size_t index) { return candidates(View::kCached)[index]; });
}

size_t Region::count_dirty(PageRange range) const {
  size_t count = 0;
  for_each_word(range.first, range.end, [&](size_t index, uint64_t mask) {
    count += count_bits(dirty_words()(index) & mask);
  });
  return count;
}

void Region::recount(PageTally& totals) const {
  for (size_t index = 0; index < span_.bytes / kChunkBytes; ++index) {
    const Chunk& chunk = chunks_[index];
    size_t cached = 0;
    for (size_t word = 0; word < kWords; ++word) {
      cached += count_bits(chunk.dirty(word) & ~chunk.used(word));
      const uint64_t kept = chunk.used(word) | (chunk.reused(word) & chunk.dirty(word));
      totals.releasable.add(count_bits(chunk.dirty(word) & whole_os_pages(~chunk.used(word))));
      totals.used_once.add(count_bits(chunk.dirty(word) & whole_os_pages(~kept)));
    }
    EPOCHALLOC_ASSERT(chunk.used_pages == chunk.used.count() && chunk.cached_pages == cached);
    EPOCHALLOC_ASSERT(((candidates(View::kCached)[index / kWordBits] & bit(index)) != 0) ==
                      (cached != 0));
    totals.used.add(chunk.used_pages);
    totals.dirty.add(chunk.dirty.count());
  }
  if (unused()) totals.unused_bytes.add(span_.bytes);
}

// Applies edit_word(chunk, word, mask) over the range, and keeps every count in step with it.
template <class Edit>
void Region::edit(PageRange range, Edit edit_word) {
  if (range.empty()) return;
  const auto growth = [](uint64_t before, uint64_t after) -> size_t {
    if (before == after) return 0;
    // An edit only sets bits or only clears them. A decrease wraps, so adding it subtracts.
    const size_t changed = (before ^ after) == kAllBits ? kWordBits : count_bits(before ^ after);
    return after > before ? changed : 0 - changed;
  };
  if (unused()) tally_.unused_bytes.subtract(span_.bytes);
  for_each_word(range.first, range.end, [&](size_t index, uint64_t mask) {
    Chunk& chunk = chunks_[index / kWords];
    const size_t word = index % kWords;
    const auto read = [&] {
      const uint64_t used = chunk.used(word);
      const uint64_t dirty = chunk.dirty(word);
      return std::array{used, dirty, dirty & ~used, dirty & whole_os_pages(~used),
                        dirty & whole_os_pages(~used & ~(chunk.reused(word) & dirty))};
    };
    const auto [was_used, was_dirty, was_cached, was_releasable, was_used_once] = read();
    edit_word(chunk, word, mask);
    const auto [used, dirty, cached, releasable, used_once] = read();

    const size_t more_used = growth(was_used, used);
    used_pages_ += more_used;
    tally_.used.add(more_used);
    chunk.used_pages = static_cast<uint16_t>(chunk.used_pages + more_used);
    chunk.cached_pages = static_cast<uint16_t>(chunk.cached_pages + growth(was_cached, cached));
    tally_.dirty.add(growth(was_dirty, dirty));
    tally_.releasable.add(growth(was_releasable, releasable));
    tally_.used_once.add(growth(was_used_once, used_once));
  });
  if (unused()) tally_.unused_bytes.add(span_.bytes);
  for (size_t index = range.first / kChunkPages; index * kChunkPages < range.end; ++index) {
    note_change(index);
  }
}

Chunk& Region::aged(Chunk& chunk) const {
  const size_t tick = tally_.tick.get();
  chunk.tick = std::max(chunk.tick, minus_or_zero(tick, kTicksToExpire));
  while (chunk.tick < tick) chunk.freed[++chunk.tick % kTicksToExpire] = {};
  return chunk;
}

uint64_t Region::recent_word(Chunk& chunk, size_t word) const {
  uint64_t recent = 0;
  for (const auto& freed : aged(chunk).freed) recent |= freed(word);
  return recent;
}

uint64_t Region::vacant_word(Cached which, size_t index) {
  uint64_t kept = 0;
  if (which == Cached::kUsedOnce) kept = chunks_[index / kWords].reused(index % kWords);
  if (which == Cached::kExpired) kept = recent_word(chunks_[index / kWords], index % kWords);
  return whole_os_pages(~used_words()(index) & ~(kept & dirty_words()(index)));
}

// A sparse run counts as reused only if it starts where an earlier run did. Sparse blocks that
// shift would touch different pages each time, and in the end make the whole cache resident.
void Region::take(PageRange range, size_t run_pages, bool is_sparse) {
  const bool may_be_reused =
      !is_sparse || chunks_[range.first / kChunkPages].starts.test(range.first % kChunkPages);
  mark_used(range);
  for_each_word(range.first, range.end, [&](size_t index, uint64_t mask) {
    Chunk& chunk = chunks_[index / kWords];
    uint64_t& reused = chunk.reused.words[index % kWords];
    reused = (reused & ~mask) | (may_be_reused ? recent_word(chunk, index % kWords) & mask : 0);
    chunk.starts.words[index % kWords] &= ~mask;
  });
  for (size_t page = range.first; page < range.end; page += run_pages) {
    chunks_[page / kChunkPages].starts.set(page % kChunkPages);
  }
}

void Region::give(PageRange range) {
  for_each_word(range.first, range.end, [this](size_t index, uint64_t mask) {
    Chunk& chunk = aged(chunks_[index / kWords]);
    chunk.freed[chunk.tick % kTicksToExpire].words[index % kWords] |= mask;
  });
  mark_free(range);
}

void Region::give_to_keep(PageRange range) {
  edit(range, [](Chunk& chunk, size_t word, uint64_t mask) { chunk.reused.words[word] |= mask; });
  give(range);
}

void Region::mark_used(PageRange range) {
  EPOCHALLOC_ASSERT(next_set(range.first, range.end, used_words()) == range.end);
  edit(range, [](Chunk& chunk, size_t word, uint64_t mask) { chunk.used.words[word] |= mask; });
}

void Region::mark_free(PageRange range) {
  EPOCHALLOC_ASSERT(next_clear(range.first, range.end, used_words()) == range.end);
  edit(range, [](Chunk& chunk, size_t word, uint64_t mask) { chunk.used.words[word] &= ~mask; });
  no_run_of_ = {};
}

void Region::mark_huge(PageRange range) {
  for (size_t index = range.first / kChunkPages; index * kChunkPages < range.end; ++index) {
    chunks_[index].huge = true;
  }
}

void Region::mark_dirty(PageRange range) {
  edit({round_down(range.first, os_page_pages_), round_up(range.end, os_page_pages_)},
       [](Chunk& chunk, size_t word, uint64_t mask) { chunk.dirty.words[word] |= mask; });
  no_run_of_ = {};
}

void Region::mark_clean(PageRange range) {
  edit(range, [](Chunk& chunk, size_t word, uint64_t mask) { chunk.dirty.words[word] &= ~mask; });
}

void Region::note_change(size_t chunk_index) {
  Chunk& chunk = chunks_[chunk_index];
  chunk.runs_known = 0;
  for (const View view : {View::kCached, View::kFree}) {
    const size_t pages =
        view == View::kCached ? chunk.cached_pages : kChunkPages - chunk.used_pages;
    uint64_t& word = candidates(view)[chunk_index / kWordBits];
    word = pages != 0 ? word | bit(chunk_index) : word & ~bit(chunk_index);
  }
}

uint64_t Region::whole_os_pages(uint64_t pages) const {
  if (os_page_pages_ <= 1) return pages;
  for (size_t width = 1; width < os_page_pages_; width *= 2) pages &= pages >> width;
  const uint64_t group = low_bits(os_page_pages_);
  return (pages & (kAllBits / group)) * group;
}

}  // namespace epochalloc
