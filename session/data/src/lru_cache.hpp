#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

namespace baton::detail {

/// Keeps the values last used, of any number of owners, within one budget. Thread-safe. A value
/// that is dropped lives on while someone uses it.
template <typename Value>
class LruCache {
  struct Entry;
  using Index = std::unordered_map<std::int64_t, typename std::list<Entry>::iterator>;

 public:
  using Pointer = std::shared_ptr<Value>;

  /// One owner's values, which leave the cache with it.
  class Partition {
   public:
    explicit Partition(LruCache& cache) : cache_(cache) {}
    Partition(const Partition&) = delete;
    Partition& operator=(const Partition&) = delete;
    ~Partition() { cache_.drop_all_of(index_); }

    /// Calls `make`, with no lock held, if the value is not there.
    template <typename Make>
    [[nodiscard]] Pointer get(std::int64_t key, std::int64_t cost, const Make& make) const {
      Pointer value = cache_.find(index_, key);
      if (!value) {
        value = make();
        cache_.put({&index_, key, cost, value});
      }
      return value;
    }

   private:
    LruCache& cache_;
    mutable Index index_;  ///< Under the cache's lock.
  };

  explicit LruCache(std::int64_t budget) : room_(budget) {}

  /// Adds to the budget for as long as the result lives.
  [[nodiscard]] std::shared_ptr<void> reserve(std::int64_t more) {
    const std::scoped_lock lock{mutex_};
    room_ += more;
    return {this, [more](LruCache* cache) {
              const std::scoped_lock again{cache->mutex_};
              cache->room_ -= more;
            }};
  }

 private:
  struct Entry {
    Index* index;
    std::int64_t key;
    std::int64_t cost;
    Pointer value;
  };

  Pointer find(const Index& index, std::int64_t key) {
    const std::scoped_lock lock{mutex_};
    const auto found = index.find(key);
    if (found == index.end()) return nullptr;
    newest_first_.splice(newest_first_.begin(), newest_first_, found->second);
    return found->second->value;
  }

  // These two destroy what they drop only once they have unlocked, as that may wait for the GIL.

  void put(const Entry& entry) {
    std::list<Entry> dropped;
    const std::scoped_lock lock{mutex_};
    if (entry.index->contains(entry.key)) return;
    while (room_ < entry.cost && !newest_first_.empty())
      drop(std::prev(newest_first_.end()), dropped);
    newest_first_.push_front(entry);
    entry.index->emplace(entry.key, newest_first_.begin());
    room_ -= entry.cost;
  }

  void drop_all_of(Index& index) {
    std::list<Entry> dropped;
    const std::scoped_lock lock{mutex_};
    while (!index.empty()) drop(index.begin()->second, dropped);
  }

  void drop(typename std::list<Entry>::iterator entry, std::list<Entry>& dropped) {
    room_ += entry->cost;
    entry->index->erase(entry->key);
    dropped.splice(dropped.end(), newest_first_, entry);
  }

  std::mutex mutex_;
  std::int64_t room_;
  std::list<Entry> newest_first_;
};

}  // namespace baton::detail
