#include "samples/sample_file.hpp"

#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"
#include "tests/support/numpy.hpp"
#include "tests/support/records.hpp"
#include "workload/sample.hpp"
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
      {npy_bytes({1}, "()"), "one number"},
      {npz_bytes({{"saved/data.pkl", "pickle"}, {"saved/data/0", "bytes"}}, false), "torch.save"},
      {npz_bytes({{"indices.npy", npy_bytes(by_rows, "(6,)")}, {"offsets.npy", npy_bytes({0, 4, 2}, "(3,)")}},
                 true),
       "never fall"},
      {npz_bytes({{"indices.npy", npy_bytes(by_rows, "(6,)")}, {"lengths.npy", npy_bytes({1, 2}, "(2,)")}},
                 true),
       "add up"},
      {npy_bytes({}, "(0, 3)"), "empty"},
      {npy_bytes({-1}, "(1, 1)"), "nothing to tune on"},
      {npy_bytes({1LL << 40}, "(1, 1)", "<i8"), "out of range"},
      {npz_bytes({{"indices.npy", good}, {"num_inputs.npy", npy_bytes({300}, "()")}}, false), "index 300"},
      {terabyte, "claims 1.15e+12 bytes"},
      {npz_bytes({{"indices.npy", terabyte}}, true), "claims 1.15e+12 bytes"},
      {npz_bytes({{"arr_0.npy", good}, {"arr_1.npy", good}}, true), "has: arr_0, arr_1"},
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
  Workload workload{.problem = small_linear(),
                    .batch = 2,
                    .sample = std::make_shared<IndexRows>(rows_of({{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}}))};
  EXPECT_EQ(workload.batches()[3], rows_of({{6}, {7}}));
  workload.batch = 10;
  EXPECT_EQ(workload.batches()[1], rows_of({{2}, {3}, {4}, {5}, {6}, {7}, {0}, {1}, {2}, {3}}));
}

TEST(Sample, EveryUsualLayoutOfABatchGivesTheSameRows) {
  const std::vector<std::int64_t> flat{1, 2, 3, -1, 5, 6, 7, -1, 9, 10, 11, 12};
  const std::string white = npy_bytes({1, 2, 5, 6, 9, 10}, "(3, 2)"),
                    black = npy_bytes({3, -1, 7, -1, 11, 12}, "(3, 2)");
  const std::string unpadded = npy_bytes({1, 2, 3, 5, 6, 7, 9, 10, 11, 12}, "(10,)");
  for (const std::string& bytes :
       {npy_bytes(flat, "(12,)"), npy_bytes(flat, "(3, 2, 2)"), npy_bytes(flat, "(1, 3, 2, 2)"),
        npy_bytes({1, 5, 9, 3, 7, 11, 2, 6, 10, -1, -1, 12}, "(3, 2, 2)", "<i4", true),
        npy_bytes({1, 2, 5, 6, 9, 10, 3, -1, 7, -1, 11, 12}, "(2, 3, 2)"), npy_bytes(flat, "(6, 2)", "<u4"),
        npy_bytes(flat, "(6, 2)", "<u8"), npz_bytes({{"arr_0.npy", npy_bytes(flat, "(6, 2)")}}, true),
        npz_bytes({{"white_indices.npy", white}, {"black_indices.npy", black}}, true),
        npz_bytes({{"indices.npy", unpadded}, {"offsets.npy", npy_bytes({0, 2, 3, 5, 6, 8}, "(6,)")}}, true),
        npz_bytes({{"indices.npy", unpadded}, {"offsets.npy", npy_bytes({0, 2, 3, 5, 6, 8, 10}, "(7,)")}},
                  true),
        npz_bytes({{"values.npy", unpadded}, {"lengths.npy", npy_bytes({2, 1, 2, 1, 2, 2}, "(6,)")}},
                  true)}) {
    const IndexSample sample = parse_sample(bytes, {.row_length = 2});
    EXPECT_EQ(sample.rows, rows_of({{1, 2}, {3}, {5, 6}, {7}, {9, 10}, {11, 12}}));
    EXPECT_EQ(sample.max_active, 2);
    EXPECT_THAT(sample.remarks, testing::IsEmpty());
  }
}

TEST(Sample, OnlyAnNnueLayerIgnoresWhatFollowsANegativeIndexAndThatIsSaid) {
  const std::string npy = npy_bytes({-1, 4, 5, 6, -100, 7}, "(2, 3)");
  EXPECT_EQ(parse_sample(npy, {IndexLayout::singles}).rows, rows_of({{}, {4}, {5}, {6}, {}, {7}}));
  EXPECT_EQ(parse_sample(npy, {IndexLayout::lists}).rows, rows_of({{4, 5}, {6, 7}}));
  EXPECT_EQ(parse_sample(npy).rows, rows_of({{}, {6}}));
  EXPECT_THAT(parse_sample(npy).remarks, testing::ElementsAre(testing::HasSubstr("3 indices follow")));
}

TEST(Sample, AnUnsignedTypesLargestValueIsPaddingOrARowOrAmbiguous) {
  const std::string at_ends = npy_bytes({1, -1, -1, 2, 3, -1}, "(2, 3)", "<u2");
  EXPECT_EQ(parse_sample(at_ends, {.table_rows = 65535}).rows, rows_of({{1}, {2, 3}}));
  EXPECT_EQ(parse_sample(at_ends, {.usual_table_rows = 24576}).rows, rows_of({{1}, {2, 3}}));
  EXPECT_COMPLAINT(parse_sample(at_ends, {.table_rows = 88944}), "ambiguous: 65535");
  const IndexSample among_others = parse_sample(npy_bytes({1, 255, 2}, "(1, 3)", "|u1"), {.table_rows = 256});
  EXPECT_EQ(among_others.rows, rows_of({{1, 255, 2}}));
  EXPECT_THAT(among_others.remarks, testing::ElementsAre(testing::HasSubstr("255 is read as a row")));
}

}  // namespace
}  // namespace sparsesmith
