// Libraries that keep memory of their own. The diagnosis names them, and `epochalloc run` and
// `doctor` act on the same rows.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string_view>

namespace epochalloc::profile {

enum class Keeps : uint8_t {
  kOwnPool,      // maps its memory itself, so it counts as outside
  kArena,        // takes blocks from malloc, and holds them after use
  kBoundedCache  // takes blocks from malloc, until it is full
};

struct Library {
  const char* name;
  Keeps keeps;
  // For a pool, parts of the path of a file that it maps. For the others, parts of a frame's file
  // or function, in a stack that has allocated from malloc.
  std::string_view marks[5];
  const char* cure;  // ends the sentence "... keeps memory of its own: "
  // What `epochalloc run` sets, unless the user has. Each costs under 10%: see docs/serving.md.
  const char* variable = nullptr;
  const char* value = nullptr;

  constexpr bool is_marked_in(std::string_view text) const {
    return std::ranges::any_of(marks, [&](std::string_view mark) {
      return !mark.empty() && text.find(mark) != std::string_view::npos;
    });
  }
};

// Snapshots store a row's position, so rows are only ever appended.
inline constexpr Library kLibraries[] = {
    {"pyarrow",
     Keeps::kOwnPool,
     {"/libarrow.so", "/libarrow-"},
     "ARROW_DEFAULT_MEMORY_POOL=system hands it to epochalloc, which can then name its sites",
     "ARROW_DEFAULT_MEMORY_POOL",
     "system"},
    {"polars",
     Keeps::kOwnPool,
     {"/_polars_runtime", "/polars.abi3.so"},
     "_RJEM_MALLOC_CONF=dirty_decay_ms:100,muzzy_decay_ms:0 has it give back what is free",
     // With no delay at all, a query took a fifth longer.
     "_RJEM_MALLOC_CONF",
     "dirty_decay_ms:100,muzzy_decay_ms:0"},
    {"DuckDB",
     Keeps::kOwnPool,
     {"/_duckdb.", "/duckdb.cpython", "/libduckdb"},
     "DUCKDB_JE_MALLOC_CONF=dirty_decay_ms:0 has it give back what is free, and `SET memory_limit` "
     "bounds it",
     "DUCKDB_JE_MALLOC_CONF",
     "dirty_decay_ms:0"},
    {"onnxruntime",
     Keeps::kArena,
     {"onnxruntime"},
     "`SessionOptions.enable_cpu_mem_arena = False` turns that off"},
    {"MKL",
     Keeps::kBoundedCache,
     {"libmkl_"},
     "MKL_FAST_MEMORY_LIMIT bounds it, in MiB, and MKL_DISABLE_FAST_MM=1 turns it off"},
    // torch links it statically, and calls it from these layers.
    {"oneDNN",
     Keeps::kBoundedCache,
     {"dnnl", "onednn", "mkldnn", "torch/nn/modules/conv.py", "torch/nn/modules/linear.py"},
     "it caches a kernel for each shape, and ONEDNN_PRIMITIVE_CACHE_CAPACITY (1024 by default) "
     "bounds their number"},
};

using LibrarySet = uint64_t;  // a bit for each row
static_assert(std::size(kLibraries) <= 64);

constexpr LibrarySet bit_of(const Library& library) {
  return LibrarySet{1} << (&library - kLibraries);
}

constexpr LibrarySet pools_in_file(std::string_view path) {
  LibrarySet found = 0;
  for (const Library& library : kLibraries) {
    if (library.keeps == Keeps::kOwnPool && library.is_marked_in(path)) found |= bit_of(library);
  }
  return found;
}

}  // namespace epochalloc::profile
