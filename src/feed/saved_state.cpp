#include "feed/saved_state.hpp"

#include "core/error.hpp"

namespace sparsesmith::feed {
namespace {

constexpr std::string_view state_mark = "sparsesmith reader 1\n";
constexpr std::size_t digest_bytes = 32;

/// The offsets and the filters' memories follow this header, and then an `Ending`.
struct Header {
  std::array<char, digest_bytes> identity;
  std::int64_t rank, ranks, turn;
};

struct Ending {
  std::array<char, digest_bytes> digest_before;  ///< It covers all that comes before the ending.
  std::int64_t taken;
  std::array<char, digest_bytes> own_digest;  ///< It covers the two fields above.
};

std::string digest_of(const Ending& ending) {
  return digest({reinterpret_cast<const char*>(&ending), offsetof(Ending, own_digest)});
}

std::string_view view_of(const std::array<char, digest_bytes>& characters) {
  return {characters.data(), digest_bytes};
}

template <class T>
void append_items(std::string& bytes, std::span<const T> items) {
  bytes.append(reinterpret_cast<const char*>(items.data()), items.size_bytes());
}

template <class T>
void take_items(std::string_view& bytes, std::span<T> items) {
  require(bytes.size() >= items.size_bytes(), "the reader's state is cut short");
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(items.data()), items.size_bytes()));
}

}  // namespace

std::string save_state(const Stream& stream, const Progress& origin) {
  const auto& [cursor, memories] = origin;
  Header header{{}, stream.settings().rank, stream.settings().ranks, cursor.turn};
  stream.identity().copy(header.identity.data(), digest_bytes);
  std::string bytes(state_mark);
  append_items<Header>(bytes, {&header, 1});
  append_items<std::int64_t>(bytes, cursor.offsets);
  append_items<FilterMemory>(bytes, memories);
  Ending ending{};
  digest(bytes).copy(ending.digest_before.data(), digest_bytes);
  append_items<Ending>(bytes, {&ending, 1});
  return bytes;
}

void set_taken(std::string& state, std::int64_t taken) {
  Ending ending{};
  char* place = state.data() + state.size() - sizeof ending;
  std::memcpy(&ending, place, sizeof ending);
  ending.taken = taken;
  digest_of(ending).copy(ending.own_digest.data(), digest_bytes);
  std::memcpy(place, &ending, sizeof ending);
}

Bookmark load_state(const Stream& stream, std::string_view state) {
  const StreamSettings& settings = stream.settings();
  require(!settings.replay, "a replay cannot be resumed");
  require(state.starts_with(state_mark), "this is not a reader's state, or it is from a later release");
  std::string_view rest = state.substr(0, state.size() - std::min(state.size(), sizeof(Ending)));
  Ending ending{};
  state.copy(reinterpret_cast<char*>(&ending), sizeof ending, rest.size());
  require(view_of(ending.digest_before) == digest(rest) && view_of(ending.own_digest) == digest_of(ending),
          "the reader's state is damaged");
  rest.remove_prefix(std::min(rest.size(), state_mark.size()));

  Header header{};
  take_items<Header>(rest, {&header, 1});
  require(view_of(header.identity) == stream.identity(),
          "the state is from a reader with other files, another order of them, or another seed, filters or "
          "shuffle");
  require(header.rank == settings.rank && header.ranks == settings.ranks,
          "the state is from rank {} of {}, and this reader is rank {} of {}. Save and load a state for each "
          "rank",
          header.rank, header.ranks, settings.rank, settings.ranks);
  Bookmark bookmark{{stream.start(), std::vector<FilterMemory>(stream.is_filtered() ? lanes : 0)},
                    ending.taken};
  auto& [cursor, memories] = bookmark.origin;
  cursor.turn = header.turn;
  take_items<std::int64_t>(rest, cursor.offsets);
  take_items<FilterMemory>(rest, memories);
  require(rest.empty() && stream.holds(cursor) && ending.taken >= 0, "the reader's state is damaged");
  return bookmark;
}

}  // namespace sparsesmith::feed
