// Whose code a Python source file is, by its path alone.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

namespace epochalloc::python {

// The later, the more a line there tells the user.
enum class Origin : uint8_t {
  kGeneralLibrary,  // it allocates on its caller's behalf
  kPackage,
  kGenerated,  // "<string>" and the like, or an installed package's launcher
  kApplication,
};

inline constexpr std::string_view kGeneralPackages[] = {
    "torch/", "numpy/", "pandas/",      "scipy/",   "pyarrow/", "PIL/",
    "zmq/",   "dill/",  "cloudpickle/", "msgpack/", "msgspec/", "epochalloc/"};

inline Origin origin_of(std::string_view file) {
  constexpr std::string_view kPackages = "-packages/";
  if (file.starts_with('<')) {
    return file.starts_with("<frozen ") ? Origin::kGeneralLibrary : Origin::kGenerated;
  }
  const size_t packages = file.rfind(kPackages);
  if (packages != std::string_view::npos) {
    file.remove_prefix(packages + kPackages.size());
    const bool is_general = std::ranges::any_of(
        kGeneralPackages, [&](std::string_view name) { return file.starts_with(name); });
    return is_general ? Origin::kGeneralLibrary : Origin::kPackage;
  }
  if (file.find("/python3.") != std::string_view::npos) return Origin::kGeneralLibrary;
  const bool is_launcher = !file.ends_with(".py") && file.find("/bin/") != std::string_view::npos;
  return is_launcher ? Origin::kGenerated : Origin::kApplication;
}

}  // namespace epochalloc::python
