// Samples for a tune that are made from a file of chess positions.
#pragma once

#include <string>

#include "core/operation.hpp"
#include "samples/sample_file.hpp"

namespace sparsesmith {

/// Whether the file starts as one of the reader's formats. A failure names the file.
bool holds_positions(const std::string& path);

bool takes_boards(const Operation& operation);

IndexRows sample_boards(const std::string& path, const RecordType& type);

/// Gives both views' rows in the feature set that has so many inputs. That is the newest such set that the
/// drop-in has learned, or else piece-square inputs.
IndexSample sample_features(const std::string& path, std::int64_t inputs,
                            const std::string& feature_sets_folder);

}  // namespace sparsesmith
