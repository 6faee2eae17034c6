#include "checkpoint/storage/staging.hpp"

#include <algorithm>
#include <chrono>
#include <set>
#include <thread>

#include "core/checksum.hpp"
#include "core/files.hpp"

namespace baton::detail {
namespace {

void write_durably(const Path& path, const std::function<void(File&)>& write) {
  const auto file = file_system().open(path, OpenMode::create_direct);
  write(*file);
  file->sync();
  file->close();
}

/// Lists the folder, since NFS remembers for a while that a name it was asked for was not there.
Index await_rank_files(const Path& staging, const FileContents& contents,
                       const std::atomic<bool>& cancelled) {
  std::set<std::string> expected;
  for (const Piece& piece : contents.elsewhere) expected.insert(contents.file_of(piece));
  if (expected.empty()) return {};

  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  while (true) {
    const bool is_last_look = cancelled;
    if (std::ranges::includes(file_system().list(staging), expected)) break;
    if (is_last_look) throw Error("another rank could not write its part");
    // The pause grows with the wait, to add little to a short one and spare the file server.
    std::this_thread::sleep_for(std::clamp<Clock::duration>((Clock::now() - start) / 32,
                                                            std::chrono::microseconds{200},
                                                            std::chrono::milliseconds{250}));
  }
  Index index;
  for (const std::string& name : expected) append_index(index, Head{staging / name}.index());
  return index;
}

void index_and_sync_folder(const Path& staging, const std::string& inner, Index& index) {
  index.folders.push_back(inner);
  for (const std::string& entry : file_system().list(staging / inner)) {
    const std::string name = (Path{inner} / entry).string();
    if (file_system().status(staging / name).type == FileType::directory) {
      index_and_sync_folder(staging, name, index);
      continue;
    }
    FileRecord& record = index.files.emplace_back(FileRecord{.name = name});
    read_in_pieces(staging / name, kBlockSize, [&](ByteView block) {
      record.blocks.push_back(checksum(block));
      record.body_size += std::ssize(block);
    });
    file_system().open(staging / name, OpenMode::read)->sync();
  }
  file_system().sync_directory(staging / inner);
}

}  // namespace

void stage_rank_file(const Path& staging, int rank, const std::function<void(File&)>& write) {
  file_system().make_directory(staging);
  const Path unfinished = staging / (rank_file_name(rank) + ".part");
  write_durably(unfinished, write);
  file_system().rename(unfinished, staging / rank_file_name(rank));
}

void complete_staging(const Path& staging, StateFileWriter& writer, const FileContents& contents,
                      const std::atomic<bool>& cancelled) {
  file_system().make_directory(staging);
  Index others = await_rank_files(staging, contents, cancelled);
  if (contents.summary.has_files) index_and_sync_folder(staging, std::string{kFilesFolder}, others);
  write_durably(staging / kStateFile,
                [&](File& file) { writer.write(file, contents, std::move(others)); });
  file_system().sync_directory(staging);
}

}  // namespace baton::detail
