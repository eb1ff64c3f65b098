#pragma once

#include "deploy/commands.h"
#include "tracking/tracker.h"

namespace planish {

/// The run tree of one `deploy`. If the store cannot be written, that is a note, and the job goes on.
class DeployRecord {
 public:
  DeployRecord(const DeployOptions& options, const Job& job, Progress& progress);

  void add_data(const std::string& role, const Dataset& data);
  /// Adds "run" to the report.
  void identify(Json& report);
  /// `folder` has the result's files.
  void finish(const Json& report, const Model& delivered, const Path& folder);
  /// From a handler of the exception that ended the job.
  void fail();

 private:
  void attempt(const std::function<void()>& work);
  void add_child(const std::string& type, const std::string& name, const std::string& parent,
                 const Batch& batch, std::string* id = nullptr);
  void add_candidates(const Json& report, const std::string& graph, const Path& folder);

  /// Passes notes on, and is not cancelled with the job, whose end has yet to be recorded.
  class Notes final : public Progress {
   public:
    explicit Notes(Progress& job) : job_(job) {}

   private:
    void on_note(std::string_view text) override { job_.note(text); }
    Progress& job_;
  };

  Notes progress_;
  std::string project_;
  std::unique_ptr<Tracker> tracker_;
  std::string run_;
};

/// Tags for what describe() says of a device.
Pairs device_tags(const Json& device);

}  // namespace planish
