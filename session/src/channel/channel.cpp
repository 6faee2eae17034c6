#include "session/channel/channel.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <ranges>
#include <utility>

#include "channel/links.hpp"
#include "session/channel/messages.hpp"
#include "session/channel/process_exit.hpp"

namespace baton::detail {

/// An ending on its way to rank 0.
struct Channel::Trouble {
  Ending ending{};
  /// A rank's own error says more than a mismatch of calls, which it may well have caused.
  bool is_mismatch = false;

  void serialize(auto& archive, unsigned /*version*/) {
    fields(archive, ending.kind, ending.message, is_mismatch);
  }
};

namespace {

std::unique_ptr<Transport> connect() {
  Transport::start_mpi();
  return std::make_unique<Transport>();
}

}  // namespace

Channel::Channel(const Timeouts& timeouts)
    : watchdog_(timeouts),
      transport_(connect()),
      place_(transport_->place()),
      links_(std::make_unique<Links>(*transport_, watchdog_, roster_)) {
  watchdog_.enter(Watchdog::Phase::baton);
  set_current_place(place_);
  set_heartbeat(links_.get());
  set_timeouts(timeouts);
  roster_ = ask(*this, {Call::Kind::start}, Member::self(transport_->node_leader()), Roster::of);
  watchdog_.set_roster(roster_);
  set_early_exit_handler([this](int code) {
    const int exit_code = code == 0 ? 1 : code;  // The run has not finished.
    watchdog_.last_words(
        {Ending::Kind::failed, fmt::format("{} called exit({}) inside fit{}",
                                           roster_.name(place_.rank), code, watchdog_.when())},
        exit_code);
    std::_Exit(exit_code);
  });
}

Channel::~Channel() {
  set_early_exit_handler({});
  set_heartbeat(nullptr);
  set_current_place({});
}

void Channel::set_timeouts(const Timeouts& timeouts) {
  watchdog_.set_timeouts(timeouts);
  links_->set_hang_timeout(timeouts.hang);
}

Flags Channel::meet(const Call& call, Message& message, Flags flags) {
  if (pending_ending_) pending_ending_->raise();
  links_->begin(call.kind, std::nullopt);
  return hold_meeting(call, message, flags, std::nullopt);
}

Flags Channel::meet(const Call& call) {
  Message nothing;
  return meet(call, nothing);
}

void Channel::fail(const Ending& ending, bool peers_in_collective) {
  if (!pending_ending_) {
    watchdog_.enter(Watchdog::Phase::baton);
    links_->begin(peers_in_collective ? Call::Kind::start : Call::Kind::returned,
                  peers_in_collective ? std::nullopt : std::optional{ending});
    Message nothing;
    hold_meeting({}, nothing, 0, Trouble{ending});
  }
  pending_ending_.value_or(ending).raise();
}

void Channel::end(const Ending& ending) {
  pending_ending_ = ending;
  ending.raise();
}

std::optional<Ending> Channel::reopen() {
  watchdog_.enter(Watchdog::Phase::baton);
  return std::exchange(pending_ending_, std::nullopt);
}

void Channel::run_blocking(const std::function<void(Transport&)>& calls) {
  watchdog_.enter(Watchdog::Phase::mpi);
  calls(*transport_);
  watchdog_.enter(Watchdog::Phase::baton);
}

Flags Channel::gather_children(const Call& call, Message& message,
                               std::optional<Trouble>& trouble) {
  Flags flags = 0;
  for (const int child : links_->tree().children) {
    Header header;
    const std::string_view body = links_->receive(child, header);
    flags |= header.flags;
    if (header.kind == Header::Kind::ending) {
      auto theirs = unpack<Trouble>(body);
      if (!trouble || (trouble->is_mismatch && !theirs.is_mismatch)) trouble = std::move(theirs);
    } else if (trouble) {
      continue;
    } else if (header.call != call) {
      trouble = {{Ending::Kind::failed,
                  fmt::format("{} {}, but {} {}{}. All ranks must make the same collective calls.",
                              roster_.name(child), describe(header.call), roster_.name(place_.rank),
                              describe(call), watchdog_.when())},
                 true};
    } else {
      try {
        message.absorb(body, child);
      } catch (...) {
        trouble = {ending_for_current_exception()};
      }
    }
  }
  return flags;
}

Flags Channel::hold_meeting(const Call& call, Message& message, Flags flags,
                            std::optional<Trouble> trouble) {
  const Tree& tree = links_->tree();
  watchdog_.set_call(call.kind);
  flags |= gather_children(call, message, trouble);
  if (hooks_.own_flags) flags |= hooks_.own_flags();

  try {
    if (!trouble && is_root()) {
      message.conclude(flags);
      if (hooks_.decide) flags |= hooks_.decide(flags);
      if (!tree.children.empty()) message.write_down(links_->draft());
    } else if (!trouble) {
      message.write_up(links_->draft());
    }
  } catch (...) {
    trouble = {ending_for_current_exception()};
  }
  Header header{.call = call, .flags = flags};
  if (trouble) {
    header.kind = Header::Kind::ending;
    pack(*trouble, links_->draft());
  }

  std::string_view verdict;
  if (!is_root()) {
    links_->send(tree.parent, header);
    verdict = links_->receive(tree.parent, header);
    if (!tree.children.empty()) links_->draft().append(verdict);
  }
  // The largest subtree first.
  for (const int child : tree.children | std::views::reverse) links_->send(child, header);

  if (header.kind == Header::Kind::ending) {
    const Ending ending = trouble && is_root() ? trouble->ending : unpack<Trouble>(verdict).ending;
    if (is_root() && hooks_.announce) hooks_.announce(ending);
    end(ending);
  }
  if (!is_root()) message.read_down(verdict);
  last_flags_ = header.flags;
  return last_flags_;
}

}  // namespace baton::detail
