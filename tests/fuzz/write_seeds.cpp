// Writes a first corpus for each target into folders under its argument.
#include <filesystem>
#include <fstream>

#include "tests/support/chess_files.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/files.hpp"
#include "tests/support/numpy.hpp"
#include "tests/support/records.hpp"

int main(int argc, char** argv) {
  using namespace sparsesmith;
  if (argc != 2) return 2;
  int count = 0;
  const auto seed = [&](const char* target, const std::string& bytes) {
    const auto folder = std::filesystem::path(argv[1]) / target;
    std::filesystem::create_directories(folder);
    std::ofstream(folder / ("seed" + std::to_string(++count)), std::ios::binary) << bytes;
  };
  for (const bool other : {false, true}) {
    const std::string npy =
        npy_bytes({3, -1, 7, 2, 2, 1}, "(2, 3)", other ? ">i8" : "<i2", other, other ? 3 : 1);
    seed("npy", npy);
    seed("npz", npz_bytes({{"indices.npy", npy}}, other, !other));
    seed("npz", npz_bytes({{"white.npy", npy}, {"black.npy", npy}, {"num_inputs.npy", npy_bytes({9}, "()")}},
                          other, other));
    const Problem problem = small_linear().facing(other ? Direction::backward : Direction::forward);
    for (const Candidate& guess : test_platform().catalog(problem, paper_gpu(90)).guesses())
      seed("config", problem.key() + '\n' + guess.config.text());
    const std::string cache = read_file(source_path("tests/tuner/small_cache.json"));
    seed("recording", other ? gzip_bytes(cache) : cache);
  }
  for (const feed::Plies& game : feed::random_games(8, 0)) {
    // The target takes a chunk without its header.
    for (const feed::Format format : feed::all_formats)
      seed("positions", feed::encode(format, {game}).substr(format == feed::Format::binpack ? 8 : 0));
  }
  return 0;
}
