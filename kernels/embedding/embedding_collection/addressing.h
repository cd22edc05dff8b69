// Where a collection's entries and rows lie, for the host and the GPU. Whatever the offsets hold, nothing
// here gives a range out of bounds.
#pragma once

#include "core/elements.h"
#include "kernels/embedding/embedding_collection/args.h"

namespace sparsesmith {

constexpr unsigned no_list = 0xffffffffU;

/// A range of entries. If its offsets are bad, it is empty and keeps the one at fault.
struct List {
  unsigned begin, end;
  bool is_bad;
  long long bad_offset;

  SPARSESMITH_SHARED bool has(unsigned entry) const { return entry >= begin && entry < end; }
  SPARSESMITH_SHARED float mean_factor() const {
    return 1.0F / static_cast<float>(end > begin ? end - begin : 1);
  }
};

/// The offsets cut the entries into lists. With pooling a list is a bag, and without it all of one feature.
struct Lists {
  const CollectionArgs& args;
  bool are_wide, are_bags;

  SPARSESMITH_SHARED unsigned samples() const { return static_cast<unsigned>(args.samples); }
  SPARSESMITH_SHARED unsigned count() const {
    return static_cast<unsigned>(args.features) * (are_bags ? samples() : 1);
  }
  SPARSESMITH_SHARED unsigned feature_of(unsigned list) const { return are_bags ? list / samples() : list; }

  SPARSESMITH_SHARED long long integer(const Tensor& array, unsigned at) const {
    return are_wide ? elements<long long>(array)[at] : elements<int>(array)[at];
  }
  SPARSESMITH_SHARED long long index(unsigned entry) const { return integer(args.indices, entry); }
  SPARSESMITH_SHARED long long offset(unsigned list) const {
    return integer(args.offsets, are_bags ? list : list * samples());
  }

  SPARSESMITH_SHARED List at(unsigned list) const {
    const long long begin = offset(list), end = offset(list + 1);
    const bool begins_well = begin >= 0 && begin <= (list == 0 ? 0 : args.entries);
    if (begins_well && end >= begin && end <= args.entries)
      return {static_cast<unsigned>(begin), static_cast<unsigned>(end), false, 0};
    return {0, 0, true, begins_well ? end : begin};
  }

  /// Copies every `stride`th integer of the batch from `first` on, if the caller wants a copy.
  SPARSESMITH_SHARED void copy_batch(unsigned long long first, unsigned long long stride) const {
    if (args.batch_copy.data == nullptr) return;
    const auto entries = static_cast<unsigned>(args.entries);
    for (unsigned long long i = first; i <= entries + 1ULL * args.features * samples(); i += stride) {
      const auto at = static_cast<unsigned>(i);
      const long long value = at < entries ? index(at) : integer(args.offsets, at - entries);
      if (are_wide) {
        elements<long long>(args.batch_copy)[at] = value;
      } else {
        elements<int>(args.batch_copy)[at] = static_cast<int>(value);
      }
    }
  }

  /// Gives the list that has an entry, or `no_list`. Lists of one length need no search.
  SPARSESMITH_SHARED unsigned owner_of(unsigned entry) const {
    if (count() == 0) return no_list;
    const unsigned length = static_cast<unsigned>(args.entries) / count();
    unsigned list = length == 0 ? count() : entry / length;
    if (list < count() && at(list).has(entry)) return list;
    list = 0;
    for (unsigned left = count(); left > 1; left -= left / 2) {
      if (offset(list + left / 2) <= entry) list += left / 2;
    }
    return at(list).has(entry) ? list : no_list;
  }
};

SPARSESMITH_SHARED const Feature& feature_at(const CollectionArgs& args, unsigned feature) {
  return elements<const Feature>(args.directory)[feature];
}

SPARSESMITH_SHARED bool is_row_of(const Feature& feature, long long index) {
  return static_cast<unsigned long long>(index) < feature.rows;
}

/// The base may be null, so the sum is one of integers.
SPARSESMITH_SHARED char* bytes_after(const Tensor& base, unsigned long long bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<char*>(reinterpret_cast<unsigned long long>(base.data) + bytes);
}

SPARSESMITH_SHARED char* weight_row(const CollectionArgs& args, const Feature& feature, unsigned row,
                                    int type) {
  return bytes_after(args.weight, feature.weight + 1ULL * row * (feature.width * element::bytes(type)));
}

SPARSESMITH_SHARED char* gradient_row(const CollectionArgs& args, const Feature& feature, unsigned row,
                                      int type) {
  return elements<char>(args.grad_weight) +
         (feature.first_element + 1ULL * row * feature.width) * element::bytes(type);
}

SPARSESMITH_SHARED float* moment_row(const CollectionArgs& args, const Feature& feature, unsigned row) {
  return reinterpret_cast<float*>(bytes_after(args.moment, feature.moment)) + 1ULL * row * feature.width;
}

SPARSESMITH_SHARED float* variance_row(const CollectionArgs& args, const Feature& feature, unsigned row,
                                       RowRule rule) {
  return reinterpret_cast<float*>(bytes_after(args.variance, feature.variance)) +
         1ULL * row * (rule == RowRule::rowwise_adagrad ? 1 : feature.width);
}

/// The bytes of an output row that come before a list's own columns.
SPARSESMITH_SHARED unsigned long long bytes_before(const Lists& lists, unsigned list, int type) {
  if (!lists.are_bags) return 0;
  return 1ULL * feature_at(lists.args, lists.feature_of(list)).first_column * element::bytes(type);
}

SPARSESMITH_SHARED char* pooled_row(const Lists& lists, unsigned list, int type) {
  return lists.args.out.row(list % lists.samples()) + bytes_before(lists, list, type);
}

/// The gradient of the output row that an entry of a list adds to.
SPARSESMITH_SHARED const char* output_gradient(const Lists& lists, unsigned list, unsigned entry, int type) {
  const CollectionArgs& args = lists.args;
  const unsigned row = lists.are_bags ? list % lists.samples() : entry;
  return (args.grad_out_rows.data == nullptr ? args.grad_out.row(row)
                                             : elements<char*>(args.grad_out_rows)[row]) +
         bytes_before(lists, list, type);
}

SPARSESMITH_SHARED float gradient_scale(const CollectionArgs& args, unsigned feature) {
  return args.gradient_scales.data == nullptr ? 1 : elements<float>(args.gradient_scales)[feature];
}

}  // namespace sparsesmith
