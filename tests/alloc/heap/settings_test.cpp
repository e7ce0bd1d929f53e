// Settings as people type them.
#include "alloc/base/settings.h"

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "alloc/base/values.h"

namespace epochalloc {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

struct Reading {
  Settings settings;
  std::vector<std::string> faults;
};

Reading read(const std::vector<std::string>& entries) {
  std::vector<const char*> environment(entries.size() + 1);
  std::ranges::transform(entries, environment.begin(), &std::string::c_str);
  Reading reading;
  reading.settings = read_settings(
      environment.data(),
      [](TextParts fault, void* faults) {
        char line[400];
        static_cast<std::vector<std::string>*>(faults)->emplace_back(
            line, format_line(fault, line, sizeof line) - 1);
      },
      &reading.faults);
  return reading;
}

Settings accepted(const std::string& entry) {
  const Reading reading = read({entry});
  EXPECT_THAT(reading.faults, testing::IsEmpty()) << entry;
  return reading.settings;
}

TEST(Settings, HaveDefaultsThatAnEmptyValueKeeps) {
  const Reading reading =
      read({"PATH=/bin", "EPOCHALLOC_RETAIN=", "EPOCHALLOC_IDLE= ", "EPOCHALLOC_DISABLE=\"\"",
            "MY_EPOCHALLOC_RETAIN=x"});
  EXPECT_TRUE(reading.faults.empty());
  EXPECT_EQ(reading.settings.retain_bytes, std::nullopt);
  EXPECT_EQ(reading.settings.idle_ns, 250 * kMillisecondNs);
  EXPECT_FALSE(reading.settings.disable);
  EXPECT_FALSE(reading.settings.check);
}

TEST(Settings, Sizes) {
  for (const std::string text :
       {"64M", "64m", "64MiB", "64 mb", "64Mi", " 64M ", "\t64 MB\r", "\"64M\"", "' 64M '", "064M",
        "64.0M", "64\xc2\xa0MB", "65536k", "67108864", "67108864 bytes", "0.0625G", ".0625 GiB"}) {
    EXPECT_EQ(accepted("EPOCHALLOC_RETAIN=" + text).retain_bytes, 64 * kMiB) << text;
  }
  EXPECT_EQ(accepted("EPOCHALLOC_RETAIN=0.5G").retain_bytes, 512 * kMiB);
  EXPECT_EQ(accepted("EPOCHALLOC_RETAIN=2T").retain_bytes, 2048 * kGiB);
  EXPECT_EQ(accepted("EPOCHALLOC_RETAIN=0").retain_bytes, 0U);
  EXPECT_EQ(accepted("EPOCHALLOC_RETAIN= Auto\r").retain_bytes, std::nullopt);
}

TEST(Settings, Times) {
  for (const std::string text : {"500ms", "500 MS", "0.5s", ".5", "0.5 seconds", "500000us"}) {
    EXPECT_EQ(accepted("EPOCHALLOC_IDLE=" + text).idle_ns, 500 * kMillisecondNs) << text;
  }
  EXPECT_EQ(accepted("EPOCHALLOC_IDLE=2min").idle_ns, 120 * kSecondNs);
  EXPECT_EQ(accepted("EPOCHALLOC_IDLE=1h").idle_ns, 3600 * kSecondNs);
  EXPECT_EQ(accepted("EPOCHALLOC_IDLE=OFF").idle_ns, std::nullopt);
}

TEST(Settings, Switches) {
  for (const std::string text : {"1", "true", "True", "YES", " on "}) {
    EXPECT_TRUE(accepted("EPOCHALLOC_DISABLE=" + text).disable) << text;
  }
  for (const std::string text : {"0", "False", "no", "off"}) {
    EXPECT_FALSE(accepted("EPOCHALLOC_DISABLE=" + text).disable) << text;
  }
}

TEST(Settings, AWrongValueIsNamedAndKeepsTheDefault) {
  const std::pair<std::string, std::vector<std::string>> cases[] = {
      {"EPOCHALLOC_RETAIN",
       {"lots", "-1", "M", ".", "1,5G", "1.2.3M", "64 M B", "64MM", "1e9", "0x40", "50%", "5s",
        "nan", "99999999999T", "18446744073709551616"}},
      {"EPOCHALLOC_IDLE", {"soon", "never", "-1s", "1m30s", "1:30", "64MiB", "9999999999h"}},
      {"EPOCHALLOC_DISABLE", {"2", "maybe", "1 0"}},
  };
  for (const auto& [name, values] : cases) {
    for (const std::string& value : values) {
      const Reading reading = read({std::string(name).append("=").append(value)});
      EXPECT_THAT(reading.faults, ElementsAre(AllOf(HasSubstr(name), HasSubstr(value))));
      EXPECT_EQ(reading.settings.retain_bytes, std::nullopt);
      EXPECT_EQ(reading.settings.idle_ns, 250 * kMillisecondNs);
      EXPECT_FALSE(reading.settings.disable);
    }
  }
}

TEST(Settings, AnUnknownNameIsNamedAndTheOthersApply) {
  const Reading reading = read({"EPOCHALLOC_RETIAN=0", "EPOCHALLOC_IDLE=2s", "EPOCHALLOC_"});
  EXPECT_THAT(reading.faults,
              ElementsAre(HasSubstr("EPOCHALLOC_RETIAN"), HasSubstr("EPOCHALLOC_ ")));
  EXPECT_EQ(reading.settings.idle_ns, 2 * kSecondNs);
}

TEST(Settings, AFaultIsOneShortLineOfPlainText) {
  EXPECT_THAT(read({"EPOCHALLOC_RETAIN=a\nb\x1b[2J"}).faults,
              ElementsAre(AllOf(Not(HasSubstr("\n")), Not(HasSubstr("\x1b")))));
  EXPECT_THAT(read({"EPOCHALLOC_RETAIN=" + std::string(100'000, '9')}).faults,
              ElementsAre(HasSubstr("such as")));
}

}  // namespace
}  // namespace epochalloc
