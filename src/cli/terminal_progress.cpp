#include "cli/terminal_progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <indicators/progress_bar.hpp>
#include <utility>

#include "cli/text.h"

namespace planish {

namespace option = indicators::option;

struct TerminalProgress::Bar {
  indicators::ProgressBar display;
  std::chrono::steady_clock::time_point last_drawn;
};

TerminalProgress::TerminalProgress() : interactive_(::isatty(STDERR_FILENO) != 0) {}

TerminalProgress::~TerminalProgress() { clear(); }

void TerminalProgress::clear() {
  if (interactive_) fmt::print(stderr, "\r\x1b[K");
}

void TerminalProgress::on_begin(std::string_view stage, size_t total) {
  clear();
  bar_.reset();
  if (!interactive_) {
    if (total > 1 && stage != std::exchange(last_stage_, stage)) fmt::print(stderr, "{}...\n", stage);
    return;
  }
  fmt::print(stderr, "{}...", stage);
  if (total <= 1) return;
  // NOLINTNEXTLINE(modernize-make-unique): the display cannot be moved into place
  bar_.reset(new Bar{indicators::ProgressBar(
      option::PrefixText(fmt::format("{} ", stage)), option::BarWidth(24), option::MaxProgress(total),
      option::ShowPercentage(true), option::ShowRemainingTime(true), option::Stream(std::cerr))});
}

void TerminalProgress::on_advance(size_t done, size_t total) {
  const auto now = std::chrono::steady_clock::now();
  // A bar that reaches its end starts a new line.
  if (!bar_ || done == total || now - bar_->last_drawn < std::chrono::milliseconds(100)) return;
  bar_->last_drawn = now;
  bar_->display.set_progress(done);
}

void TerminalProgress::on_note(std::string_view text) {
  clear();
  fmt::print(stderr, "note: {}\n", cli::printable(std::string(text)));
}

}  // namespace planish
