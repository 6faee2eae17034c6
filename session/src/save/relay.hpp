#pragma once

// Files for ranks that cannot reach each other's storage. They travel through MPI in bounded
// pieces.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/file_system.hpp"
#include "session/channel/channel.hpp"

namespace baton::detail {

/// Creates the file with this name, for writing only.
using CreateFile = std::function<std::unique_ptr<File>(const std::string& name)>;

/// Collective. Rank `from` runs `send`, and whatever it does to the files that it creates, one at a
/// time, is done on each of the ranks `to` with files from `receive`. If that throws on a rank, the
/// rest is dropped there, and the exception is thrown on that rank once the relay is over.
void relay(Channel& channel, const Call& call, int from, const std::vector<int>& to,
           const std::function<void(const CreateFile&)>& send, const CreateFile& receive);

/// Writes a copy of the file that `open` gives, and closes it. It waits for that file with a
/// heartbeat.
void send_copy(const std::function<std::unique_ptr<File>()>& open, File& copy, bool sync);

}  // namespace baton::detail
