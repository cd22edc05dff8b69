#include "feed/saved_state.hpp"

#include "core/error.hpp"

namespace sparsesmith::feed {
namespace {

constexpr std::string_view state_mark = "sparsesmith reader 1\n";
constexpr std::size_t digest_bytes = 32;

/// The offsets, the filters' memories and a digest of all before it follow this header.
struct Header {
  std::array<char, digest_bytes> identity;
  std::int64_t rank, ranks, turn, taken;
};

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

std::string save_state(const Stream& stream, const Bookmark& bookmark) {
  const auto& [cursor, memories] = bookmark.origin;
  Header header{{}, stream.settings().rank, stream.settings().ranks, cursor.turn, bookmark.taken};
  stream.identity().copy(header.identity.data(), digest_bytes);
  std::string bytes(state_mark);
  append_items<Header>(bytes, {&header, 1});
  append_items<std::int64_t>(bytes, cursor.offsets);
  append_items<FilterMemory>(bytes, memories);
  return bytes + digest(bytes);
}

Bookmark load_state(const Stream& stream, std::string_view state) {
  const StreamSettings& settings = stream.settings();
  require(!settings.replay, "a replay cannot be resumed");
  require(state.starts_with(state_mark), "this is not a reader's state, or it is from a later release");
  std::string_view rest = state.substr(0, state.size() - std::min(state.size(), digest_bytes));
  require(state.ends_with(digest(rest)), "the reader's state is damaged");
  rest.remove_prefix(std::min(rest.size(), state_mark.size()));

  Header header{};
  take_items<Header>(rest, {&header, 1});
  require(std::string_view(header.identity.data(), digest_bytes) == stream.identity(),
          "the state is from a reader with other files, another order of them, or another seed, filters or "
          "shuffle");
  require(header.rank == settings.rank && header.ranks == settings.ranks,
          "the state is from rank {} of {}, and this reader is rank {} of {}. Save and load a state for each "
          "rank",
          header.rank, header.ranks, settings.rank, settings.ranks);
  Bookmark bookmark{{stream.start(), std::vector<FilterMemory>(stream.is_filtered() ? lanes : 0)},
                    header.taken};
  auto& [cursor, memories] = bookmark.origin;
  cursor.turn = header.turn;
  take_items<std::int64_t>(rest, cursor.offsets);
  take_items<FilterMemory>(rest, memories);
  require(rest.empty() && stream.holds(cursor) && header.taken >= 0, "the reader's state is damaged");
  return bookmark;
}

}  // namespace sparsesmith::feed
