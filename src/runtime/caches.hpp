#pragma once

#include <functional>

#include "db/store.hpp"
#include "runtime/settings.hpp"

namespace sparsesmith {

/// Opens the first cache, and keeps it private if it is the default one.
Store open_first_cache(const Settings& settings, Access access, int wait_ms = Store::patient_wait_ms,
                       Reading reading = Reading::everything);

/// The first cache, with the shared ones as layers. One of those that is absent or unusable is left out, and
/// `complain` is told why.
Store open_caches(const Settings& settings, Access access,
                  const std::function<void(const std::string&)>& complain);

/// Says that the file is absent or has no bytes; empty if neither is so.
std::string absence_of(const std::string& path);

/// A file that a user named, only to be read. Unlike a cache, it must exist and not be empty.
Store open_existing(const std::string& path, int wait_ms = Store::patient_wait_ms,
                    Reading reading = Reading::everything);

}  // namespace sparsesmith
