#include "jit/nvrtc.hpp"

#include "cuda/nvml.hpp"
#include "runtime/settings.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/program.hpp"

namespace sparsesmith {
namespace {

using testing::HasSubstr;

TEST(Nvrtc, EachReasonForHavingNoneSaysWhatToInstall) {
  const TemporaryFolder folder;
  const NvrtcSearch usual{Settings().nvrtc_places};
  EXPECT_COMPLAINT(Nvrtc({{folder.path()}}, 90), "Unset it, or set it to");
  EXPECT_COMPLAINT(Nvrtc({{folder.write("libnvrtc.so.12", "garbage")}, 12}, 90),
                   "pip install nvidia-cuda-nvrtc-cu12");
  EXPECT_COMPLAINT(Nvrtc(usual, 990), "cannot target sm_990");
  EXPECT_COMPLAINT(Nvrtc({usual.places, 11}, 90), "too new for a CUDA 11 driver");
}

TEST(Nvrtc, ACardThatItDoesNotKnowGetsTheCodeOfItsFamily) {
  const NvrtcSearch usual{Settings().nvrtc_places};
  EXPECT_EQ(Nvrtc(usual, 86).target(), 86);
  const Nvrtc for_unknown_card(usual, 94);
  EXPECT_EQ(for_unknown_card.target(), 90);
  EXPECT_FALSE(for_unknown_card.compile("__global__ void f() {}").empty());
}

TEST(Nvrtc, ItIsFoundWhereTheAdviceOrABarePipPutsIt) {
  const TemporaryFolder folder;
  std::filesystem::create_directories(folder.path("env/lib/python3.12/site-packages/nvidia"));
  const std::map<std::string, std::string> variables{{"HOME", folder.path("home")},
                                                     {"PATH", folder.path("env/bin")}};
  std::filesystem::create_directories(folder.path("env/bin"));
  const Settings settings([&](const char* name) {
    return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt;
  });
  const std::string own = folder.path("home/.cache/sparsesmith/nvrtc"),
                    site = folder.path("env/lib/python3.12/site-packages");
  EXPECT_COMPLAINT(Nvrtc({settings.nvrtc_places}, 990),
                   text("`pip install nvidia-cuda-nvrtc~=13.0 --upgrade --target '{}'`", own));
  EXPECT_THAT(settings.nvrtc_places,
              testing::IsSupersetOf({own + "/nvidia/cu13/lib", own + "/nvidia/cuda_nvrtc/lib",
                                     site + "/nvidia/cu13/lib", site + "/torch/lib"}));
}

TEST(Nvrtc, AFailedCompileCarriesTheLog) {
  EXPECT_COMPLAINT(Nvrtc({Settings().nvrtc_places}, 75).compile("int f() { return nonsense; }"),
                   "\"nonsense\" is undefined");
}

using NvrtcInstall = ProgramTest;

TEST_F(NvrtcInstall, MissingBuiltinsAreNamed) {
  // A stand-in of a version that does not exist, so that no installed builtins can serve it.
  std::string source =
      "int nvrtcVersion(int* a, int* b) { *a = 12; *b = 99; return 0; }\n"
      "int nvrtcGetNumSupportedArchs(int* n) { *n = 1; return 0; }\n"
      "int nvrtcGetSupportedArchs(int* a) { *a = 90; return 0; }\n";
  for (const char* name : {"GetErrorString", "CreateProgram", "DestroyProgram", "CompileProgram",
                           "GetProgramLogSize", "GetProgramLog", "GetCUBINSize", "GetCUBIN"}) {
    source += text("int nvrtc{}(void) {{ return 1; }}\n", name);
  }
  const std::string library = folder_.path("libnvrtc.so.12");
  ASSERT_EQ(
      run({"c++", "-x", "c", "-shared", "-fPIC", folder_.write("stand_in.c", source), "-o", library}).status,
      0);
  EXPECT_COMPLAINT(Nvrtc({{folder_.path()}}, 90), "lacks its companion libnvrtc-builtins.so.12.99");
  folder_.write("libnvrtc-builtins.so.12.99", "garbage");
  EXPECT_COMPLAINT(Nvrtc({{folder_.path()}}, 90),
                   "cannot load " + folder_.path("libnvrtc-builtins.so.12.99"));
}

TEST(Nvml, OnlyARealSlowdownCountsAsThrottling) {
  EXPECT_EQ(cuda::describe_throttling(0x1, 345, 1980), "") << "idle";
  EXPECT_EQ(cuda::describe_throttling(0x4, 1800, 1980), "") << "at its power limit, as under any load";
  EXPECT_THAT(cuda::describe_throttling(0x4, 900, 1980), HasSubstr("900 of 1980 MHz by its power limit"));
  EXPECT_THAT(cuda::describe_throttling(0x40, 1900, 1980), HasSubstr("hardware slowdown"));
}

}  // namespace
}  // namespace sparsesmith
