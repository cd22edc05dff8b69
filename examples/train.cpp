// Trains the net that examples/train.py calls `simple` from a data file, through the C interface alone.
//
//   train DATA [cpu|cuda] [STEPS] [POSITIONS]
//
// The host works out the loss, so that the example needs no CUDA compiler. All else runs on the device.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <random>
#include <sparsesmith/sparsesmith.hpp>
#include <string>

#include "array.hpp"

namespace {

constexpr std::size_t inputs = 768, width = 128, slots = 32;
constexpr float eval_scale = 400, result_share = 0.75F;
constexpr int no_score = 32002;

float sigmoid(float x) {
  return 1 / (1 + std::exp(-x));
}

/// A tensor that is trained, with its gradient and AdamW's state.
struct Parameter {
  Parameter(std::size_t size, float deviation, bool on_gpu)
      : weight(size, on_gpu),
        gradient(size, on_gpu),
        moment(size, on_gpu),
        variance(size, on_gpu),
        progress(1, on_gpu) {
    std::mt19937 random(size);
    std::normal_distribution<float> normal;
    for (float& value : weight.host) value = deviation * normal(random);
    weight.upload();
  }

  sparsesmith_update_tensor described() const {
    sparsesmith_update_tensor tensor{};
    tensor.count = static_cast<std::int64_t>(weight.host.size());
    tensor.weight = weight.address();
    tensor.gradient = gradient.address();
    tensor.moment = moment.address();
    tensor.variance = variance.address();
    tensor.progress = progress.address();
    return tensor;
  }

  Array<float> weight, gradient, moment, variance;
  Array<sparsesmith_update_progress> progress;
};

/// The reader's batches, as both views' rows of bullet's inputs.
class Batches {
 public:
  Batches(const char* path, std::size_t size, int device)
      : boards_(size * SPARSESMITH_BOARD_BYTES, device >= 0),
        table_(std::size_t{2} * 64 * 12 * 64, device >= 0),
        white_(size * slots, device >= 0),
        black_(size * slots, device >= 0),
        us_(size, device >= 0),
        them_(size, device >= 0),
        white_to_move_(size),
        scores_(size),
        results_(size),
        reader_(options_for(&path)) {
    for (std::size_t i = 0; i < table_.host.size(); ++i) {
      const std::size_t square = i % 64, piece = i / 64 % 12, view = i / (std::size_t{64} * 12 * 64);
      table_.host[i] = static_cast<int>(384 * (piece % 2 ^ view) + 64 * (piece / 2) + (square ^ 56 * view));
    }
    table_.upload();
    features_.device = device;
    features_.batch = positions_.capacity = static_cast<std::int64_t>(size);
    features_.boards = boards_.address();
    features_.piece_table_count = 1;
    features_.piece_tables = table_.address();
    features_.white_indices = white_.address();
    features_.black_indices = black_.address();
    positions_.boards = boards_.host.data();
    positions_.white_to_move = white_to_move_.data();
    positions_.score = scores_.data();
    positions_.result = results_.data();
  }

  void feed(sparsesmith::DoubleTransformer& layer) const {
    layer.positions = features_.batch;
    layer.max_active = slots;
    layer.us = us_.address();
    layer.them = them_.address();
    layer.white_indices = white_.address();
    layer.black_indices = black_.address();
  }

  void advance(const sparsesmith::Launcher& launcher) {
    reader_.read(positions_);
    for (std::size_t p = 0; p < white_to_move_.size(); ++p) {
      us_.host[p] = white_to_move_[p];
      them_.host[p] = 1 - us_.host[p];
    }
    boards_.upload();
    us_.upload();
    them_.upload();
    launcher.forward(features_);
  }

  float target(std::size_t p) const {
    const float share = std::abs(scores_[p]) == no_score ? 1 : result_share;
    return share * static_cast<float>(results_[p] + 1) / 2 +
           (1 - share) * sigmoid(static_cast<float>(scores_[p]) / eval_scale);
  }

 private:
  static sparsesmith::ReaderOptions options_for(const char* const* path) {
    sparsesmith::ReaderOptions options;
    options.paths = path;
    options.path_count = options.shuffle = options.cycle = 1;
    return options;
  }

  Array<std::uint8_t> boards_;
  Array<int> table_, white_, black_;
  Array<float> us_, them_;
  std::vector<std::uint8_t> white_to_move_;
  std::vector<int> scores_, results_;
  sparsesmith::PositionReader reader_;
  sparsesmith::Positions positions_;
  sparsesmith::BoardFeatures features_;
};

void train(const char* path, bool on_gpu, int steps, std::size_t size) {
  const int device = on_gpu ? 0 : SPARSESMITH_CPU;
  Batches batches(path, size, device);
  const Parameter table(inputs * width, std::sqrt(2.0F / inputs), on_gpu), bias(width, 0, on_gpu),
      head(2 * width, std::sqrt(1.0F / width), on_gpu), head_bias(1, 0, on_gpu);
  Array<float> out(size, on_gpu), grad_out(size, on_gpu);

  sparsesmith::DoubleTransformer layer;
  batches.feed(layer);
  layer.device = device;
  layer.inputs = inputs;
  layer.l1 = width;
  layer.weight = table.weight.address();
  layer.grad_weight = table.gradient.address();
  layer.bias = bias.weight.address();
  layer.grad_bias = bias.gradient.address();
  layer.output = {1,
                  SPARSESMITH_SQUARED_CLIPPED_RELU,
                  {1, nullptr, head.weight.address(), head_bias.weight.address(), head.gradient.address(),
                   head_bias.gradient.address()}};
  layer.l0 = out.address();
  layer.grad_l0 = grad_out.address();
  layer.saved_bytes = sparsesmith::saved_bytes(layer);
  const Array<char> saved(static_cast<std::size_t>(layer.saved_bytes), on_gpu);
  layer.saved = saved.address();

  // These are bullet's settings of AdamW.
  Array<sparsesmith_update_group> group(1, on_gpu);
  group.host[0] = {1e-3, 0.9, 0.999, 1e-8, 0.01, 0, 1, 0, 0, 0, -1.98, 1.98};
  group.upload();
  const std::vector tensors{table.described(), bias.described(), head.described(), head_bias.described()};
  sparsesmith::OptimizerUpdate update;
  update.device = device;
  update.tensors = tensors.data();
  update.tensor_count = static_cast<std::int64_t>(tensors.size());
  update.groups = group.address();
  update.group_count = 1;

  const sparsesmith::Launcher launcher;
  layer.workspace_bytes = update.workspace_bytes =
      std::max({launcher.prepare(layer, SPARSESMITH_FORWARD).workspace_bytes,
                launcher.prepare(layer, SPARSESMITH_BACKWARD).workspace_bytes,
                launcher.prepare(update, SPARSESMITH_FORWARD).workspace_bytes});
  const Array<char> workspace(static_cast<std::size_t>(layer.workspace_bytes), on_gpu);
  layer.workspace = update.workspace = workspace.address();

  for (int step = 0; step <= steps; ++step) {
    batches.advance(launcher);
    launcher.forward(layer);
    out.download();
    double loss = 0;
    for (std::size_t p = 0; p < size; ++p) {
      const float chance = sigmoid(out.host[p]), error = chance - batches.target(p);
      loss += error * error / static_cast<float>(size);
      grad_out.host[p] = 2 * error * chance * (1 - chance) / static_cast<float>(size);
    }
    grad_out.upload();
    launcher.backward(layer);
    launcher.forward(update);
    if (step % 100 == 0) std::printf("step %d loss %.5f\n", step, loss);
  }
  launcher.check(device);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const std::string device = argc > 2 ? argv[2] : "cpu";
    const int steps = argc > 3 ? std::stoi(argv[3]) : 1000, positions = argc > 4 ? std::stoi(argv[4]) : 16384;
    if (argc < 2 || (device != "cpu" && device != "cuda") || steps < 1 || positions < 1)
      throw std::invalid_argument("usage: train DATA [cpu|cuda] [STEPS] [POSITIONS]");
    train(argv[1], device == "cuda", steps, static_cast<std::size_t>(positions));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
