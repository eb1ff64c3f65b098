#include "metrics/distance.h"

#include <numeric>

#include "metrics/intervals.h"

namespace planish {
namespace {

using Channel = Distance::Channel;
using Channels = Distance::Channels;

constexpr int64_t most_channels = 4096;
// Up to here, channels are taken for quantities of their own: colours, coordinates, regression targets.
constexpr size_t few_channels = 8;

double total(std::span<const double> values) { return std::accumulate(values.begin(), values.end(), 0.0); }

// Narrow integers are pixels or sound. Wide ones are ids, where a near miss is a miss.
bool is_quantity(DType dtype) { return is_float(dtype) || (is_integer(dtype) && bit_width(dtype) <= 16); }

double unequal_share(const Tensor& found, const Tensor& reference) {
  if (found.shape() != reference.shape()) return 1;
  if (is_quantity(reference.dtype()) && is_numeric(found.dtype())) return 0;
  if (!is_numeric(reference.dtype()) || !is_numeric(found.dtype()) || reference.size() == 0)
    return found == reference ? 0 : 1;
  const std::vector<int64_t> got = found.to_int64s();
  const std::vector<int64_t> wanted = reference.to_int64s();
  return std::inner_product(got.begin(), got.end(), wanted.begin(), 0.0, std::plus(), std::not_equal_to()) /
         static_cast<double>(got.size());
}

// Elements lie in runs of `run` that belong to one channel.
Channels measure(std::span<const float> found, std::span<const float> reference, size_t channels, size_t run,
                 size_t part) {
  Channels measured(channels);
  for (size_t first = 0, index = 0; first < reference.size(); first += run) {
    Channel& channel = measured[index];
    index = index + 1 == channels ? 0 : index + 1;
    double count = 0, sum = 0, squares = 0, noise = 0, least = channel.least, most = channel.most;
    for (size_t at = first; at < first + run; ++at) {
      const double value = reference[at];
      if (!std::isfinite(value)) continue;
      count += 1;
      sum += value;
      squares += value * value;
      least = std::min(least, value);
      most = std::max(most, value);
      noise += (found[at] - value) * (found[at] - value);
    }
    channel.count += count;
    channel.sum += sum;
    channel.squares += squares;
    channel.least = least;
    channel.most = most;
    channel.noise[part] += noise;
    channel.counts[part] += count;
  }
  return measured;
}

std::array<Channels, 3> measure_views(const Tensor& found, const Tensor& reference, size_t part) {
  const Tensor got = found.cast(DType::float32);
  const Tensor wanted = reference.cast(DType::float32);
  const auto along = [&](int64_t channels, int64_t run) {
    return channels > most_channels
               ? Channels{}
               : measure(got.values<float>(), wanted.values<float>(), channels, run, part);
  };
  const Shape& shape = reference.shape();
  std::array<Channels, 3> views;
  if (shape.size() > 2) views[1] = along(shape[1], reference.size() / shape[0] / shape[1]);
  if (shape.size() > 1) views[2] = along(shape.back(), 1);
  views[0] = along(1, reference.size());
  return views;
}

double range(const Channel& channel) { return channel.count > 0 ? channel.most - channel.least : 0; }
double power(const Channel& channel) { return channel.count > 0 ? channel.squares / channel.count : 0; }

// A handful of values says nothing of how far a channel varies, so their size stands in.
double variance(const Channel& channel) {
  constexpr double handful = 8;
  if (channel.count < handful) return power(channel);
  return std::max(power(channel) - std::pow(channel.sum / channel.count, 2), 0.0);
}

bool holds_scores(const Channel& channel) {
  return channel.least >= 0 && channel.most <= 1 && channel.most > 0.25;
}

double median(std::vector<double> values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

// The mean squared error that costs each channel 100 points.
std::vector<double> yardsticks(const Channels& channels, const Channel& whole) {
  double widest = 0;
  for (const Channel& channel : channels) widest = std::max(widest, variance(channel));
  const auto is_live = [&](const Channel& channel) {
    return variance(channel) > 1e-6 * power(channel) &&
           (variance(channel) > 1e-9 * widest || holds_scores(channel));
  };
  std::array<std::vector<double>, 2> live;  // By holds_scores.
  for (const Channel& channel : channels) {
    if (is_live(channel)) live[holds_scores(channel) ? 1 : 0].push_back(variance(channel));
  }
  const std::array usual{median(live[0]), median(live[1])};
  double for_dead = usual[0] > 0 ? usual[0] : usual[1];
  if (for_dead == 0) for_dead = power(whole) > 0 ? power(whole) : 1;

  std::vector<double> yardsticks;
  for (const Channel& channel : channels) {
    if (!is_live(channel)) {
      yardsticks.push_back(std::max(for_dead, power(channel)));
    } else if (channels.size() > few_channels) {
      yardsticks.push_back(std::max(variance(channel), usual[holds_scores(channel) ? 1 : 0]));
    } else {
      constexpr double enough_for_a_range = 64;
      const double by_range =
          channel.count < enough_for_a_range ? INFINITY : std::pow(range(channel) / 10, 2);
      yardsticks.push_back(std::min(variance(channel), by_range));
    }
  }
  return yardsticks;
}

double weighted_mean(std::span<const double> sums, std::span<const double> counts,
                     std::span<const double> weights) {
  const double count = std::inner_product(counts.begin(), counts.end(), weights.begin(), 0.0);
  return count > 0 ? std::inner_product(sums.begin(), sums.end(), weights.begin(), 0.0) / count : 0;
}

// Identical outputs read as the most, since JSON has no infinity.
double decibels(double signal, double noise) {
  constexpr double most = 150;
  if (noise == 0) return most;
  return std::isfinite(noise) ? std::clamp(10 * std::log10(signal / noise), -most, most) : -most;
}

// The whole output counts as a channel only where no axis does.
std::vector<const Channels*> judged_views(const Distance::Output& output) {
  std::vector<const Channels*> views;
  for (const Channels& view : std::span(output.views).subspan(1)) {
    if (!view.empty()) views.push_back(&view);
  }
  if (views.empty() && !output.views[0].empty()) views.push_back(output.views.data());
  return views;
}

}  // namespace

void Distance::Channel::merge(const Channel& other) {
  count += other.count;
  sum += other.sum;
  squares += other.squares;
  least = std::min(least, other.least);
  most = std::max(most, other.most);
  std::ranges::transform(noise, other.noise, noise.begin(), std::plus());
  std::ranges::transform(counts, other.counts, counts.begin(), std::plus());
}

Distance::Distance(const std::vector<Port>& outputs) {
  for (const Port& port : outputs) outputs_.push_back({port.name});
}

void Distance::add(size_t feed, const Outputs& found, const Outputs& reference) {
  const size_t part = feed % parts;
  for (size_t index = 0; index < outputs_.size(); ++index) {
    const double unequal = unequal_share(found[index], reference[index]);
    const bool measurable =
        unequal == 0 && is_quantity(reference[index].dtype()) && reference[index].size() > 0;
    const auto views =
        measurable ? measure_views(found[index], reference[index], part) : std::array<Channels, 3>{};

    const std::scoped_lock lock(mutex_);
    Output& output = outputs_[index];
    if (index == 0) feeds_[part] += 1;
    output.unequal[part] += unequal;
    if (!measurable) continue;
    output.broken = output.broken || !std::isfinite(views[0][0].noise[part]);
    for (size_t view = 0; view < views.size(); ++view) {
      Channels& channels = output.views[view];
      if (!output.seen) channels.resize(views[view].size());
      if (channels.size() != views[view].size()) channels.clear();
      for (size_t channel = 0; channel < channels.size(); ++channel)
        channels[channel].merge(views[view][channel]);
    }
    output.seen = true;
  }
}

bool Distance::broken() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(outputs_, &Output::broken);
}

void Distance::assess(Assessment& assessment) const {
  const std::scoped_lock lock(mutex_);
  if (total(feeds_) == 0) return;
  struct Judged {
    const Output* output;
    const Channel* channel;
    double yardstick;
  };
  static const Channel no_channel;
  std::vector<Judged> judged;
  for (const Output& output : outputs_) {
    const double unequal = total(output.unequal) / total(feeds_);
    const Channel& whole = output.seen ? output.views[0][0] : no_channel;
    double worst = 0;
    double mean = 0;
    judged.push_back({&output, &no_channel, 1});
    for (const Channels* view : output.broken ? std::vector<const Channels*>{} : judged_views(output)) {
      const std::vector<double> sticks = yardsticks(*view, whole);
      double sum = 0;
      for (size_t index = 0; index < view->size(); ++index) {
        const Channel& channel = (*view)[index];
        const double noise = total(channel.noise) / std::max(channel.count, 1.0);
        judged.push_back({&output, &channel, sticks[index]});
        sum += noise / sticks[index];
        worst = std::max(worst, noise / std::max(sticks[index], variance(channel)));
      }
      mean = std::max(mean, sum / static_cast<double>(view->size()));
    }
    const double relative_noise = total(whole.noise) / (whole.squares > 0 ? whole.squares : 1);
    const double snr = decibels(1, relative_noise + unequal);
    assessment.loss += 100 * (mean + unequal);
    assessment.outputs.push_back({output.name, snr, std::min(snr, decibels(1, worst + unequal))});
  }

  std::vector<size_t> filled;
  for (size_t part = 0; part < parts; ++part) {
    if (feeds_[part] > 0) filled.push_back(part);
  }
  assessment.estimated_drop = within_points(bootstrap(filled.size(), [&](std::span<const double> drawn) {
    std::array<double, parts> weights{};
    for (size_t index = 0; index < filled.size(); ++index) weights[filled[index]] = drawn[index];
    double worst = 0;
    for (const auto& [output, channel, yardstick] : judged) {
      worst = std::max(worst, weighted_mean(channel->noise, channel->counts, weights) / yardstick +
                                  weighted_mean(output->unequal, feeds_, weights));
    }
    return 100 * worst;
  }));
}

}  // namespace planish
