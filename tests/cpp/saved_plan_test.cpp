#include <unistd.h>

#include <filesystem>

#include "support/generators.hpp"

namespace tilemul::test {
namespace {

Plan small_plan(Op op = Op::sparse_dense) {
  return Plan({op, Pattern::random({9, 12}, {2, 3}, 0.4), 20},
              Target::model(5, {.tile_bytes = 9999}),
              {.method = "static", .grain = 8, .passes = 2, .bands = 2});
}

// As a careful editor would.
std::string with_checksum_renewed(std::string bytes) {
  bytes.resize(bytes.size() - 8);
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001B3;
  for (int shift = 0; shift < 64; shift += 8) bytes += static_cast<char>(hash >> shift);
  return bytes;
}

TEST(SavedPlan, ComesBackWhole) {
  const auto path =
      std::filesystem::path(testing::TempDir()) / ("tilemul-" + std::to_string(getpid()) + ".plan");
  const Plan plan = small_plan();
  plan.save(path);
  const Plan loaded = Plan::load(path);
  std::filesystem::remove(path);
  EXPECT_EQ(loaded.problem(), plan.problem());
  EXPECT_EQ(loaded.target(), plan.target());
  EXPECT_EQ(loaded.schedule(), plan.schedule());
  EXPECT_EQ(loaded.method(), "static");
  EXPECT_EQ(loaded.report().details, plan.report().details);
  EXPECT_TRUE(refuses<FileError>("cannot read it", [&] { return Plan::load(path); }));
  EXPECT_TRUE(refuses<FileError>("cannot write it", [&] { plan.save(path / "below"); }));
}

TEST(SavedPlan, KeepsAnInstructionSetThatWasAskedFor) {
  const Plan plan(small_plan().problem(), Target::cpu(3, Isa::portable));
  EXPECT_EQ(Plan::from_bytes(plan.to_bytes()).target(), plan.target());
}

TEST(SavedPlan, AnyDamageIsAnError) {
  const std::string bytes = small_plan().to_bytes();
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    std::string flipped = bytes;
    flipped[at] = static_cast<char>(flipped[at] ^ (1 << at % 8));
    EXPECT_THROW(Plan::from_bytes(flipped), FileError) << at;
    EXPECT_THROW(Plan::from_bytes(bytes.substr(0, at)), FileError) << at;
  }
  EXPECT_TRUE(
      refuses<FileError>("p: its checksum", [&] { return Plan::from_bytes(bytes + "\n", "p"); }));
  EXPECT_TRUE(
      refuses<FileError>("no saved plan", [&] { return Plan::from_bytes("%%MatrixMarket"); }));
}

TEST(SavedPlan, ALaterVersionIsNamed) {
  std::string bytes = small_plan().to_bytes();
  bytes[std::string_view("tilemul plan\n").size()] = 3;
  EXPECT_TRUE(refuses<FileError>("format version is 3", [&] { return Plan::from_bytes(bytes); }));
}

TEST(SavedPlan, AnEditWithARightChecksumIsRefusedOrStillRight) {
  Random random(0);
  int refused = 0;
  int accepted = 0;
  for (const Op op : {Op::dense_sparse, Op::sampled}) {
    const std::string bytes = small_plan(op).to_bytes();
    for (std::size_t at = 0; at + 8 < bytes.size(); ++at) {
      for (const int value : {0, bytes[at] + 1, 0x7F, 0xFF}) {
        std::string edited = bytes;
        edited[at] = static_cast<char>(value);
        try {
          const Plan plan = Plan::from_bytes(with_checksum_renewed(edited));
          ASSERT_TRUE(runs_right(plan, {.size = 20}, random)) << at;
          ASSERT_GE(plan.report().imbalance, 1);
          ++accepted;
        } catch (const FileError&) {
          ++refused;
        }
      }
    }
  }
  EXPECT_GT(refused, accepted);
  EXPECT_GT(accepted, 0);
}

}  // namespace
}  // namespace tilemul::test
