#pragma once

#include <baton/tracker.hpp>

#include "trial/journal_reader.hpp"

namespace baton::detail {

/// A journal line as trackers get it. An image that is missing or torn, as after a power cut, or
/// that is no PNG, as behind a link to some other file, is left out, and its path is put in
/// `unreadable`.
TrackedReport tracked_report(JournalLine line, const Path& trial_dir, Path& unreadable);

}  // namespace baton::detail
