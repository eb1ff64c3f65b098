#include "cli/import.h"

#include <unistd.h>

#include "runtime/packages.h"

namespace planish {

void run_importer(const std::string& source, const Path& output, bool json) {
  const std::string python = python_program();
  // -P keeps a folder called planish or timm in the working directory from being imported.
  std::vector<std::string> words{python, "-P", "-m", "planish.importer", "--output=" + output.string()};
  if (json) words.emplace_back("--json");
  words.insert(words.end(), {"--", source});
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  ::execvp(python.c_str(), arguments.data());
  fail_with_errno("run Python, which PLANISH_PYTHON can name, as", python);
}

}  // namespace planish
