#include "deploy/report_page.h"

#include <string_view>

namespace planish {

std::string report_page(const Json& report) {
  constexpr std::string_view page =
#include "report_page.inc"
      ;
  constexpr std::string_view slot = "{{report}}";
  std::string html(page.substr(0, page.find(slot)));
  for (const char c : to_text(report)) {
    // Inside a script element only a less-than sign can start markup, and JSON has those in strings alone.
    html += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  }
  return html.append(page.substr(page.find(slot) + slot.size()));
}

}  // namespace planish
