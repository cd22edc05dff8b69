// Kernel Tuner's cache format. Its times are in milliseconds. A parameter named "family" chooses the
// algorithm, and a config leaves out the parameters that its family lacks.
#pragma once

#include <string>
#include <string_view>

#include "tuner/recording.hpp"

namespace sparsesmith {

inline constexpr std::size_t largest_recording_bytes = std::size_t{512} << 20;
inline constexpr std::size_t most_recorded_configs = 1'000'000;
inline constexpr std::size_t most_recorded_parameters = 64;
inline constexpr std::size_t most_recorded_values = 256;

/// Plain or gzipped. A file that Kernel Tuner left unclosed after a whole entry is accepted, as it accepts
/// it.
Recording parse_recording(std::string_view bytes, bool keep_failures);
/// Reads and parses a file. A failure names the file.
Recording read_recording(const std::string& path, bool keep_failures);

std::string recording_json(const Recording& recording, const std::string& device, const std::string& problem);

}  // namespace sparsesmith
