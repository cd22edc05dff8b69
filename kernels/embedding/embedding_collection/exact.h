// The plain kernels of a collection's example. They are written from the definitions, in float64, and share
// no arithmetic with the families. Each launch takes one feature or one table.
#pragma once

#include "kernels/common/exact.h"
#include "kernels/embedding/embedding_collection/args.h"

namespace sparsesmith {

/// What one entry adds to the output.
struct ExactEntry {
  long long weight, output;  ///< The first element of its table row, and of the output's row that it adds to.
  double value, factor;
};

/// An item is one element of a feature's output. Without offsets, each entry has a row of its own.
struct ExactPoolArgs : ItemArgs {
  const ExactEntry* entries;
  const long* offsets;
  const float* weight;
  Expected out;
  long long width, first_element, stride;
};

SPARSESMITH_SHARED void work_on(const ExactPoolArgs& a, long long item) {
  const long long row = item / a.width, column = item % a.width;
  const long long begin = a.offsets == nullptr ? row : a.offsets[row],
                  end = a.offsets == nullptr ? row + 1 : a.offsets[row + 1];
  Exact sum;
  for (long long i = begin; i < end; ++i) {
    const double term = a.entries[i].value * a.entries[i].factor * a.weight[a.entries[i].weight + column];
    sum = {sum.value + term, sum.magnitude + size_of(term)};
  }
  a.out.set(a.first_element + row * a.stride + column, sum);
}

/// An item is one entry of a feature.
struct ExactValuesArgs : ItemArgs {
  const ExactEntry* entries;
  const float *weight, *grad_out;
  Expected grad_values;
  long long width, first_entry;
};

SPARSESMITH_SHARED void work_on(const ExactValuesArgs& a, long long item) {
  const ExactEntry& entry = a.entries[a.first_entry + item];
  Exact sum;
  for (long long column = 0; column < a.width; ++column) {
    const double term = entry.factor * a.weight[entry.weight + column] * a.grad_out[entry.output + column];
    sum = {sum.value + term, sum.magnitude + size_of(term)};
  }
  a.grad_values.set(a.first_entry + item, sum);
}

/// An item is one element of a table's gradient.
struct ExactRowSumsArgs : ItemArgs {
  const ExactEntry* entries;
  const int *starts, *order;  ///< The entries of each row.
  const float* grad_out;
  Exact* sums;
  long long width;
};

SPARSESMITH_SHARED void work_on(const ExactRowSumsArgs& a, long long item) {
  const long long row = item / a.width, column = item % a.width;
  Exact sum;
  for (int i = a.starts[row]; i < a.starts[row + 1]; ++i) {
    const ExactEntry& entry = a.entries[a.order[i]];
    const double term = entry.value * entry.factor * a.grad_out[entry.output + column];
    sum = {sum.value + term, sum.magnitude + size_of(term)};
  }
  a.sums[item] = sum;
}

/// An item is one variance of a table, with its row or its element. Noise becomes a variance from 1 to 2
/// first.
struct ExactVarianceArgs : ItemArgs {
  const Exact* sums;
  const int* starts;
  float* before;
  Expected after;
  long long width, covered;
  double keep, gain;
};

SPARSESMITH_SHARED void work_on(const ExactVarianceArgs& a, long long item) {
  const double before = a.before[item] = static_cast<float>(1 + size_of(a.before[item]));
  const long long row = item * a.covered / a.width;
  if (a.starts[row] == a.starts[row + 1]) return a.after.set(item, {before, 0});
  Exact after{a.keep * before, a.keep * before};
  for (long long i = item * a.covered; i < (item + 1) * a.covered; ++i) {
    const double share = a.gain * size_of(a.sums[i].value) / static_cast<double>(a.covered);
    after = {after.value + share * size_of(a.sums[i].value),
             after.magnitude + 3 * share * a.sums[i].magnitude};
  }
  a.after.set(item, after);
}

/// An item is one element of a table. A row that no entry names must keep its bits.
struct ExactRowStepArgs : ItemArgs {
  const Exact* sums;
  const int* starts;
  const float *weight, *moment;
  Expected variance;  ///< As `ExactVarianceArgs` left it.
  Expected weight_out, moment_out;
  RowSettings settings;
  double moment_correction, variance_correction;
  long long width;
  RowRule rule;
};

SPARSESMITH_SHARED void work_on(const ExactRowStepArgs& a, long long i) {
  const long long row = i / a.width;
  if (a.rule == RowRule::store) return a.weight_out.set(i, a.sums[i]);
  const double weight = a.weight[i], moment = a.rule == RowRule::adam ? a.moment[i] : 0;
  if (a.starts[row] == a.starts[row + 1]) {
    a.moment_out.set(i, {moment, 0});
    return a.weight_out.set(i, {weight, 0});
  }
  const RowSettings& s = a.settings;
  Exact move = a.sums[i];
  if (a.rule == RowRule::adam) {
    move = {s.beta1 * moment + (1 - s.beta1) * move.value, size_of(moment) + (1 - s.beta1) * move.magnitude};
    a.moment_out.set(i, move);
  }
  if (a.rule != RowRule::sgd) {
    const long long at = a.rule == RowRule::rowwise_adagrad ? row : i;
    const double variance = a.variance.value[at],
                 doubt = a.variance.tolerance[at] / a.variance.relative / variance;
    const double divisor = a.moment_correction * (root_of(variance / a.variance_correction) + s.eps);
    move = {move.value / divisor, (move.magnitude + doubt * size_of(move.value)) / divisor};
  }
  a.weight_out.set(
      i, {weight - s.lr * (move.value + s.weight_decay * weight), size_of(weight) + s.lr * move.magnitude});
}

}  // namespace sparsesmith
