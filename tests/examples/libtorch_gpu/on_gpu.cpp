// <baton/torch.hpp> with tensors on a GPU.
//
//   on_gpu N         trains, and kills itself once iteration N is durable
//   on_gpu streams   saves and restores a buffer while a side stream has yet to write it

#include <baton/baton.hpp>
#include <baton/torch.hpp>

#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/cuda.h>

#include <csignal>
#include <string>

namespace {

namespace session = baton::session;
namespace libtorch = baton::libtorch;

torch::Tensor draw(at::IntArrayRef shape) { return torch::randn(shape, torch::kCUDA); }

struct Model : torch::nn::Module {
  torch::Tensor plain = register_parameter("plain", draw({3, 4}));
  torch::Tensor turned = register_parameter("turned", draw({4, 3}).t());
  torch::Tensor brain = register_parameter("brain", draw({4}).to(torch::kBFloat16));
  torch::Tensor mark = register_buffer("mark", draw({}));
};

void train(int last) {
  torch::manual_seed(0);
  const Model model;
  torch::optim::AdamW optimizer{model.parameters()};
  int step = 0;
  baton::State state;
  state.replicated("step", step);
  libtorch::add_module(state, "model", model);
  libtorch::add_optimizer(state, "optimizer", optimizer);
  libtorch::add_generator(state, "random", at::cuda::detail::getDefaultCUDAGenerator());
  if (const auto checkpoint = session::get_checkpoint()) checkpoint->restore(state);

  while (++step <= 8) {
    optimizer.zero_grad();
    const torch::Tensor sum = model.plain + (model.turned * model.brain);
    torch::dropout(sum, 0.3, true).square().mean().backward();
    optimizer.step();
    session::report({}, state);
    session::wait_for_checkpoint();
    if (step == last) std::raise(SIGKILL);
  }
}

void fill_late(const torch::Tensor& tensor, int value) {
  torch::cuda::synchronize();
  const c10::cuda::CUDAStreamGuard side{c10::cuda::getStreamFromPool()};
  const torch::Tensor matrix = draw({8192, 8192});
  for (int product = 0; product < 20; ++product) matrix.mm(matrix);
  tensor.fill_(value);
}

void use_side_streams() {
  const Model model;
  baton::State state;
  libtorch::add_module(state, "model", model);
  // The first round loads kernels, which waits for the device anyway.
  for (int value = 1; value <= 2; ++value) {
    fill_late(model.mark, value);
    session::report({}, state);
    session::wait_for_checkpoint();
  }
  fill_late(model.mark, 3);
  baton::Checkpoint::open(session::get_trial_dir() / "checkpoints/checkpoint_000001")
      .restore(state);
  torch::cuda::synchronize();
  session::report({}, state);
}

}  // namespace

int main(int /*count*/, char** arguments) {
  const std::string argument = arguments[1];
  const auto run = [&] { argument == "streams" ? use_side_streams() : train(std::stoi(argument)); };
  return baton::fit({}, run).exit_code();
}
