#include "save/relay.hpp"

#include <algorithm>
#include <exception>

#include "channel/transport.hpp"
#include "checkpoint/format/body_writer.hpp"
#include "core/files.hpp"
#include "session/channel/messages.hpp"

namespace baton::detail {
namespace {

struct Step {
  enum class Kind : std::uint8_t { done, create, write, resize, sync, close };

  Kind kind = Kind::done;
  std::string name{};
  std::int64_t offset = 0;
  std::int64_t size = 0;

  void serialize(auto& archive, unsigned /*version*/) { fields(archive, kind, name, offset, size); }
};

/// Each step is a round of all ranks, so those that only look on stay in touch however slow the
/// storage is.
class Relay {
 public:
  Relay(Channel& channel, const Call& call, int from, const std::vector<int>& to)
      : channel_(channel), call_(call), from_(from), to_(to) {}

  /// Aligned, as a sink wants it.
  std::span<std::byte> buffer(std::int64_t size) { return buffer_.take(size); }

  /// Returns the sender's step on every rank, with the bytes of a write in `buffer`.
  Step pass(const Step& own) {
    Step step = ask_root(channel_, call_, own, [this](const std::vector<Step>& all) {
      return all[static_cast<std::size_t>(from_)];
    });
    if (step.kind != Step::Kind::write) return step;
    const int rank = channel_.place().rank;
    if (to_.size() == 1 && rank != from_ && rank != to_[0]) return step;

    const auto bytes = buffer(step.size);
    channel_.run_blocking([&](Transport& transport) {
      if (to_.size() == 1) {
        transport.transfer(from_, to_[0], kBulkTag, bytes);
      } else {
        transport.broadcast(bytes, from_);
      }
    });
    return step;
  }

 private:
  Channel& channel_;
  Call call_;
  int from_;
  const std::vector<int>& to_;
  PageBuffer buffer_;
};

class RelayedFile final : public File {
 public:
  RelayedFile(Relay& relay, const std::string& name) : relay_(relay) {
    relay_.pass({Step::Kind::create, name});
  }

  void write(std::int64_t offset, std::span<const ByteView> pieces) override {
    std::int64_t size = 0;
    for (const ByteView piece : pieces) size += std::ssize(piece);
    auto end = relay_.buffer(size).begin();
    for (const ByteView piece : pieces) end = std::ranges::copy(piece, end).out;
    relay_.pass({.kind = Step::Kind::write, .offset = offset, .size = size});
  }
  void resize(std::int64_t size) override {
    relay_.pass({.kind = Step::Kind::resize, .size = size});
  }
  void sync() override { relay_.pass({Step::Kind::sync}); }
  void close() override { relay_.pass({Step::Kind::close}); }

  std::int64_t read(std::int64_t /*offset*/, std::span<std::byte> /*into*/) override {
    return size();
  }
  std::int64_t size() override { throw Error("a relayed file can only be written"); }

 private:
  Relay& relay_;
};

void carry_out(const Step& step, Relay& route, std::unique_ptr<File>& file,
               const CreateFile& create) {
  if (step.kind == Step::Kind::create) file = create(step.name);
  if (step.kind == Step::Kind::write) write_at(*file, step.offset, route.buffer(step.size));
  if (step.kind == Step::Kind::resize) file->resize(step.size);
  if (step.kind == Step::Kind::sync) file->sync();
  if (step.kind == Step::Kind::close) file->close();
}

}  // namespace

void relay(Channel& channel, const Call& call, int from, const std::vector<int>& to,
           const std::function<void(const CreateFile&)>& send, const CreateFile& receive) {
  Relay route{channel, call, from, to};
  if (channel.place().rank == from) {
    send([&](const std::string& name) { return std::make_unique<RelayedFile>(route, name); });
    route.pass({});
    return;
  }
  const bool receives = std::ranges::count(to, channel.place().rank) != 0;
  std::unique_ptr<File> file;
  std::exception_ptr failure;
  for (Step step = route.pass({}); step.kind != Step::Kind::done; step = route.pass({})) {
    if (!receives || failure) continue;
    try {
      with_heartbeat([&] { carry_out(step, route, file, receive); });
    } catch (const Error&) {
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void send_copy(const std::function<std::unique_ptr<File>()>& open, File& copy, bool sync) {
  std::unique_ptr<File> file;
  std::int64_t size = 0;
  with_heartbeat([&] {
    file = open();
    size = file->size();
  });
  for (std::int64_t offset = 0; offset < size; offset += kWindowSize) {
    std::string piece;
    with_heartbeat([&] { piece = read_text(*file, offset, std::min(kWindowSize, size - offset)); });
    write_at(copy, offset, bytes_of(piece));
  }
  if (sync) copy.sync();
  copy.close();
}

}  // namespace baton::detail
