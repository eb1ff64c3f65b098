#pragma once

#include <memory>

#include "base/progress.h"

namespace planish {

/// Shows progress on standard error: as a bar on a terminal, and elsewhere as one line for each long stage.
class TerminalProgress : public Progress {
 public:
  TerminalProgress();
  ~TerminalProgress() override;

  /// Takes the bar off the screen, before something else is printed.
  void clear();

 private:
  struct Bar;

  void on_begin(std::string_view stage, size_t total) override;
  void on_advance(size_t done, size_t total) override;
  void on_note(std::string_view text) override;

  bool interactive_;
  std::string last_stage_;
  std::unique_ptr<Bar> bar_;
};

}  // namespace planish
