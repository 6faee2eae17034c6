#pragma once

// How a State reaches a tensor, for <baton/torch.hpp>. Nothing here is public.

#include <baton/error.hpp>
#include <baton/state.hpp>

#include <ATen/ATen.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>

namespace baton::detail {

/// A binding that this header has made, which a State takes as it is.
struct TorchBinding : Binding {};

template <>
inline Binding bind<TorchBinding&>(TorchBinding& value) {
  return value;
}

inline Refusal torch_refusal(const std::string& name, const std::string& problem) {
  return Refusal{"the state entry \"" + name + "\" " + problem};
}

inline ElementType element_type_of_tensor(const std::string& name, const at::Tensor& tensor) {
  if (tensor.layout() != at::kStrided || tensor.is_nested() || tensor.is_meta()) {
    throw torch_refusal(name, "is a sparse, nested or meta tensor, which cannot be saved");
  }
  for (const auto& [theirs, ours] : {std::pair{at::kFloat, ElementType::float32},
                                     {at::kDouble, ElementType::float64},
                                     {at::kHalf, ElementType::float16},
                                     {at::kBFloat16, ElementType::bfloat16},
                                     {at::kChar, ElementType::int8},
                                     {at::kShort, ElementType::int16},
                                     {at::kInt, ElementType::int32},
                                     {at::kLong, ElementType::int64},
                                     {at::kByte, ElementType::uint8},
                                     {at::kUInt16, ElementType::uint16},
                                     {at::kUInt32, ElementType::uint32},
                                     {at::kUInt64, ElementType::uint64},
                                     {at::kBool, ElementType::boolean}}) {
    if (tensor.scalar_type() == theirs) return ours;
  }
  throw torch_refusal(name, std::string{"has the dtype "} + c10::toString(tensor.scalar_type()) +
                                ", which a checkpoint cannot hold");
}

/// An entry with the type and the shape that `tensor` has now, and no way to its values yet. Its
/// `count`, which every save and restore calls first, refuses a tensor that has changed in either.
inline TorchBinding bind_like(const std::string& name, const at::Tensor& tensor) {
  TorchBinding binding{
      {.type = element_type_of_tensor(name, tensor), .is_scalar = tensor.dim() == 0}};
  binding.count = [name, tensor, type = tensor.scalar_type(), sizes = tensor.sizes().vec()] {
    if (tensor.scalar_type() != type || !tensor.sizes().equals(sizes)) {
      throw torch_refusal(name, "has changed its dtype or shape since it was added to the State");
    }
    return tensor.numel();
  };
  return binding;
}

inline at::Tensor tensor_over(std::span<const std::byte> bytes, const at::Tensor& like) {
  return at::from_blob(const_cast<std::byte*>(bytes.data()), like.sizes(),
                       at::TensorOptions{like.scalar_type()});
}

/// On any device and with any strides. It returns once the copy is done.
inline void copy_tensor_in(std::span<const std::byte> from, const at::Tensor& tensor) {
  if (from.empty()) return;
  at::Tensor source = tensor_over(from, tensor);
  at::Tensor target = tensor.detach();
  for (std::int64_t axis = 0; axis < tensor.dim(); ++axis) {
    if (tensor.stride(axis) != 0) continue;
    // LibTorch refuses to write an expanded tensor's one element many times.
    source = source.narrow(axis, 0, 1);
    target = target.narrow(axis, 0, 1);
  }
  target.copy_(source);
}

template <bool kIsRankZeros = false>
void add_copied_tensor(State& state, const std::string& name, const at::Tensor& tensor) {
  TorchBinding binding = bind_like(name, tensor);
  binding.is_rank_zeros = kIsRankZeros;
  binding.copy_out = [tensor](std::span<std::byte> to) {
    tensor_over(to, tensor).copy_(tensor.detach());
  };
  binding.copy_in = [tensor](std::span<const std::byte> from) { copy_tensor_in(from, tensor); };
  state.replicated(name, binding, tensor.sizes());
}

inline bool is_plain_memory(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.layout() == at::kStrided && tensor.is_contiguous() &&
         !tensor.is_neg();
}

/// The ranks can share the saving of plain memory, and it is restored with no copy in between.
inline void add_plain_tensor(State& state, const std::string& name, const at::Tensor& tensor) {
  TorchBinding binding = bind_like(name, tensor);
  binding.memory = [name, tensor, count = std::exchange(binding.count, {})] {
    const auto size = static_cast<std::size_t>(count() * tensor.element_size());
    if (!is_plain_memory(tensor)) {
      throw torch_refusal(name,
                          "has changed its device or strides since it was added to the State");
    }
    return std::span{static_cast<const std::byte*>(tensor.data_ptr()), size};
  };
  state.replicated(name, binding, tensor.sizes());
}

}  // namespace baton::detail
