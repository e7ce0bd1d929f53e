#include "alloc/frontend/arena_choice.h"

#include <gtest/gtest.h>

namespace epochalloc {
namespace {

constexpr size_t kStep = 3;
constexpr size_t kEnoughRefills = 2 * ArenaChoice::kLongestAbsence;

// How many refills it takes to change arena; 0 if the thread stays.
size_t refills_to_move(ArenaChoice& choice, bool waiting) {
  for (size_t refills = 1; refills <= kEnoughRefills; ++refills) {
    if (choice.note_refill(waiting, kStep)) return refills;
  }
  return 0;
}

size_t absence_after_contending(ArenaChoice& choice) {
  refills_to_move(choice, true);
  return refills_to_move(choice, false);
}

TEST(ArenaChoice, OccasionalWaitsMoveNobody) {
  ArenaChoice choice;
  for (size_t refill = 0; refill < kEnoughRefills; ++refill) {
    ASSERT_FALSE(choice.note_refill(refill % 50 == 0, kStep));
  }
  EXPECT_EQ(choice.arena(), 0U);
}

TEST(ArenaChoice, MovesOnForAsLongAsItContends) {
  ArenaChoice choice;
  for (size_t moves = 1; moves <= 2 * kMostArenas; ++moves) {
    ASSERT_EQ(refills_to_move(choice, true), 4U);
    ASSERT_EQ(choice.arena(), moves * kStep % kMostArenas);
  }
}

TEST(ArenaChoice, ComesBackAfterBriefContentionAndStays) {
  ArenaChoice choice;
  refills_to_move(choice, true);
  EXPECT_EQ(absence_after_contending(choice), ArenaChoice::kShortestAbsence);
  EXPECT_EQ(choice.arena(), 0U);
  EXPECT_EQ(refills_to_move(choice, false), 0U);
}

TEST(ArenaChoice, TriesEverLessOftenWhileContentionLasts) {
  ArenaChoice choice;
  for (size_t absence = ArenaChoice::kShortestAbsence; absence <= kEnoughRefills; absence *= 2) {
    ASSERT_EQ(absence_after_contending(choice),
              std::min<size_t>(absence, ArenaChoice::kLongestAbsence));
  }
  refills_to_move(choice, false);
  EXPECT_EQ(absence_after_contending(choice), ArenaChoice::kShortestAbsence);
}

}  // namespace
}  // namespace epochalloc
