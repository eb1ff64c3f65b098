#include "rewrite/engine.h"

#include <atomic>
#include <ranges>

#include "base/error.h"
#include "graph/shapes.h"
#include "rewrite/rewriter.h"

namespace planish {
namespace {

std::optional<Verdict> escape(const Match& match) {
  for (const Node* node : match.nodes()) {
    if (node == &match.root()) continue;
    for (const Value* value : node->outputs) {
      if (!value) continue;
      if (value->is_output())
        return Verdict::refuse(Why::value_escapes, "'{}' is a graph output", value->name);
      for (const Use& use : value->uses) {
        if (std::ranges::find(match.nodes(), use.node) == match.nodes().end()) {
          return Verdict::refuse(Why::value_escapes, "'{}' is also used by node '{}'", value->name,
                                 use.node->name);
        }
      }
    }
  }
  return std::nullopt;
}

// A replacement joins one group and becomes its way out, so no node that stays may be that group's way out
// too.
bool breaks_up_a_group(const Match& match) {
  const auto group = match.pattern().shares_inner_nodes() ? match.root().group : match.group();
  return std::ranges::any_of(match.nodes(),
                             [&](const Node* node) { return node->group && node->group != group; });
}

void check_groups(const Model& model) {
  std::unordered_set<const Group*> ended;
  for (const auto nodes = all_nodes(model.graph()); const Node* node : nodes | std::views::reverse) {
    if (!node->group || ended.insert(node->group.get()).second) continue;
    const auto is_outside = [&](const Use& use) { return use.node->group != node->group; };
    for (const Value* value : node->outputs) {
      if (value && (value->is_output() || std::ranges::any_of(value->uses, is_outside)))
        fail("'{}' is used outside its group {}", value->name, node->group->name);
    }
  }
}

size_t new_sweep_number() {
  static std::atomic<size_t> sweeps = 0;
  return ++sweeps;
}

}  // namespace

std::optional<Match> Engine::find_match(const Model& model, const Node& root, const Pattern& pattern,
                                        const Available& available) {
  std::optional<Match> found;
  std::optional<Verdict> first_refusal;
  for_each_binding(pattern.expr(), root, available, [&](const Binding& binding) {
    Match match(pattern, model, options_.evaluator, binding, options_.frozen);
    if (phase_ != Phase::quantize && breaks_up_a_group(match)) return false;
    Verdict verdict = pattern.verdict(match);
    if (verdict.kind == Verdict::Kind::accepted && !pattern.shares_inner_nodes()) {
      if (auto refusal = escape(match)) verdict = std::move(*refusal);
    }
    if (verdict.kind == Verdict::Kind::accepted) {
      match.set_finding(std::move(verdict.finding));
      found = std::move(match);
    } else if (verdict.kind == Verdict::Kind::refused && !first_refusal) {
      first_refusal = std::move(verdict);
    }
    return found.has_value();
  });
  if (!found && first_refusal) {
    plan_.refusals.push_back({phase_, pattern.name(), root.name, first_refusal->why, first_refusal->message});
  }
  return found;
}

std::optional<Step> Engine::next_step(const Match& match) {
  Step step{.id = match.pattern().name() + "@" + match.root().name,
            .phase = phase_,
            .pattern = match.pattern().name()};
  // A replacement takes over its root's name, so a pattern can fit at one name again.
  if (const auto before = times_applied_.find(step.id); before != times_applied_.end()) {
    step.id += fmt::format("#{}", before->second + 1);
  }
  for (const Node* node : match.nodes()) step.nodes.push_back(node->name);
  if (options_.disabled.contains(step.id)) {
    step.apply = false;
    if (listed_as_disabled_.insert(step.id).second) plan_.steps.push_back(std::move(step));
    return std::nullopt;
  }
  if (options_.fuel == 0) return std::nullopt;
  return step;
}

void Engine::record(Step step) {
  ++times_applied_[step.pattern + "@" + step.nodes.back()];
  --options_.fuel;
  plan_.steps.push_back(std::move(step));
}

bool Engine::apply(Model& model, const Match& match, std::list<Node>::const_iterator& resume) {
  std::optional<Step> step = next_step(match);
  if (!step) return false;
  Rewriter rewriter(model, match);
  Values results = match.pattern().replacement(match, rewriter);
  const auto refuse = [&](Why why, const std::string& message) {
    plan_.refusals.push_back({phase_, step->pattern, match.root().name, why, message});
    rewriter.discard();
    return false;
  };
  if (const auto conflict = rewriter.type_conflict(results)) return refuse(Why::changes_shape, *conflict);
  if (const Value* lost = match.keeps_variables() ? rewriter.lost_variable(results) : nullptr)
    return refuse(Why::trained_parameter, fmt::format("'{}' may yet change in training", lost->name));
  if (rewriter.changes_nothing(results)) {
    rewriter.discard();
    return false;
  }
  if (steps_left_-- == 0)
    fail("the patterns do not settle on {}: '{}' keeps applying", model.label(), step->id);
  if (const Node* first_new = rewriter.commit(std::move(results))) resume = first_new->position;
  record(std::move(*step));
  if (options_.checked) {
    check_links(model);
    check_groups(model);
  }
  return true;
}

// Types are inferred along the way, so one sweep settles a chain in which each shape waits on the fold before
// it.
bool Engine::sweep(Model& model, const Graph& graph, const Patterns& patterns) {
  const Available any = [](const Node&) { return true; };
  const size_t sweep_number = new_sweep_number();
  bool changed = false;
  for (auto next = graph.nodes.begin(); next != graph.nodes.end();) {
    if (options_.progress) options_.progress->throw_if_cancelled();
    const Node& node = *next++;
    for (const Subgraph& subgraph : node.subgraphs) changed |= sweep(model, *subgraph.graph, patterns);
    infer_node(model, node);
    model.edit(node).sweep = sweep_number;
    for (const Pattern& pattern : patterns) {
      const auto match = find_match(model, node, pattern, any);
      if (match && apply(model, *match, next)) {
        changed = true;
        break;
      }
    }
  }
  return changed;
}

void Engine::rewrite(Model& model, Phase phase, const Patterns& patterns) {
  constexpr size_t most_steps_per_node = 50;
  // Before opset 7, operands were aligned by an attribute, not broadcast as patterns assume.
  if (model.opset() < 7) return;
  phase_ = phase;
  steps_left_ = most_steps_per_node * (all_nodes(model.graph()).size() + 1);
  const size_t earlier_refusals = plan_.refusals.size();
  while (sweep(model, model.graph(), patterns)) {
    // Only the refusals of the last sweep still stand.
    plan_.refusals.resize(earlier_refusals);
    model.erase_unused();
  }
}

std::vector<Match> Engine::claim(const Model& model, Phase phase, const Patterns& patterns) {
  phase_ = phase;
  const auto steps_before = std::ssize(plan_.steps);
  const auto refusals_before = std::ssize(plan_.refusals);
  std::unordered_set<const Node*> claimed;
  const Available unclaimed = [&](const Node& node) { return !claimed.contains(&node); };
  std::vector<Match> matches;
  for (const auto nodes = all_nodes(model.graph()); const Node* node : nodes | std::views::reverse) {
    for (const Pattern& pattern : patterns) {
      auto match = find_match(model, *node, pattern, unclaimed);
      if (!match) continue;
      // What becomes of a match in the quantize phase is a decision in the plan, not a step.
      if (phase != Phase::quantize) {
        auto step = next_step(*match);
        if (!step) continue;
        record(std::move(*step));
      }
      claimed.insert(match->nodes().begin(), match->nodes().end());
      matches.push_back(std::move(*match));
      break;
    }
  }
  std::reverse(plan_.steps.begin() + steps_before, plan_.steps.end());
  std::reverse(plan_.refusals.begin() + refusals_before, plan_.refusals.end());
  std::ranges::reverse(matches);
  return matches;
}

void Engine::fuse(Model& model, const Patterns& patterns) {
  size_t step = plan_.steps.size();
  std::map<std::string, int> counts;
  for (const Match& match : claim(model, Phase::fuse, patterns)) {
    const std::string kind = match.pattern().group_kind(match);
    const auto group = std::make_shared<const Group>(fmt::format("{}_{}", kind, counts[kind]++), kind);
    for (const Node* node : match.nodes()) model.edit(*node).group = group;
    while (!plan_.steps[step].apply) ++step;
    plan_.steps[step++].group = group->name;
  }
}

}  // namespace planish
