#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "runtime/caches.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"
#include "tests/support/records.hpp"
#include "tuning/tuning_lock.hpp"

namespace sparsesmith {
namespace {

namespace fs = std::filesystem;

class Permissions : public testing::Test {
 protected:
  ~Permissions() override { umask(usual_umask_); }

  static int mode(const std::string& path) { return static_cast<int>(fs::status(path).permissions()); }

  Settings settings(const std::string& variable = "", const std::string& value = "") const {
    return Settings([&](const std::string& name) -> std::optional<std::string> {
      if (name == "HOME") return folder_.path();
      return name == variable ? std::optional(value) : std::nullopt;
    });
  }

  mode_t usual_umask_ = umask(022);
  TemporaryFolder folder_;
};

TEST_F(Permissions, ANewCacheIsPrivateUnlessTheUmaskLetsTheGroupWrite) {
  for (const auto& [mask, of_files, of_folders] :
       {std::tuple(0022, 0600, 0700), {0027, 0600, 0700}, {0002, 0664, 0775}, {0007, 0660, 0770}}) {
    umask(static_cast<mode_t>(mask));
    const std::string top = folder_.path(std::to_string(mask)), path = top + "/inner/tuning.db";
    const Store store(path, Access::write);
    const TuningLock lock(path, "problem");
    EXPECT_EQ(std::tuple(mode(path), mode(path + ".lock"), mode(top), mode(top + "/inner")),
              std::tuple(of_files, of_files, of_folders, of_folders));
    EXPECT_EQ(std::distance(fs::directory_iterator(top + "/inner"), {}), 2);
  }
}

TEST_F(Permissions, TheDefaultCacheIsPrivateWhateverTheUmaskAndAlsoIfItExists) {
  umask(0);
  const std::string path = settings().db_path, own = fs::path(path).parent_path();
  open_first_cache(settings(), Access::read);
  EXPECT_FALSE(fs::exists(own));
  for (const Access access : {Access::write, Access::read, Access::frozen}) {
    open_first_cache(settings(), access);
    EXPECT_EQ(std::pair(mode(own), mode(path)), std::pair(0700, 0600));
    chmod(own.c_str(), 0755);
    chmod(path.c_str(), 0644);
  }
}

TEST_F(Permissions, EmbeddingIndicesGoIntoAFileThatOthersCanReadOnlyOnRequest) {
  const Problem embedding = Problem::from("op=embedding inputs=100 width=8 max_active=1");
  Settings named = settings("SPARSESMITH_DB", folder_.path("named.db"));
  const auto keeps = [&](const Problem& problem, mode_t of_file) {
    fs::remove(named.db_path);
    Store store = open_first_cache(named, Access::write);
    chmod(named.db_path.c_str(), of_file);
    store.put_sample("gpu", problem, "a text", false);
    return !store.sample_of("gpu", problem).empty();
  };
  EXPECT_TRUE(keeps(embedding, 0600));
  EXPECT_FALSE(keeps(embedding, 0640));
  EXPECT_FALSE(keeps(Problem::from("op=embedding-collection collection=9x4"), 0604));
  EXPECT_TRUE(keeps(small_linear(), 0644));
  for (const auto& [typed, shares] : {std::pair("1", true), {"0", false}, {"Yes", true}, {"off", false}}) {
    named.shares_samples = settings("SPARSESMITH_SHARE_SAMPLES", typed).shares_samples;
    EXPECT_EQ(keeps(embedding, 0644), shares) << typed;
  }
}

TEST_F(Permissions, CubinsComeOnlyFromAFileThatNotEveryoneCanWrite) {
  Store store(folder_.path("tuning.db"), Access::write);
  store.put_binary("source", 90, {"image", "compiler"});
  for (const auto& [of_file, count] : {std::pair(0666U, 0U), {0664U, 1U}}) {
    chmod(store.path().c_str(), of_file);
    EXPECT_EQ(store.binaries("source", 90).size(), count);
  }
}

TEST_F(Permissions, WhatAnotherUserHasPlantedIsNotUsed) {
  Store store(folder_.path("tuning.db"), Access::write);
  store.put_binary("source", 90, {"image", "compiler"});
  if (chown(store.path().c_str(), 54321, 54321) != 0) GTEST_SKIP() << "only root can give a file away";
  chmod(folder_.path().c_str(), 01777);
  EXPECT_THAT(store.binaries("source", 90), testing::IsEmpty());
  const fs::path planted = fs::path(settings().db_path).parent_path();
  fs::create_directories(planted);
  ASSERT_EQ(chown(planted.c_str(), 54321, 54321), 0);
  EXPECT_COMPLAINT(open_first_cache(settings(), Access::read), "belongs to another user");
}

}  // namespace
}  // namespace sparsesmith
