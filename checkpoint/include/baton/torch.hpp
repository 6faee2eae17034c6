#pragma once

// Puts LibTorch's modules, optimizers and generators into a State. It is all in this header: the
// program links LibTorch, and Baton does not.

#include <baton/detail/torch_optimizer.hpp>
#include <baton/detail/torch_tensor.hpp>
#include <baton/state.hpp>

#include <ATen/CPUGeneratorImpl.h>
#include <torch/nn/module.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

namespace baton::detail {

/// Its state's bytes as numbers, since a random engine is stored as text.
inline std::string generator_text(at::Generator generator) {
  const std::scoped_lock lock{generator.mutex()};
  const at::Tensor bytes = generator.get_state();
  std::string text;
  for (const std::uint8_t byte :
       std::span{bytes.data_ptr<std::uint8_t>(), static_cast<std::size_t>(bytes.numel())}) {
    text += std::to_string(byte) + " ";
  }
  return text;
}

inline void set_generator(at::Generator generator, const std::string& text) {
  std::istringstream in{text};
  std::vector<std::uint8_t> bytes;
  for (int byte = 0; in >> byte;) bytes.push_back(static_cast<std::uint8_t>(byte));
  const std::scoped_lock lock{generator.mutex()};
  generator.set_state(
      at::from_blob(bytes.data(), {std::ssize(bytes)}, at::TensorOptions{at::kByte}));
}

}  // namespace baton::detail

/// Each function throws Refusal, and adds nothing, for what cannot be saved.
namespace baton::libtorch {

/// Adds the parameters and buffers as replicated entries `name/<key>`, with the keys of Python's
/// `state_dict`. The State shares those tensors, so call it after `module.to(...)`.
inline void add_module(State& state, const std::string& name, const ::torch::nn::Module& module) {
  State added = state;
  for (const auto& item : module.named_parameters()) {
    const auto add = detail::is_plain_memory(item.value()) ? detail::add_plain_tensor
                                                           : detail::add_copied_tensor<>;
    add(added, name + "/" + item.key(), item.value());
  }
  // Running statistics differ between ranks.
  for (const auto& item : module.named_buffers()) {
    detail::add_copied_tensor<true>(added, name + "/" + item.key(), item.value());
  }
  state = std::move(added);
}

/// Adds the state of an SGD, Adam, AdamW, RMSprop or Adagrad and each group's learning rate, as
/// replicated entries. The optimizer must outlive the State's use.
inline void add_optimizer(State& state, const std::string& name,
                          ::torch::optim::Optimizer& optimizer) {
  State added = state;
  const auto layout =
      std::make_shared<decltype(detail::layout_of(optimizer))>(detail::layout_of(optimizer));
  for (std::size_t group = 0, index = 0; group < layout->size(); ++group) {
    const auto options = [&optimizer, group]() -> auto& {
      return optimizer.param_groups()[group].options();
    };
    for (const at::Tensor& parameter : optimizer.param_groups()[group].params()) {
      detail::add_parameter_state(added, name + "/state/" + std::to_string(index++), optimizer,
                                  parameter, options());
    }
    const std::string prefix = name + "/param_groups/" + std::to_string(group);
    const double given = options().get_lr();
    const auto before = std::make_shared<double>(given);
    // Entries are restored in the order of their names, so this comes before the rate.
    detail::TorchBinding first = detail::bind_accessors<double>(
        [given] { return given; }, [before](double lr) { *before = lr; });
    first.may_be_missing = true;
    added.replicated(prefix + "/given_lr", first);
    detail::TorchBinding rate = detail::bind_accessors<double>(
        [options] { return options().get_lr(); },
        [=](double lr) { options().set_lr(detail::resumed_rate(lr, *before, given)); });
    rate.count = [name, &optimizer, layout] {
      if (detail::layout_of(optimizer) == *layout) return std::int64_t{1};
      throw detail::torch_refusal(name, "has other parameters than when it was added to the State");
    };
    added.replicated(prefix + "/lr", rate);
  }
  state = std::move(added);
}

/// Adds a generator as a per-rank random engine. The default is the one that dropout uses on the
/// CPU.
inline void add_generator(State& state, const std::string& name,
                          const at::Generator& generator = at::detail::getDefaultCPUGenerator()) {
  detail::TorchBinding binding{
      {.type = ElementType::random_engine,
       .variant = "libtorch " + c10::DeviceTypeName(generator.device().type(), true)}};
  binding.encode = [generator] { return detail::generator_text(generator); };
  binding.decode = [generator](const std::string& text) { detail::set_generator(generator, text); };
  binding.accepts = [generator](const std::string& text) {
    try {
      detail::set_generator(generator.clone(), text);
      return true;
    } catch (const c10::Error&) {
      return false;
    }
  };
  state.per_rank(name, binding);
}

}  // namespace baton::libtorch
