#include "python_hook/hooks/source_files.h"

#include <algorithm>
#include <atomic>

#include "alloc/os/lines.h"
#include "alloc/process/private_api.h"

namespace epochalloc::python {
namespace {

constexpr std::string_view kGeneralPackages[] = {
    "torch/", "numpy/", "pandas/",      "scipy/",   "pyarrow/", "PIL/",
    "zmq/",   "dill/",  "cloudpickle/", "msgpack/", "msgspec/", "epochalloc/"};

// Prefixes of the paths of packages that are installed outside site-packages, one to a line. The
// GIL guards appending, and the length publishes what has been appended.
constinit char prefixes[16 << 10] = {};
constinit std::atomic<size_t> prefixes_length{0};

// Where the package's name begins in the path, or 0 if it is in no installed package.
size_t package_start(std::string_view file) {
  constexpr std::string_view kPackages = "-packages/";
  if (const size_t at = file.rfind(kPackages); at != std::string_view::npos)
    return at + kPackages.size();
  for (std::string_view rest(prefixes, prefixes_length.load()); !rest.empty();) {
    const std::string_view prefix = take_field(rest, '\n');
    if (file.starts_with(prefix)) return prefix.rfind('/', prefix.size() - 2) + 1;
  }
  return 0;
}

}  // namespace

Origin origin_of(std::string_view file) {
  if (file.starts_with('<')) {
    return file.starts_with("<frozen ") ? Origin::kGeneralLibrary : Origin::kGenerated;
  }
  if (const size_t start = package_start(file)) {
    file.remove_prefix(start);
    const bool is_general = std::ranges::any_of(
        kGeneralPackages, [&](std::string_view name) { return file.starts_with(name); });
    return is_general ? Origin::kGeneralLibrary : Origin::kPackage;
  }
  if (file.find("/python3.") != std::string_view::npos) return Origin::kGeneralLibrary;
  const bool is_launcher = !file.ends_with(".py") && file.find("/bin/") != std::string_view::npos;
  return is_launcher ? Origin::kGenerated : Origin::kApplication;
}

}  // namespace epochalloc::python

void epochalloc_private_add_package(const char* path) noexcept {
  using namespace epochalloc::python;
  const std::string_view prefix = path;
  const size_t length = prefixes_length.load();
  if (package_start(prefix) != 0 || prefix.size() >= sizeof prefixes - length) return;
  *std::ranges::copy(prefix, prefixes + length).out = '\n';
  prefixes_length.store(length + prefix.size() + 1);
}
