#include "core/workshop.hpp"

#include "core/error.hpp"

namespace sparsesmith {

Workshop& Workshop::on_host() {
  static Workshop workshop;
  return workshop;
}

void Workshop::enqueue(const ArgsType& type, const OwnedArgs&, std::int64_t) {
  fail(Failure::unavailable, "the host cannot run the kernel of {}", type.name);
}

}  // namespace sparsesmith
