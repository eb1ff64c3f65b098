#include "deploy/evaluation.h"

#include "base/error.h"
#include "base/parallel.h"

namespace planish {

Outputs run_sample(Session& session, const Dataset& data, size_t index, const Feed& feed) {
  try {
    return session.run(feed);
  } catch (const Error& error) {
    fail("sample '{}': {}", data.describe(index), error.what());
  }
}

Assessment evaluate(const Metric& metric, Session& model, Session* reference, const Dataset& data,
                    Progress& progress) {
  const auto tally = metric(data);
  progress.begin("Evaluating", data.size());
  parallel_for(data.size(), [&](size_t index, size_t /*worker*/) {
    const Feed feed = data.feed(index);
    const Outputs wanted = reference ? run_sample(*reference, data, index, feed) : Outputs{};
    tally->add(index, run_sample(model, data, index, feed), reference ? &wanted : nullptr);
    progress.advance();
  });
  return tally->assess();
}

}  // namespace planish
