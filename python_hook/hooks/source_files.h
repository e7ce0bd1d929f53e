// Whose code a Python source file is, by its path alone.
#pragma once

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

Origin origin_of(std::string_view file);

}  // namespace epochalloc::python
