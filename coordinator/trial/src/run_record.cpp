#include "trial/run_record.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <limits>
#include <nlohmann/json.hpp>

#include "checkpoint/storage/store.hpp"
#include "core/files.hpp"
#include "core/json.hpp"
#include "core/text.hpp"
#include "trial/journal_reader.hpp"

namespace baton::detail {
namespace {

constexpr std::int64_t kLargestFile = std::int64_t{256} << 20;
constexpr std::int64_t kLargestInt = std::numeric_limits<int>::max() / 2;

std::optional<std::int64_t> step_if_any(const Json& json, const char* key) {
  return json.contains(key) ? std::optional{whole_number_at(json, key)} : std::nullopt;
}

Parent decode_parent(const Json& json) {
  return {.id = json.at("id"),
          .checkpoint = json.at("checkpoint").get<std::string>(),
          .iteration = whole_number_at(json, "iteration"),
          .attempt = static_cast<int>(whole_number_at(json, "attempt", kLargestInt)),
          .step = step_if_any(json, "step")};
}

/// For a record from before parents were kept, which has only the path that was given.
std::optional<Parent> parent_in_settings(const RunRecord& record) {
  if (!record.settings.contains("resume_from")) return std::nullopt;
  const auto* const given = std::get_if<std::string>(&record.settings.at("resume_from"));
  const auto first = std::ranges::find_if(record.attempts, &AttemptRecord::start_iteration);
  if (given == nullptr || given->empty() || first == record.attempts.end()) return std::nullopt;
  Parent parent{.checkpoint = *given};
  if (!parent.checkpoint.has_filename()) parent.checkpoint = parent.checkpoint.parent_path();
  parent.iteration =
      iteration_named(parent.checkpoint.filename().string()).value_or(first->start_iteration);
  const bool is_own =
      first != record.attempts.begin() && parent.folder().filename() == record.trial;
  return is_own ? std::nullopt : std::optional{parent};
}

AttemptRecord decode_attempt(const Json& json) {
  const auto status = status_named(json.at("status").get<std::string>());
  if (!status) throw Error("an attempt has an unknown status");
  return {.number = static_cast<int>(whole_number_at(json, "number", kLargestInt)),
          .status = *status,
          .reason = json.at("reason"),
          .started = json.at("started"),
          .ended = json.at("ended"),
          .start_iteration = whole_number_at(json, "start_iteration"),
          .end_iteration = whole_number_at(json, "end_iteration"),
          .world_size = static_cast<int>(whole_number_at(json, "world_size", kLargestInt)),
          .hosts = json.at("hosts").get<std::vector<std::string>>(),
          .job = json.at("job"),
          .arguments = json.contains("arguments")
                           ? std::optional{json.at("arguments").get<std::vector<std::string>>()}
                           : std::nullopt,
          .threads = json.value("threads", ""),
          .points = json.value("points", ""),
          .start_point = json.value("start_point", ""),
          .start_point_time = json.value("start_point_time", 0.0),
          .start_step = step_if_any(json, "start_step"),
          .end_step = step_if_any(json, "end_step"),
          .provenance = Provenance::decode(json)};
}

Path abort_reason_path(const Path& trial_dir, int attempt) {
  return trial_dir / "logs" / fmt::format("attempt-{}-last-words.txt", attempt);
}

}  // namespace

Path Parent::folder() const {
  const Path above = checkpoint.parent_path();
  return above.filename() == kCheckpointsFolder ? above.parent_path() : Path{};
}

Json encode_parent(const Parent& parent) {
  Json json{{"id", parent.id},
            {"folder", parent.folder().string()},
            {"checkpoint", parent.checkpoint.string()},
            {"iteration", parent.iteration},
            {"attempt", parent.attempt}};
  if (parent.step) json["step"] = *parent.step;
  return json;
}

Json encode_attempt(const AttemptRecord& attempt) {
  Json json{{"number", attempt.number},
            {"status", to_string(attempt.status)},
            {"reason", attempt.reason},
            {"started", attempt.started},
            {"ended", attempt.ended},
            {"start_iteration", attempt.start_iteration},
            {"end_iteration", attempt.end_iteration},
            {"world_size", attempt.world_size},
            {"hosts", attempt.hosts},
            {"job", attempt.job}};
  if (attempt.start_step) json["start_step"] = *attempt.start_step;
  if (attempt.end_step) json["end_step"] = *attempt.end_step;
  if (attempt.arguments) json["arguments"] = *attempt.arguments;
  attempt.provenance.encode(json);
  if (!attempt.threads.empty()) json["threads"] = attempt.threads;
  if (!attempt.points.empty()) json["points"] = attempt.points;
  if (!attempt.start_point.empty()) {
    json["start_point"] = attempt.start_point;
    json["start_point_time"] = attempt.start_point_time;
  }
  return json;
}

std::string encode_run_record(const RunRecord& record) {
  Json attempts = Json::array();
  for (const AttemptRecord& attempt : record.attempts) attempts.push_back(encode_attempt(attempt));
  const AttemptRecord last = record.attempts.empty() ? AttemptRecord{} : record.attempts.back();
  const bool has_error = last.status == Status::failed || last.status == Status::refused;
  Json json{{"format_version", kRunVersion},
            {"baton_version", BATON_VERSION},
            {"id", record.id},
            {"experiment", record.experiment},
            {"trial", record.trial},
            {"status", to_string(last.status)},
            {"error", has_error ? last.reason : ""},
            {"settings", metrics_to_json(record.settings)},
            {"params", metrics_to_json(record.params)},
            {"attempts", attempts}};
  if (record.parent) json["parent"] = encode_parent(*record.parent);
  for (const auto& [dataset, first, end, iteration, time] : record.skips) {
    json["skips"].push_back({{"dataset", dataset},
                             {"first", first},
                             {"end", end},
                             {"iteration", iteration},
                             {"time", time}});
  }
  return dump_json(json, 2) + "\n";
}

std::optional<RunRecord> decode_run_record(std::string_view text, const Path& origin,
                                           std::string* problem) {
  const auto give_up = [problem](const std::exception& error) {
    if (problem != nullptr) *problem = error.what();
    return std::nullopt;
  };
  try {
    const Json json = parse_json(text);
    if (const std::int64_t version = whole_number_at(json, "format_version");
        version > kRunVersion) {
      throw Refusal(newer_format(origin.string(), version, kRunVersion));
    }
    RunRecord record{.id = json.at("id"),
                     .experiment = json.at("experiment"),
                     .trial = json.at("trial"),
                     .settings = metrics_from_json(json.at("settings")),
                     .params = metrics_from_json(json.at("params"))};
    for (const Json& attempt : json.at("attempts"))
      record.attempts.push_back(decode_attempt(attempt));
    for (const Json& skip : json.value("skips", Json::array())) {
      record.skips.push_back({skip.at("dataset"), whole_number_at(skip, "first"),
                              whole_number_at(skip, "end", kMostSkipped),
                              whole_number_at(skip, "iteration"), skip.at("time")});
    }
    record.parent =
        json.contains("parent") ? decode_parent(json.at("parent")) : parent_in_settings(record);
    return record;
  } catch (const Refusal&) {
    throw;
  } catch (const Error& error) {
    return give_up(error);
  } catch (const Json::exception& error) {
    return give_up(error);
  }
}

std::optional<RunRecord> read_run_record(const Path& trial_dir) {
  const Path path = trial_dir / kRunFile;
  const FileStatus status = file_system().status(path);
  if (status.type != FileType::regular || status.size > kLargestFile) return std::nullopt;
  return decode_run_record(read_file(path, kLargestFile), path);
}

std::string run_record_problem(const Path& trial_dir) {
  const Path path = trial_dir / kRunFile;
  std::string problem = "it lists no attempt";
  try {
    decode_run_record(read_file(path, kLargestFile), path, &problem);
  } catch (const Error& error) {
    problem = error.what();
  }
  return problem;
}

bool record_abort_reason(const Path& trial_dir, int attempt, Status status,
                         const std::string& message) {
  try {
    const auto file = file_system().open(abort_reason_path(trial_dir, attempt), OpenMode::create);
    write_at(*file, 0, bytes_of(fmt::format("{}: {}\n", to_string(status), message)));
    file->close();
  } catch (const IoError& error) {
    return error.code() != EEXIST;
  }
  return true;
}

Path full_disk_marker(const Path& trial_dir, int attempt) {
  return trial_dir / "logs" / fmt::format("attempt-{}-disk-full", attempt);
}

void clear_abort_reason(const Path& trial_dir, int attempt) {
  file_system().remove(full_disk_marker(trial_dir, attempt));
  file_system().remove(abort_reason_path(trial_dir, attempt));
}

void complete_dead_attempt(const Path& trial_dir, AttemptRecord& attempt) {
  attempt.status = Status::failed;
  attempt.ended = attempt.started;
  attempt.end_iteration = attempt.start_iteration;
  attempt.end_step = attempt.start_step;
  if (const auto line = last_journal_line(trial_dir); line && line->attempt == attempt.number) {
    attempt.ended = line->time;
    attempt.end_iteration = line->iteration;
    attempt.end_step = line->step;
  }

  if (path_exists(full_disk_marker(trial_dir, attempt.number))) {
    attempt.reason = fmt::format("cannot write to {}: the disk is full, or the quota is used up",
                                 trial_dir.string());
  }
  const Path path = abort_reason_path(trial_dir, attempt.number);
  if (!path_exists(path)) return;
  const std::string text = read_text(*file_system().open(path, OpenMode::read), 0, 65536);
  const std::size_t colon = text.find(": ");
  const auto status = status_named(std::string_view{text}.substr(0, colon));
  if (!status || colon == std::string::npos || status == Status::running) return;
  attempt.status = *status;
  attempt.reason = text.substr(colon + 2);
  if (attempt.reason.ends_with('\n')) attempt.reason.pop_back();
}

}  // namespace baton::detail
