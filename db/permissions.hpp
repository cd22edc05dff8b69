// Who may read and write a cache's files. A cache holds samples of training data, and cubins, which are code.
#pragma once

#include <string>

namespace sparsesmith {

/// Makes an empty file and its folders, unless it exists. They belong to their user alone, unless the umask
/// lets the group write, which is how people share a cache.
void create_cache_file(const std::string& path);

/// Makes a cache and its folder belong to their user alone, whatever the umask, and whether or not they are
/// new. With `creates`, it makes what is missing. Throws if another user may have put the folder there.
void keep_private(const std::string& path, bool creates);

/// Gives the mode bits that a file beside the cache should have.
unsigned mode_of(const std::string& path);

bool others_can_read(const std::string& path);

/// Whether any user could have written the file, or put it where it is.
bool anyone_can_write(const std::string& path);

}  // namespace sparsesmith
