#include "support/simulated_disk.hpp"

#include <algorithm>
#include <cerrno>
#include <random>

#include "core/files.hpp"

namespace baton::testing {
namespace {

using detail::FileType;
using detail::IoError;
using detail::OpenMode;

/// The part of the path below the trial's folder, if it is the lease's. Otherwise empty.
Path lease_part(const Path& path) {
  Path below;
  for (const Path& part : path) {
    const std::string name = part;
    if (!below.empty() || name.starts_with(".owner-") || name.starts_with(".permit-") ||
        name.starts_with(".lease")) {
      below /= part;
    }
  }
  return below;
}

bool is_owner_file(const Path& path) { return !lease_part(path).empty(); }

}  // namespace

void Disk::apply(const Edit& edit, std::string& contents) {
  if (!edit.bytes) {
    contents.resize(edit.offset);
    return;
  }
  contents.resize(std::max(contents.size(), edit.offset + edit.bytes->size()));
  contents.replace(edit.offset, edit.bytes->size(), *edit.bytes);
}

void Disk::apply(const Relink& relink, Names& names) {
  for (const auto& [name, id] : relink) {
    names.erase(name);
    if (id) names[name] = *id;
  }
}

void Disk::edit(Id file, Edit change) {
  apply(change, nodes_[file].contents);
  nodes_[file].edits.push_back(std::move(change));
}

void Disk::relink(Id folder, Relink change) {
  apply(change, nodes_[folder].names);
  nodes_[folder].relinks.push_back(std::move(change));
}

std::optional<Disk::Id> Disk::find(const Path& path) const {
  Id id = 0;
  for (const Path& part : path.relative_path()) {
    if (part.empty()) continue;
    const auto found = nodes_[id].names.find(part.string());
    if (found == nodes_[id].names.end()) return std::nullopt;
    id = found->second;
  }
  return id;
}

Disk Disk::after(const PowerCut& cut) const {
  std::mt19937 random{cut.seed};
  const auto survives = [&](Loss loss) {
    return loss == Loss::none || (loss == Loss::random && random() % 2 == 0);
  };
  Disk disk = *this;
  for (Node& node : disk.nodes_) {
    for (Edit& edit : node.edits) {
      const bool is_torn = cut.contents == Loss::random && edit.bytes && random() % 3 == 0;
      if (is_torn) edit.bytes->resize(random() % (edit.bytes->size() + 1));
      if (survives(cut.contents)) apply(edit, node.synced_contents);
    }
    for (const Relink& relink : node.relinks) {
      if (survives(cut.names)) apply(relink, node.synced_names);
    }
    node.contents = node.synced_contents;
    node.names = node.synced_names;
    node.edits.clear();
    node.relinks.clear();
  }
  return disk;
}

std::map<std::string, std::string> Disk::tree() const {
  std::map<std::string, std::string> files;
  const std::function<void(const std::string&, Id)> visit = [&](const std::string& path, Id id) {
    files[nodes_[id].is_folder ? path + "/" : path] = nodes_[id].contents;
    for (const auto& [name, child] : nodes_[id].names) visit((path + "/").append(name), child);
  };
  visit("", 0);
  return files;
}

std::string Operation::describe() const {
  return kind + " " + std::to_string(occurrence) + " of " + path;
}

class SimulatedFileSystem::OpenFile final : public detail::File {
 public:
  OpenFile(SimulatedFileSystem& system, Path path, Disk::Id id, bool is_writable)
      : system_(system),
        disk_(system.disk_for(path)),
        path_(std::move(path)),
        id_(id),
        is_writable_(is_writable) {}

  std::int64_t read(std::int64_t offset, std::span<std::byte> into) override {
    std::size_t count = 0;
    system_.perform("read", path_, Effect::reads, [&](const Fate& /*fate*/) {
      const std::string& contents = node().contents;
      count = contents.copy(reinterpret_cast<char*>(into.data()), into.size(),
                            std::min(static_cast<std::size_t>(offset), contents.size()));
    });
    return static_cast<std::int64_t>(count);
  }

  void write(std::int64_t offset, std::span<const detail::ByteView> pieces) override {
    system_.perform("write", path_, Effect::changes, [&](const Fate& fate) {
      if (!is_writable_) throw IoError("write", path_, EBADF);
      std::string bytes;
      for (const detail::ByteView piece : pieces) bytes += detail::text_of(piece);
      if (fate.error != 0) bytes.resize(bytes.size() / 2);
      if (!bytes.empty()) disk_.edit(id_, {static_cast<std::size_t>(offset), std::move(bytes)});
    });
  }

  std::int64_t size() override {
    std::int64_t size = 0;
    system_.perform("size", path_, Effect::reads,
                    [&](const Fate& /*fate*/) { size = std::ssize(node().contents); });
    return size;
  }

  void resize(std::int64_t size) override {
    system_.perform("resize", path_, Effect::changes, [&](const Fate& /*fate*/) {
      disk_.edit(id_, {static_cast<std::size_t>(size)});
    });
  }

  void sync() override {
    system_.perform("sync", path_, Effect::changes, [&](const Fate& fate) {
      // As on Linux, what a failed sync did not write can still be read, but no later one writes
      // it.
      if (fate.error != 0) {
        std::erase_if(node().edits, [](const Disk::Edit& edit) { return edit.bytes.has_value(); });
        node().edits.push_back({node().contents.size()});
        return;
      }
      for (const Disk::Edit& edit : node().edits) Disk::apply(edit, node().synced_contents);
      node().edits.clear();
    });
  }

  void close() override {
    system_.perform("close", path_, Effect::reads, [](const Fate& /*fate*/) {});
  }

 private:
  Disk::Node& node() { return disk_.nodes_[id_]; }

  SimulatedFileSystem& system_;
  Disk& disk_;
  Path path_;
  Disk::Id id_;
  bool is_writable_;
};

void SimulatedFileSystem::perform(const std::string& kind, const Path& path, Effect effect,
                                  const std::function<void(const Fate&)>& action) {
  const std::scoped_lock lock{mutex_};
  if (is_owner_file(path)) {
    action({});
    return;
  }
  const Operation operation{kind, path, ++occurrences_[{kind, path}]};
  const Fate fate = hooks_.before ? hooks_.before(operation) : Fate{};
  if (fate.takes_effect) action(fate);
  if (hooks_.after && effect == Effect::changes) hooks_.after(operation, disk_);
  if (fate.error != 0) throw IoError(kind, path, fate.error);
}

Disk& SimulatedFileSystem::disk_for(const Path& path) {
  return is_owner_file(path) ? owners_ : disk_;
}

std::optional<Disk::Id> SimulatedFileSystem::find(const Path& path) const {
  return is_owner_file(path) ? owners_.find(lease_part(path)) : disk_.find(path);
}

Disk::Id SimulatedFileSystem::id_of(const std::string& action, const Path& path) {
  const auto id = find(path);
  if (!id) throw IoError(action, path, ENOENT);
  return *id;
}

Disk::Id SimulatedFileSystem::parent_of(const std::string& action, const Path& path) {
  if (!is_owner_file(path) || is_owner_file(path.parent_path()))
    return id_of(action, path.parent_path());
  owned_folder_ = path.parent_path();
  return 0;
}

Disk::Id SimulatedFileSystem::add(const Path& path, bool is_folder) {
  Disk& disk = disk_for(path);
  const Disk::Id parent = parent_of("create", path);
  if (disk.nodes_[parent].names.contains(path.filename())) throw IoError("create", path, EEXIST);
  disk.nodes_.push_back({.is_folder = is_folder});
  disk.relink(parent, {{path.filename(), disk.nodes_.size() - 1}});
  return disk.nodes_.size() - 1;
}

Disk SimulatedFileSystem::snapshot() const {
  const std::scoped_lock lock{mutex_};
  return disk_;
}

std::unique_ptr<detail::File> SimulatedFileSystem::open(const Path& path, OpenMode mode) {
  Disk::Id id = 0;
  if (mode == OpenMode::read || mode == OpenMode::update) {
    perform("open", path, Effect::reads, [&](const Fate& /*fate*/) { id = id_of("open", path); });
  } else {
    perform("create", path, Effect::changes, [&](const Fate& /*fate*/) { id = add(path, false); });
  }
  return std::make_unique<OpenFile>(*this, path, id, mode != OpenMode::read);
}

detail::FileStatus SimulatedFileSystem::status(const Path& path) {
  detail::FileStatus status;
  perform("status", path, Effect::reads, [&](const Fate& /*fate*/) {
    const auto id = find(path);
    if (!id) return;
    const Disk::Node& node = disk_for(path).nodes_[*id];
    status = {node.is_folder ? FileType::directory : FileType::regular, std::ssize(node.contents)};
  });
  return status;
}

std::vector<std::string> SimulatedFileSystem::list(const Path& directory) {
  std::vector<std::string> names;
  perform("list", directory, Effect::reads, [&](const Fate& /*fate*/) {
    Disk::Names all = disk_for(directory).nodes_[id_of("list", directory)].names;
    if (directory == owned_folder_) {
      all.insert(owners_.nodes_[0].names.begin(), owners_.nodes_[0].names.end());
    }
    for (const auto& [name, id] : all) names.push_back(name);
  });
  return names;
}

bool SimulatedFileSystem::make_directory(const Path& path) {
  bool is_new = false;
  perform("make_directory", path, Effect::changes, [&](const Fate& /*fate*/) {
    is_new = !find(path);
    if (is_new) add(path, true);
  });
  return is_new;
}

void SimulatedFileSystem::rename(const Path& from, const Path& to) {
  perform("rename", from, Effect::changes, [&](const Fate& /*fate*/) {
    Disk& disk = disk_for(from);
    const Disk::Id id = id_of("rename", from);
    const Disk::Id source = parent_of("rename", from);
    if (is_owner_file(from) && !is_owner_file(to)) {  // An empty file, as a marker.
      add(to, false);
      disk.relink(source, {{from.filename(), std::nullopt}});
      return;
    }
    const Disk::Id target = parent_of("rename", to);
    if (const auto old = find(to); old && !disk.nodes_[*old].names.empty()) {
      throw IoError("rename to", to, ENOTEMPTY);
    }
    if (source == target) {
      disk.relink(source, {{from.filename(), std::nullopt}, {to.filename(), id}});
    } else {
      disk.relink(source, {{from.filename(), std::nullopt}});
      disk.relink(target, {{to.filename(), id}});
    }
  });
}

void SimulatedFileSystem::link(const Path& existing, const Path& name) {
  perform("link", name, Effect::changes, [&](const Fate& /*fate*/) {
    if (disk_.find(name)) throw IoError("link", name, EEXIST);
    disk_.relink(id_of("link", name.parent_path()), {{name.filename(), id_of("link", existing)}});
  });
}

void SimulatedFileSystem::remove(const Path& path) {
  perform("remove", path, Effect::changes, [&](const Fate& /*fate*/) {
    Disk& disk = disk_for(path);
    const auto id = find(path);
    if (!id) return;
    if (!disk.nodes_[*id].names.empty()) throw IoError("remove", path, ENOTEMPTY);
    disk.relink(parent_of("remove", path), {{path.filename(), std::nullopt}});
  });
}

void SimulatedFileSystem::sync_directory(const Path& directory) {
  perform("sync_directory", directory, Effect::changes, [&](const Fate& fate) {
    Disk::Node& node = disk_.nodes_[id_of("sync", directory)];
    if (fate.error != 0) return;
    node.synced_names = node.names;
    node.relinks.clear();
  });
}

}  // namespace baton::testing
