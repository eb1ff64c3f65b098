#include "deploy/evaluation.h"

#include <numeric>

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

std::vector<size_t> feed_range(size_t first, size_t end) {
  std::vector<size_t> indices(end - first);
  std::iota(indices.begin(), indices.end(), first);
  return indices;
}

void for_each_feed(const Dataset& data, const std::vector<size_t>& indices, std::vector<Session*> sessions,
                   const std::function<void(size_t position, const Feed&)>& visit) {
  constexpr size_t most_bytes = size_t{128} << 20;
  constexpr size_t most_feeds = 256;
  std::erase_if(sessions, [](const Session* session) { return !session || !session->wants_bulk(); });
  if (sessions.empty())
    return parallel_for(indices.size(), [&](size_t position, size_t /*worker*/) {
      visit(position, data.feed(indices[position]));
    });
  for (size_t first = 0; first < indices.size();) {
    std::vector<Feed> feeds;
    for (size_t bytes = 0;
         bytes < most_bytes && feeds.size() < most_feeds && first + feeds.size() < indices.size();) {
      for (const Tensor& tensor : feeds.emplace_back(data.feed(indices[first + feeds.size()])))
        bytes += tensor.bytes().size();
    }
    for (Session* session : sessions) session->expect(feeds);
    parallel_for(feeds.size(),
                 [&](size_t offset, size_t /*worker*/) { visit(first + offset, feeds[offset]); });
    first += feeds.size();
  }
}

Assessment evaluate(const Metric& metric, Session& model, Session* reference, const Dataset& data,
                    Progress& progress) {
  const auto tally = metric(data);
  progress.begin("Evaluating", data.size());
  for_each_feed(data, feed_range(0, data.size()), {&model, reference}, [&](size_t index, const Feed& feed) {
    const Outputs wanted = reference ? run_sample(*reference, data, index, feed) : Outputs{};
    tally->add(index, run_sample(model, data, index, feed), reference ? &wanted : nullptr);
    progress.advance();
  });
  return tally->assess();
}

}  // namespace planish
