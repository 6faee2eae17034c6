#pragma once

#include <baton/session.hpp>

#include <mpi.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/file_system.hpp"
#include "core/process.hpp"

namespace baton::detail {

/// Of point-to-point messages.
// NOLINTNEXTLINE(readability-identifier-naming): they are used as plain constants
enum Tag : std::uint8_t { kMessageTag, kBodyTag, kBulkTag, kAlarmTag, kHeardTag, kReceiptTag };

/// Baton's communicator, and each MPI call that it makes on it. MPI's errors end the job. Lengths
/// are not limited to what an int can count. For the thread that calls `fit`, unless noted.
class Transport {
 public:
  /// Returns false if the program has started it. Throws Refusal if the program has finalized it.
  static bool start_mpi();
  static void finalize_mpi();
  /// Whether MPI lets other threads call `start_handover`, `try_receive` and `is_done`.
  static bool is_thread_safe();
  /// MPI_Abort. Only the Attempt calls it.
  static void abort(int exit_code);

  /// Collective over MPI_COMM_WORLD.
  Transport();
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  ~Transport();

  [[nodiscard]] Place place() const { return place_; }
  /// The lowest rank that shares memory with this one.
  [[nodiscard]] int node_leader() const { return node_leader_; }
  [[nodiscard]] MPI_Comm for_user() const { return for_user_; }

  // These return at once. A message holds at most kLongestMessage bytes.
  static constexpr std::size_t kLongestMessage = std::size_t{1} << 30;
  MPI_Request start_send(int to, int tag, ByteView bytes);
  MPI_Request start_receive(int from, int tag, std::span<std::byte> into);
  /// Done only once the receiver has it, so that it needs no later help from this rank.
  MPI_Request start_handover(int to, int tag, ByteView bytes);
  /// Starts to receive a message of any size, if one has come.
  std::optional<MPI_Request> try_receive(int from, int tag, std::string& into);
  static bool is_done(MPI_Request& request);
  /// `bytes` must stay as they are until the message is known to have arrived.
  void send_and_forget(int to, int tag, ByteView bytes);
  /// Takes a short message from any rank, if one has come. Returns its sender, or -1.
  int poll(int tag, std::string& message);

  // These block until the other ranks have done their part.
  void transfer(int from, int to, int tag, std::span<std::byte> bytes);
  void broadcast(std::span<std::byte> bytes, int root);
  void all_reduce(std::span<std::byte> values, ElementType type, Op op);
  void all_gather(ByteView own, std::byte* all, const std::vector<std::int64_t>& sizes);
  /// Each rank r sends `counts[r]` units to every rank. Both buffers are in the order of the ranks.
  void all_to_all(ByteView outgoing, std::span<std::byte> incoming,
                  const std::vector<std::int64_t>& counts, std::size_t unit_size);

  /// `values` = `other` op `values`, on this rank alone.
  static void reduce_into(std::span<std::byte> values, ByteView other, ElementType type, Op op);

 private:
  MPI_Comm own_ = MPI_COMM_NULL;
  MPI_Comm for_user_ = MPI_COMM_NULL;
  Place place_;
  int node_leader_ = 0;
};

}  // namespace baton::detail
