#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <set>

#include "runtime/launch_cache.hpp"
#include "runtime/platform.hpp"
#include "runtime/prepared.hpp"

namespace sparsesmith {

/// The passes that a runtime remembers. Beyond these it forgets the oldest, and prepares it again if need be.
inline constexpr std::size_t most_prepared = 4096;

/// Turns choices into loaded kernels, compiling those that no cache has. Safe to call from any number of
/// threads; none holds a lock while it compiles.
class Loader {
 public:
  Loader(const Platform& platform, LaunchCache& cache, const Log& log)
      : platform_(platform), cache_(cache), log_(log) {}

  /// Loads the first of `choices` that can be loaded. Asking again for the same thing gives the same object.
  PreparedPointer load_first(const OpenDevice& place, const Problem& problem,
                             const std::vector<Choice>& choices);

  /// Gives one of the remembered passes, in the order in which they were loaded, or null past the last.
  PreparedPointer remembered(std::size_t index);
  std::vector<PreparedPointer> remembered();

 private:
  PreparedPointer load_any(const OpenDevice& place, const Problem& problem,
                           const std::vector<Choice>& choices, const std::string& reason);
  PreparedPointer load(const OpenDevice& place, const Problem& problem, const Choice& choice,
                       const std::string& reason, PreparedPointer stand_in);
  std::shared_ptr<const Executable> executable_for(const OpenDevice& place, const Plan& plan,
                                                   const std::string& name);
  Binaries binaries_for(Device& device, const Plan& plan);

  const Platform& platform_;
  LaunchCache& cache_;
  const Log& log_;

  std::mutex mutex_;  ///< Guards the rest.
  std::deque<PreparedPointer> remembered_;
  std::set<std::string> texts_;
  std::map<std::string, std::shared_ptr<const Binary>> compiled_;
  /// A GPU's kernels are never unloaded, since a captured graph may hold them.
  std::map<std::string, std::shared_ptr<const Executable>> gpu_executables_;
};

}  // namespace sparsesmith
