#include "collectives.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "channel/transport.hpp"
#include "core/files.hpp"
#include "session/channel/messages.hpp"

namespace baton::detail {
namespace {

constexpr std::size_t kRidesOnMeeting = 2048;

/// Values that end up the same on every rank.
class ValuesMessage : public Message {
 public:
  explicit ValuesMessage(std::span<std::byte> values) : values_(values) {}

  void write_down(std::string& out) override { out += text_of(values_); }
  void read_down(std::string_view body) override {
    std::ranges::copy(bytes_of(body), values_.begin());
  }

 protected:
  [[nodiscard]] std::span<std::byte> values() const { return values_; }

 private:
  std::span<std::byte> values_;
};

class ReduceMessage final : public ValuesMessage {
 public:
  ReduceMessage(std::span<std::byte> own, ElementType type, Op op)
      : ValuesMessage(own), type_(type), op_(op) {}

  void absorb(std::string_view body, int /*child*/) override {
    Transport::reduce_into(values(), bytes_of(body), type_, op_);
  }
  void write_up(std::string& out) override { write_down(out); }

 private:
  ElementType type_;
  Op op_;
};

class BroadcastMessage final : public ValuesMessage {
 public:
  BroadcastMessage(std::span<std::byte> own, bool is_source)
      : ValuesMessage(own), has_them_(is_source) {}

  void absorb(std::string_view body, int /*child*/) override {
    read_down(body);
    has_them_ = has_them_ || !body.empty();
  }
  void write_up(std::string& out) override {
    if (has_them_) write_down(out);
  }

 private:
  bool has_them_;
};

void reduce_as(Channel& channel, const Call& call, std::span<std::byte> values, ElementType type,
               Op op) {
  if (values.size() <= kRidesOnMeeting) {
    ReduceMessage message{values, type, op};
    channel.exchange(call, message);
    return;
  }
  channel.exchange(call);
  channel.run_blocking([&](Transport& transport) { transport.all_reduce(values, type, op); });
}

/// MPI has no 16-bit floats. They are reduced as floats and rounded once, at the end.
template <typename Narrow>
void reduce_widened(Channel& channel, const Call& call, std::span<std::byte> bytes) {
  const std::span values{reinterpret_cast<Narrow*>(bytes.data()), bytes.size() / sizeof(Narrow)};
  std::vector<float> wide(values.size());
  std::ranges::transform(values, wide.begin(), &Narrow::to_float);
  reduce_as(channel, call, std::as_writable_bytes(std::span{wide}), ElementType::float32, call.op);
  std::ranges::transform(wide, values.begin(), Narrow::from_float);
}

}  // namespace

void all_reduce(Channel& channel, std::span<std::byte> values, ElementType type, Op op) {
  const Call call{
      .kind = Call::Kind::all_reduce, .type = type, .op = op, .size = std::ssize(values)};
  if (type == ElementType::float16) {
    reduce_widened<Float16>(channel, call, values);
  } else if (type == ElementType::bfloat16) {
    reduce_widened<BFloat16>(channel, call, values);
  } else if (type == ElementType::boolean) {
    reduce_as(channel, call, values, ElementType::uint8, op == Op::min ? Op::min : Op::max);
  } else {
    reduce_as(channel, call, values, type, op);
  }
}

void broadcast(Channel& channel, std::span<std::byte> values, int root) {
  const Place place = channel.place();
  if (root < 0 || root >= place.world_size) {
    throw Refusal(fmt::format("broadcast from rank {}, but the job's ranks are 0 to {}", root,
                              place.world_size - 1));
  }
  const Call call{.kind = Call::Kind::broadcast, .root = root, .size = std::ssize(values)};
  if (values.size() <= kRidesOnMeeting) {
    BroadcastMessage message{values, place.rank == root};
    channel.exchange(call, message);
    return;
  }
  channel.exchange(call);
  channel.run_blocking([&](Transport& transport) { transport.broadcast(values, root); });
}

void all_gather(Channel& channel, std::span<const std::byte> values, std::size_t element_size,
                const std::function<std::byte*(std::size_t)>& allocate) {
  const Call call{.kind = Call::Kind::all_gather, .size = static_cast<std::int64_t>(element_size)};
  const auto sizes = ask_root(channel, call, std::int64_t{std::ssize(values)},
                              [](const std::vector<std::int64_t>& all) { return all; });
  std::byte* const all =
      allocate(static_cast<std::size_t>(std::reduce(sizes.begin(), sizes.end())));
  channel.run_blocking([&](Transport& transport) { transport.all_gather(values, all, sizes); });
}

}  // namespace baton::detail
