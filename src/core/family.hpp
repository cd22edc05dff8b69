#pragma once

#include <optional>
#include <string_view>

#include "core/config.hpp"
#include "core/operation.hpp"

namespace sparsesmith {

/// A problem on a device: all that a family may base its choices on.
template <class P>
struct TargetOf {
  P problem;
  DeviceInfo device;
  bool is_frugal = false;  ///< Whether plans must do without the operation's extra workspace.
};

using Target = TargetOf<Problem>;

/// One algorithm. Every function is pure and runs on the host. Families derive from FamilyOf.
class Family {
 public:
  virtual ~Family() = default;

  virtual std::string_view name() const = 0;
  /// The other functions see only the operations that it serves.
  virtual bool serves(const Operation& operation) const = 0;
  virtual bool supports(const Target& target) const = 0;
  virtual Space space(const Target& target) const = 0;
  /// The best guess without tuning. Numbers need only be near values of the space.
  virtual Config guess(const Target& target) const = 0;
  /// The built-in default is the legal guess of the family with the highest priority.
  virtual int priority(const Target& target) const = 0;
  /// `config` is in the space.
  virtual Plan plan(const Target& target, const Config& config) const = 0;
};

/// A family for problems of the struct P. Unless it says otherwise, it serves every operation that has them.
template <class P>
class FamilyOf : public Family {
 public:
  bool serves(const Operation& operation) const override {
    return dynamic_cast<const OperationOf<P>*>(&operation) != nullptr;
  }
  virtual bool supports(const TargetOf<P>& target) const = 0;
  virtual Space space(const TargetOf<P>& target) const = 0;
  virtual Config guess(const TargetOf<P>& target) const = 0;
  virtual int priority(const TargetOf<P>& target) const = 0;
  virtual Plan plan(const TargetOf<P>& target, const Config& config) const = 0;

 private:
  static TargetOf<P> typed(const Target& target) {
    return {target.problem.as<P>(), target.device, target.is_frugal};
  }
  bool supports(const Target& target) const final { return supports(typed(target)); }
  Space space(const Target& target) const final { return space(typed(target)); }
  Config guess(const Target& target) const final { return guess(typed(target)); }
  int priority(const Target& target) const final { return priority(typed(target)); }
  Plan plan(const Target& target, const Config& config) const final { return plan(typed(target), config); }
};

/// Gives the registry the family of `folder`, and gives the family its folder's name.
#define DEFINE_FAMILY(Class, folder)                             \
  const Family& folder##_family() {                              \
    static const struct : std::type_identity_t<Class> {          \
      std::string_view name() const override { return #folder; } \
    } family;                                                    \
    return family;                                               \
  }

struct Candidate {
  Config config;
  Plan plan;
};

/// The families that support a target, and the only way from a config to a plan: nothing outside a
/// space, a device's limits or the workspace limit gets through to a compiler.
class Catalog {
 public:
  struct Entry {
    const Family* family;
    Space space;
  };

  Catalog(Target target, const std::vector<const Family*>& families);

  const Target& target() const { return target_; }
  /// Gives the catalog of the same families for another problem on this device.
  Catalog for_problem(const Problem& problem) const { return {{problem, target_.device}, families_}; }
  /// Gives the catalog of the plans that need no extra workspace.
  Catalog frugal() const { return {{target_.problem, target_.device, true}, families_}; }
  /// The families come in order of falling priority.
  const std::vector<Entry>& entries() const { return entries_; }

  std::optional<Candidate> admit(const Config& config) const;
  /// The same, for text from a store.
  std::optional<Candidate> admit(std::string_view config) const;
  /// Admits the config of the same family that is nearest to `wish`.
  std::optional<Candidate> admit_nearest(const Config& wish) const;

  /// Each family's legal guess; the first is the built-in default. Throws if there is none.
  std::vector<Candidate> guesses() const;

 private:
  const Entry* find(std::string_view family) const;

  Target target_;
  std::vector<const Family*> families_;
  std::vector<Entry> entries_;
};

/// It checks both ends of the bucket, since scratch that does not shrink with the batch is tightest at the
/// lower.
bool is_within_workspace_limit(const Plan& plan, const Problem& problem, bool is_frugal);

}  // namespace sparsesmith
