#include "recovery/channel_statistics.h"

#include <mutex>

#include "recovery/matrix.h"

namespace planish {
namespace {

struct Sums {
  Eigen::ArrayXf low;
  Eigen::ArrayXf high;
  Eigen::ArrayXd sum;
  Eigen::ArrayXd squares;
  double count = 0;

  explicit Sums(Eigen::Index channels)
      : low(Eigen::ArrayXf::Constant(channels, INFINITY)),
        high(-low),
        sum(Eigen::ArrayXd::Zero(channels)),
        squares(sum) {}

  void add(const Sums& other) {
    low = low.min(other.low);
    high = high.max(other.high);
    sum += other.sum;
    squares += other.squares;
    count += other.count;
  }
};

Sums sums_of(const Observation& seen, const ChannelView& view) {
  const auto channels = static_cast<Eigen::Index>(view.channels);
  Sums sums(channels);
  if (seen.values.empty()) return sums;
  sums.count = static_cast<double>(seen.values.size()) / static_cast<double>(view.channels);
  const auto run =
      view.channels_last ? 1 : static_cast<Eigen::Index>(seen.values.size() / view.channels / seen.shape[0]);
  for (const float* next = seen.values.data(); next != seen.values.data() + seen.values.size();
       next += channels * run) {
    if (run == 1) {
      const Eigen::Map<const Eigen::ArrayXf> row(next, channels);
      sums.low = sums.low.min(row);
      sums.high = sums.high.max(row);
      sums.sum += row.cast<double>();
      sums.squares += row.square().cast<double>();
      continue;
    }
    const Eigen::Map<const Matrix> planes(next, channels, run);
    sums.low = sums.low.min(planes.rowwise().minCoeff().array());
    sums.high = sums.high.max(planes.rowwise().maxCoeff().array());
    sums.sum += planes.rowwise().sum().array().cast<double>();
    sums.squares += planes.rowwise().squaredNorm().array().cast<double>();
  }
  return sums;
}

// Floating-point sums depend on their order, so samples that finish early wait for their turn.
class OrderedSums {
 public:
  explicit OrderedSums(size_t channels) : total_(static_cast<Eigen::Index>(channels)) {}

  void add(size_t sample, Sums sums) {
    waiting_.emplace(sample, std::move(sums));
    for (; !waiting_.empty() && waiting_.begin()->first == next_; ++next_)
      total_.add(waiting_.extract(next_).mapped());
  }

  ChannelStatistics statistics() const {
    const double count = std::max(total_.count, 1.0);
    const Eigen::ArrayXf variance =
        (total_.squares / count - (total_.sum / count).square()).max(0).cast<float>();
    return {{total_.low.begin(), total_.low.end()},
            {total_.high.begin(), total_.high.end()},
            {variance.begin(), variance.end()}};
  }

 private:
  Sums total_;
  size_t next_ = 0;
  std::map<size_t, Sums> waiting_;
};

}  // namespace

std::vector<ChannelStatistics> measure_channels(const Runtime& runtime, const Model& model,
                                                const std::vector<ChannelView>& views, const Dataset& data,
                                                Progress& progress) {
  Values tensors;
  std::vector<OrderedSums> totals;
  for (const ChannelView& view : views) {
    tensors.push_back(view.tensor);
    totals.emplace_back(view.channels);
  }
  std::mutex mutex;
  progress.begin("Measuring channels", data.size());
  const auto see = [&](const Observation& seen) {
    Sums sums = sums_of(seen, views[seen.tensor]);
    const std::scoped_lock lock(mutex);
    totals[seen.tensor].add(seen.sample, std::move(sums));
  };
  observe(runtime, model, tensors, data, see, progress);
  std::vector<ChannelStatistics> statistics;
  statistics.reserve(totals.size());
  for (const OrderedSums& total : totals) statistics.push_back(total.statistics());
  return statistics;
}

}  // namespace planish
