// A small trainer: a sparse first layer from sparsesmith, a linear head, and plain SGD on made-up positions.
//
//   sparse_layer [cpu|cuda]
//
// Only the first layer runs on the chosen device; the rest stays on the host, to keep the example short.
#include <cstdio>
#include <random>
#include <sparsesmith/sparsesmith.hpp>
#include <string>
#include <vector>

#include "array.hpp"

namespace {

constexpr std::size_t inputs = 768, width = 64, max_active = 32, batch = 512;

void train(bool on_gpu) {
  std::mt19937 random(1);
  std::uniform_real_distribution<float> small(-0.1F, 0.1F);
  Array<int> indices(batch * max_active, on_gpu);
  Array<float> weight(inputs * width, on_gpu), grad_weight(inputs * width, on_gpu), bias(width, on_gpu),
      grad_bias(width, on_gpu);
  Array<float> hidden(batch * width, on_gpu), grad_hidden(batch * width, on_gpu);
  std::vector<float> head(width), worth(inputs), target(batch);
  for (auto* values : {&weight.host, &head, &worth}) {
    for (float& value : *values) value = small(random);
  }
  bias.host.assign(width, 0.5F);

  sparsesmith::SparseLinear layer;
  layer.device = on_gpu ? 0 : SPARSESMITH_CPU;
  layer.rows = batch;
  layer.max_active = max_active;
  layer.inputs = inputs;
  layer.width = width;
  layer.activation = SPARSESMITH_CLIPPED_RELU;
  layer.indices = indices.address();
  layer.weight = weight.address();
  layer.bias = bias.address();
  layer.out = hidden.address();
  layer.grad_out = grad_hidden.address();
  layer.grad_weight = grad_weight.address();
  layer.grad_bias = grad_bias.address();

  layer.saved_bytes = sparsesmith::saved_bytes(layer);
  const Array<char> saved(static_cast<std::size_t>(layer.saved_bytes), on_gpu);
  layer.saved = saved.address();

  const sparsesmith::Launcher launcher;
  for (const int direction : {SPARSESMITH_FORWARD, SPARSESMITH_BACKWARD}) {
    const sparsesmith::Kernels kernels = launcher.prepare(layer, direction);
    std::printf("%s: %s\n", kernels.config, kernels.reason);
    layer.workspace_bytes = std::max(layer.workspace_bytes, kernels.workspace_bytes);
  }
  const Array<char> workspace(static_cast<std::size_t>(layer.workspace_bytes), on_gpu);
  layer.workspace = workspace.address();

  for (int step = 0; step <= 300; ++step) {
    for (std::size_t row = 0; row < batch; ++row) {
      const std::size_t pieces = 2 + random() % (max_active - 1);
      target[row] = 0;
      for (std::size_t k = 0; k < max_active; ++k) {
        const std::size_t piece = random() % inputs;
        indices.host[row * max_active + k] = k < pieces ? static_cast<int>(piece) : -1;
        if (k < pieces) target[row] += worth[piece];
      }
    }
    indices.upload();
    weight.upload();
    bias.upload();
    launcher.forward(layer);
    hidden.download();

    float loss = 0;
    std::vector<float> grad_head(width);
    for (std::size_t row = 0; row < batch; ++row) {
      float error = -target[row];
      for (std::size_t i = 0; i < width; ++i) error += head[i] * hidden.host[row * width + i];
      loss += error * error / batch;
      for (std::size_t i = 0; i < width; ++i) {
        grad_hidden.host[row * width + i] = 2 * error * head[i] / batch;
        grad_head[i] += 2 * error * hidden.host[row * width + i] / batch;
      }
    }
    grad_hidden.upload();
    launcher.backward(layer);
    grad_weight.download();
    grad_bias.download();
    launcher.check(layer.device);

    for (std::size_t i = 0; i < inputs * width; ++i) weight.host[i] -= 2.0F * grad_weight.host[i];
    for (std::size_t i = 0; i < width; ++i) {
      bias.host[i] -= 0.02F * grad_bias.host[i];
      head[i] -= 0.02F * grad_head[i];
    }
    if (step % 100 == 0) std::printf("step %d loss %.5f\n", step, static_cast<double>(loss));
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    train(argc > 1 && std::string(argv[1]) == "cuda");
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
