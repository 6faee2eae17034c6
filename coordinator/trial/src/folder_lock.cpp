#include "trial/folder_lock.hpp"

#include <fmt/core.h>

#include <cerrno>
#include <utility>

#include "core/files.hpp"

namespace baton::detail {
namespace {

Path claim_path(const Path& folder, const std::string& token) {
  return folder / (".lease-" + token);
}

bool is_not_empty(const IoError& error) {
  return error.code() == ENOTEMPTY || error.code() == EEXIST;
}

}  // namespace

FolderLock::FolderLock(Path folder, std::string token)
    : folder_(std::move(folder)), lock_(folder_ / ".lease"), token_(std::move(token)) {}

std::string FolderLock::entry(std::uint64_t number) const {
  return fmt::format("{}.{}", token_, number);
}

bool FolderLock::try_take() {
  const Path claim = claim_path(folder_, token_);
  file_system().make_directory(claim);
  file_system().open(claim / entry(checks_), OpenMode::create)->close();
  try {
    file_system().rename(claim, lock_);  // It replaces only a folder that is empty.
    return true;
  } catch (const IoError& error) {
    if (!is_not_empty(error) && !error.is_missing()) throw;
  }
  remove_tree(claim);
  return false;
}

bool FolderLock::is_held() {
  const std::scoped_lock guard{mutex_};
  // The last check may have been carried out, though its answer was an error.
  for (std::uint64_t number = checks_; number <= checks_ + 1; ++number) {
    try {
      file_system().rename(lock_ / entry(number), lock_ / entry(number + 1));
      checks_ = number + 1;
      return true;
    } catch (const IoError& error) {
      if (!error.is_missing()) throw;
    }
  }
  return false;
}

std::vector<std::string> FolderLock::holders() const {
  file_system().refresh_entries(lock_);
  std::vector<std::string> names = list_if_present(lock_);
  for (std::string& name : names) name = name.substr(0, name.rfind('.'));
  return names;
}

void FolderLock::revoke(const std::string& token) const {
  remove_tree(claim_path(folder_, token));
  if (token == token_) {
    file_system().remove(lock_ / entry(checks_));
  } else {
    file_system().refresh_entries(lock_);
  }
  for (const std::string& name : list_if_present(lock_)) {
    if (name.substr(0, name.rfind('.')) == token) file_system().remove(lock_ / name);
  }
  try {
    file_system().remove(lock_);
  } catch (const IoError& error) {
    if (!is_not_empty(error)) throw;
  }
}

}  // namespace baton::detail
