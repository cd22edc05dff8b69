#include "workload/sample.hpp"

#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"
#include "tests/support/numpy.hpp"
#include "workload/workload.hpp"

namespace sparsesmith {
namespace {

const std::vector<std::int64_t> by_rows{3, -1, 700, 2, 2, 300}, by_columns{3, 2, -1, 2, 700, 300};

IndexRows rows_of(const std::vector<std::vector<std::int32_t>>& lists) {
  IndexRows rows;
  for (const auto& list : lists) rows.add_row(list);
  return rows;
}

TEST(Sample, EveryEncodingGivesTheSameRows) {
  const TemporaryFolder folder;
  for (const char* type : {"<i2", ">i2", "<i4", ">i4", "<i8", ">i8", "=i4"}) {
    for (int variant = 0; variant < 6; ++variant) {
      const bool fortran = variant % 2 == 1;
      const std::string npy =
          npy_bytes(fortran ? by_columns : by_rows, "(2, 3)", type, fortran, 1 + variant / 2);
      for (const std::string& bytes :
           {npy, npz_bytes({{"indices.npy", npy}}, false), npz_bytes({{"INDICES.NPY", npy}}, true, true)}) {
        const IndexSample sample = read_sample(folder.write("MY BATCH.NPY", bytes));
        EXPECT_EQ(sample.rows, rows_of({{3}, {2, 2, 300}})) << type << variant;
        EXPECT_EQ(sample.max_active, 3);
      }
    }
  }
}

TEST(Sample, ViewsAreInterleavedAndOtherArraysIgnored) {
  const IndexSample sample = parse_sample(npz_bytes({{"score.npy", npy_bytes({1}, "(1,)", "<f4")},
                                                     {"white.npy", npy_bytes({1, 2}, "(2, 1)")},
                                                     {"black.npy", npy_bytes({3, 4}, "(2L, 1L)", "|u1")},
                                                     {"num_inputs.npy", npy_bytes({9}, "()", "<i8")}},
                                                    true));
  EXPECT_EQ(sample.rows, rows_of({{1}, {3}, {2}, {4}}));
  EXPECT_EQ(sample.inputs, 9);
}

TEST(Sample, EachFaultIsNamed) {
  const std::string good = npy_bytes(by_rows, "(2, 3)"), terabyte = npy_bytes({}, "(1000000000, 288)");
  std::string damaged = npz_bytes({{"indices.npy", good}}, false);
  damaged[damaged.find("\x2c\x01")] = 1;
  const std::pair<std::string, const char*> cases[] = {
      {good.substr(0, good.size() - 1), "truncated"},
      {npz_bytes({{"indices.npy", good}}, true).substr(0, 90), "truncated"},
      {npz_bytes({{"indices.npy", npy_bytes({1}, "(1000, 1000)")}}, true), "truncated"},
      {damaged, "checksum"},
      {npy_bytes(by_rows, "(2, 3)", "<f4"), "floats"},
      {npy_bytes({}, "(2, 3)", "|O"), "pickled"},
      {"\x80\x04pickle", "pickled"},
      {npy_bytes(by_rows, "(6,)"), "1 dimension"},
      {npy_bytes(by_rows, "(1, 2, 3)"), "3 dimension"},
      {npy_bytes({}, "(0, 3)"), "empty"},
      {npy_bytes({-1}, "(1, 1)"), "nothing to tune on"},
      {npy_bytes({1LL << 40}, "(1, 1)", "<i8"), "out of range"},
      {npz_bytes({{"indices.npy", good}, {"num_inputs.npy", npy_bytes({300}, "()")}}, false), "index 300"},
      {terabyte, "claims 1.15e+12 bytes"},
      {npz_bytes({{"indices.npy", terabyte}}, true), "claims 1.15e+12 bytes"},
      {npz_bytes({{"arr_0.npy", good}}, true), "it has: arr_0"},
      {npz_bytes({{"white.npy", good}, {"black.npy", npy_bytes({1}, "(1, 1)")}}, true), "'black' has (1, 1)"},
      {"1,2,3\n", "neither a .npy nor a .npz"}};
  for (const auto& bad : cases) EXPECT_COMPLAINT(parse_sample(bad.first), bad.second);
}

TEST(Sample, NoPrefixOfAFileIsAccepted) {
  const std::string npz = npz_bytes({{"indices.npy", npy_bytes(by_rows, "(2, 3)")}}, true, true);
  for (std::size_t size = 0; size + 2 < npz.size(); ++size)
    EXPECT_THROW(parse_sample(npz.substr(0, size)), Error) << size;
}

TEST(Sample, PackedRowsComeBack) {
  const IndexRows rows = rows_of({{}, {5, 2000000000}, {0}});
  EXPECT_EQ(unpack_rows(pack_rows(rows)), rows);
  EXPECT_THROW(unpack_rows(pack_rows(rows).substr(0, 9)), Error);
}

TEST(Workload, ALongSampleIsCutIntoBatchesAndAShortOneRepeats) {
  Workload workload{.batch = 2,
                    .sample = std::make_shared<IndexRows>(rows_of({{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}}))};
  EXPECT_EQ(workload.batches()[3], rows_of({{6}, {7}}));
  workload.batch = 10;
  EXPECT_EQ(workload.batches()[1], rows_of({{2}, {3}, {4}, {5}, {6}, {7}, {0}, {1}, {2}, {3}}));
}

}  // namespace
}  // namespace sparsesmith
