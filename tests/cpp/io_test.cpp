#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <sstream>

#include "io/doubles.hpp"
#include "support/checks.hpp"
#include "support/messages.hpp"

namespace tilemul::test {
namespace {

namespace fs = std::filesystem;
using Values = std::vector<double>;

constexpr std::string_view kReal = "%%MatrixMarket matrix coordinate real general\n";
constexpr std::string_view kInteger = "%%MatrixMarket matrix coordinate integer general\n";

Values parsed(const std::string& text, TextFormat format = TextFormat::matrix_market) {
  return elements_of(parse(text, format, "a", {.block = Shape{1, 1}}).to_dense().view());
}

// A line feed lets the quick reader of usual lines try first.
class Spelling : public testing::TestWithParam<bool> {
 protected:
  static Values one_value(const std::string& spelling) {
    return parsed(concat(kReal, "1 1 1\n1 1 ", spelling, GetParam() ? "\n" : ""));
  }
};
INSTANTIATE_TEST_SUITE_P(WithLineFeed, Spelling, testing::Bool());

TEST_P(Spelling, OrdinaryOnesOfANumber) {
  for (const char* spelling :
       {"150", "+150.", "1.5e2 ", "1.5E+02\r\n", "1.5D+02", "15d1\t\n\n", ".15+003"}) {
    EXPECT_EQ(one_value(spelling), Values{150}) << spelling;
  }
  EXPECT_EQ(one_value("0.1000000000000000124900090270330110797658"), Values{0.1});
  EXPECT_EQ(one_value("0.1000000000000000124900090270330110797659"), Values{0.10000000000000002});
  EXPECT_EQ(one_value("1e-999"), Values{0});
  EXPECT_EQ(one_value("4e-320"), Values{4e-320});
  EXPECT_EQ(one_value("-Inf"), Values{-HUGE_VAL});
}

TEST_P(Spelling, NothingOnALineIsDropped) {
  for (const char* spelling :
       {"1,5", "1.5x", "1.5 2", "1.5e", "0x10", "--1", "+-1", "1-2", "1e999", "+", ""}) {
    EXPECT_TRUE(refuses<FileError>("a, line 3: ", [&] { one_value(spelling); })) << spelling;
  }
  EXPECT_TRUE(refuses<FileError>("line 4: the value is '1.5'", [] {
    parsed("%%MatrixMarket matrix coordinate integer general\r\n\r\n1 1 1\r\n1 1 1.5");
  }));
}

TEST(MatrixMarket, IndicesAreWholeAndInRange) {
  for (const char* line : {"0 1 1", "1 3 1", "1 1.5", "1 1-5", "1.5 1 1", "1e-1 1 1", "1e99 1 1",
                           "11 1", "1 -1 1", "18446744073709551617 1 1", "4294967297 1 1"}) {
    EXPECT_TRUE(refuses<FileError>("a, line 3: ", [&] {
      parsed(concat(kReal, "2 2 1\n", line, "\n"));
    })) << line;
  }
  EXPECT_EQ(parsed(concat(kReal, "1 2 2\n  1  000000000002  7\r\n+1\t1 5\n")), (Values{5, 7}));
}

TEST(MatrixMarket, WholeNumbersInAnySpelling) {
  EXPECT_EQ(parsed(concat(kReal, "1.0 2e0 1.000e+00 % sizes\n1. 0.2e+01 5 % a note\n")),
            (Values{0, 5}));
  const auto one = [](std::string_view spelling) {
    return parsed(concat(kInteger, "1 1 1\n1 1 ", spelling)).at(0);
  };
  for (const char* spelling : {"30", "+30.0", "30.", "3e1", "0.3D+02", "3000e-2", "0030"})
    EXPECT_EQ(one(spelling), 30) << spelling;
  EXPECT_EQ(one("1e+16"), 1e16);
  EXPECT_EQ(one("-0.0e-99999999999"), 0);
  EXPECT_EQ(one("-18446744073709551616"), -0x1p64);
  for (const char* spelling : {"1.0000000000000000001", "1e-999", "nan", "inf", ".", "-", "3e"})
    EXPECT_TRUE(refuses<FileError>("promises integers", [&] { one(spelling); })) << spelling;
}

TEST(MatrixMarket, IntegersAreRoundedOnlyToANamedType) {
  for (const char* body : {"1\n1 1 9007199254740993", "1\n1 1 9.007199254740993e15",
                           "2\n1 1 9007199254740992\n1 1 1"}) {
    const std::string text = concat(kInteger, "1 1 ", body);
    EXPECT_TRUE(refuses<Error>("name a dtype", [&] { parsed(text); })) << body;
    const BlockMatrix named =
        parse(text, TextFormat::matrix_market, "a", {.dtype = DType::float64});
    EXPECT_EQ(elements_of(named.to_dense().view()), Values{0x1p53});
  }
}

TEST(MatrixMarket, AMissingSizeLineIsNamed) {
  for (const char* text :
       {"coordinate real symmetric\n186 1 5\n", "coordinate real general\n1 1 2.5\n",
        "coordinate pattern general\n1 1\n", "coordinate integer general\n1 1 5\n2 2 5\n",
        "coordinate integer general\n2 2 5\n1 1 5\n", "array real general\n1.5\n2\n"}) {
    EXPECT_TRUE(refuses<FileError>("size line missing", [&] {
      parsed(concat("%%MatrixMarket matrix ", text));
    })) << text;
  }
}

TEST(Parsers, OnlyListsMayHaveEndlessLines) {
  const std::string blanks(std::size_t{33} << 20, ' ');
  EXPECT_EQ(parsed(concat("1 2 0", blanks, "1"), TextFormat::mask), (Values{0, 1}));
  EXPECT_TRUE(refuses<FileError>("line 2: it is longer", [&] { parsed(concat(kReal, blanks)); }));
}

TEST(Parsers, MemoryFollowsTheEntries) {
  const std::string text = concat(kReal, "200000000 2 1\n7 2 5\n");
  EXPECT_TRUE(refuses<FileError>("the limit for a file", [&] { parsed(text); }));
  std::istringstream stream(text);
  const Entries entries = read_entries(stream, TextFormat::matrix_market, "a");
  EXPECT_EQ(entries.values, Values{5});
  EXPECT_GE(choose_block(entries).rows, 16);
}

TEST(MatrixMarket, AnyLineMayMeetTheEndOfWhatWasRead) {
  for (const char* end : {"\n", "\r\n", "\r"}) {
    for (std::size_t length = 4020; length < 4060; ++length) {
      const std::string text = concat(kReal, "%", std::string(length, 'x'), end, "1 2 2", end,
                                      "1 1 25", end, end, "1 2 ");
      EXPECT_EQ(parsed(text + "75"), (Values{25, 75}));
      EXPECT_TRUE(refuses<FileError>("line 6: the value is 'x'", [&] { parsed(text + "x"); }));
    }
  }
}

TEST(MatrixMarket, TheCountIsChecked) {
  const std::string two = std::string(kReal) + "2 2 3\n1 1 1\n2 2 1\n";
  EXPECT_TRUE(refuses<FileError>("promises 3 entries, but the file holds 2", [&] { parsed(two); }));
  EXPECT_TRUE(refuses<FileError>("promises 3 entries, but the file holds 4",
                                 [&] { parsed(two + "1 2 1\n2 1 1"); }));
  EXPECT_TRUE(refuses<FileError>("holds 0",
                                 [] { parsed(std::string(kReal) + "9 9 9000000000000000000"); }));
  EXPECT_TRUE(refuses<FileError>("holds 1", [] {
    parsed("%%MatrixMarket matrix array real general\n2000000000 2000000000\n1");
  }));
}

TEST(MatrixMarket, Symmetries) {
  const std::string symmetric = "%%matrixmarket MATRIX coordinate real symmetric\n2 2 2\n";
  EXPECT_EQ(parsed(symmetric + "1 1 1\n2 1 5"), (Values{1, 5, 5, 0}));
  EXPECT_EQ(parsed(symmetric + "1 1 1\n1 2 5"), (Values{1, 5, 5, 0}));
  EXPECT_TRUE(refuses<FileError>("mirror image", [&] { parsed(symmetric + "2 1 5\n1 2 5"); }));
  EXPECT_EQ(parsed("%%MatrixMarket matrix array real skew-symmetric\n2 2\n5"),
            (Values{0, -5, 5, 0}));
}

TEST(MatrixMarket, LongFilesKeepTheirOrderAndLineNumbers) {
  constexpr Index kLines = 400'000;
  for (const char* end : {"\n", "\r\n", "\r"}) {
    std::string text =
        concat("%%MatrixMarket matrix array integer general", end, kLines, " 1", end);
    Values expected;
    for (Index i = 0; i < kLines; ++i) {
      text += concat(i, "   ", end);
      expected.push_back(static_cast<double>(i));
    }
    EXPECT_EQ(parsed(text), expected);
    EXPECT_TRUE(refuses<FileError>("file holds 400001", [&] { parsed(concat(text, 1)); }));
    for (const char* number : {"399990", "150000"}) {
      text[text.find(number)] = 'x';
      EXPECT_TRUE(
          refuses<FileError>(concat("line ", std::stoi(number) + 3, ":"), [&] { parsed(text); }));
    }
  }
}

TEST(OtherFormats, ReadAndRefuse) {
  EXPECT_EQ(parsed("2, 3, 3\n0 2 3 \n2 0 1 \n", TextFormat::smtx), (Values{1, 0, 1, 0, 1, 0}));
  EXPECT_EQ(parsed("2\n2 1 0\n0\n-7", TextFormat::mask), (Values{1, 0, 0, 1}));
  EXPECT_TRUE(refuses<FileError>("line 3: the column index is '3'",
                                 [] { parsed("1, 3, 1\n0 1\n3", TextFormat::smtx); }));
  EXPECT_TRUE(
      refuses<FileError>("row offsets", [] { parsed("2000000000, 3, 1\n0 1", TextFormat::smtx); }));
  for (const char* text : {"1, 9, 3\n0 3\n0 1", "1, 9, 3\n0 3\n0 1 2 3", "1, 9, 3\n0 2\n0 1"})
    EXPECT_TRUE(refuses<FileError>("promises 3 entries", [&] { parsed(text, TextFormat::smtx); }));
  EXPECT_TRUE(
      refuses<FileError>("promises 4 flags", [] { parsed("2 2 1 0 1", TextFormat::mask); }));
}

TEST(Parsers, DamagedTextIsReadOrRefused) {
  const std::array<std::pair<std::string, TextFormat>, 4> seeds{{
      {std::string(kReal) + "% c\n3 3 3\n1 1 1.5D+02\n2 3 -4e-1\n3 2 7\n",
       TextFormat::matrix_market},
      {"%%MatrixMarket matrix array integer symmetric\n2 2\n1\n2\n3\n", TextFormat::matrix_market},
      {"2, 3, 3\n0 2 3 \n2 0 1 \n", TextFormat::smtx},
      {"2 2\n1 0\n0 1\n", TextFormat::mask},
  }};
  constexpr std::string_view kSymbols = "0129 \n\r+-.,eD%";
  Random random(0);
  int refused = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    auto [text, format] = pick(random, seeds);
    text.replace(uniform(random, 0, std::ssize(text)), uniform(random, 0, 2), uniform(random, 0, 2),
                 pick(random, kSymbols));
    try {
      parsed(text, format);
    } catch (const FileError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 10000);
  EXPECT_LT(refused, 19000);
}

struct Files : testing::Test {
  fs::path folder = fs::temp_directory_path() / ("tilemul-test-" + std::to_string(getpid()));
  void SetUp() override { fs::create_directories(folder); }
  void TearDown() override { fs::remove_all(folder); }
};

TEST_F(Files, TheExampleOfTheDocs) {
  const fs::path before = fs::current_path();
  fs::current_path(folder);
  std::ofstream("a.mtx") << kReal << "2 3 3\n1 1 2\n1 3 5\n2 2 -1\n";
  const std::vector<float> x(192, 1);
  std::vector<float> y(128, -1);

  const BlockMatrix w = read("a.mtx", {.dtype = DType::float32});
  const Plan plan({.op = Op::sparse_dense, .pattern = w.pattern(), .size = 64});
  const BoundProduct product = plan.bind(w);
  product.run({x.data(), {w.shape().cols, 64}}, {y.data(), {w.shape().rows, 64}},
              {.activation = Activation::relu});

  fs::current_path(before);
  EXPECT_EQ(y.front(), 7);
  EXPECT_EQ(y.back(), 0);
}

TEST_F(Files, EachFormatReadsBackWhatItWrote) {
  const BlockMatrix ones = BlockMatrix::ones(Pattern::random({12, 9}, {2, 3}, 0.4)).transposed();
  for (const char* file : {"a.mtx", "a.mm", "b.mm.rhs", "a.SMTX", "a.txt"}) {
    write(folder / file, ones);
    EXPECT_EQ(elements_of(read(folder / file, {.block = Shape{3, 2}}).to_dense().view()),
              elements_of(ones.to_dense().view()));
  }
  const Values awkward{0.1, -1e-310, 1.7976931348623157e308, 1.0 / 3};
  write(folder / "b.mtx",
        BlockMatrix::from_dense(Tensor(DType::float64, {2, 2}, awkward).view(), {1, 1}));
  EXPECT_EQ(elements_of(read(folder / "b.mtx").to_dense().view()), awkward);
}

TEST_F(Files, AFailedWriteLeavesTheOldFileAndNothingElse) {
  std::ofstream(folder / "a.smtx") << "old";
  const BlockMatrix two = BlockMatrix::from_entries({{1, 1}, {0}, {0}, {2}}, {1, 1});
  EXPECT_TRUE(refuses<FileError>("holds no values", [&] { write(folder / "a.smtx", two); }));
  EXPECT_EQ(fs::file_size(folder / "a.smtx"), 3U);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
  EXPECT_TRUE(
      refuses<FileError>("No such file", [&] { write(folder / "missing" / "a.mtx", two); }));
}

TEST_F(Files, AFullDiskLeavesTheOldFileAndNothingElse) {
  const Pattern pattern = Pattern::random({64, 64}, {1, 1}, 0.5);
  const Plan plan({Op::sampled, pattern});
  const fs::path path = folder / "a.mtx";
  std::ofstream(path) << "old";
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit full{1000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &full);
  const auto of_matrix =
      refuses<FileError>("File too large", [&] { write(path, BlockMatrix::ones(pattern)); });
  const auto of_plan = refuses<FileError>("File too large", [&] { plan.save(path); });
  setrlimit(RLIMIT_FSIZE, &usual);
  static_cast<void>(std::signal(SIGXFSZ, handler));
  EXPECT_TRUE(of_matrix);
  EXPECT_TRUE(of_plan);
  EXPECT_EQ(fs::file_size(path), 3U);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST_F(Files, ReadingNamesTheCause) {
  fs::create_directory(folder / "folder.mtx");
  EXPECT_TRUE(refuses<FileError>("missing.mtx: cannot read it: No such file",
                                 [&] { read(folder / "missing.mtx"); }));
  EXPECT_TRUE(refuses<FileError>("Is a directory", [&] { read(folder / "folder.mtx"); }));
  std::ofstream(folder / "a.csv") << "1,2";
  EXPECT_TRUE(refuses<FileError>("expected a %%MatrixMarket", [&] { read(folder / "a.csv"); }));
  EXPECT_TRUE(refuses<FileError>("'.csv'", [&] {
    write(folder / "a.csv", BlockMatrix::ones(Pattern::random({1, 1}, {1, 1}, 1)));
  }));
}

TEST(Doubles, StrtodIsHeldToTheRulesOfFromChars) {
  struct Case {
    std::string_view text;
    Index length;
    double value;
    std::errc error{};
  };
  constexpr double kUntouched = 7;
  constexpr auto kInvalid = std::errc::invalid_argument, kRange = std::errc::result_out_of_range;
  for (const Case& each :
       {Case{"-1.5e3 4", 6, -1500}, Case{"0.1,2", 3, 0.1}, Case{"1e+", 1, 1}, Case{"0x10", 1, 0},
        Case{"5e-324", 6, 5e-324}, Case{"-inf", 4, -HUGE_VAL},
        Case{std::string_view("1234", 2), 2, 12}, Case{"1e999", 5, kUntouched, kRange},
        Case{"1e-999", 6, kUntouched, kRange}, Case{" 1", 0, kUntouched, kInvalid},
        Case{"+1", 0, kUntouched, kInvalid}, Case{"", 0, kUntouched, kInvalid}}) {
    for (const auto parse : {io::parse_double, io::parse_with_strtod}) {
      double value = kUntouched;
      const auto [stop, error] =
          parse(each.text.data(), each.text.data() + each.text.size(), value);
      EXPECT_EQ(std::tuple(stop - each.text.data(), value, error),
                std::tuple(each.length, each.value, each.error))
          << each.text;
    }
  }
}

}  // namespace
}  // namespace tilemul::test
