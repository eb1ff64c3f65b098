#pragma once

#include <fmt/format.h>

#include <any>

#include "rewrite/evaluator.h"
#include "rewrite/matcher.h"
#include "rewrite/plan.h"

namespace planish {

class Pattern;

/// What a pattern's check makes of a match.
struct Verdict {
  enum class Kind { accepted, refused, unrelated };

  Kind kind = Kind::accepted;
  Why why{};
  std::string message;
  std::any finding;

  /// `finding` is what the check worked out, for the replacement to read with Match::finding.
  static Verdict accept(std::any finding = {}) { return {.finding = std::move(finding)}; }

  /// A near miss, which goes into the plan. Say what was found and what is needed.
  template <typename... Args>
  static Verdict refuse(Why why, fmt::format_string<Args...> message, Args&&... args) {
    return {Kind::refused, why, fmt::format(message, std::forward<Args>(args)...)};
  }

  /// The nodes do something else altogether, so there is nothing to report.
  static Verdict unrelated() { return {Kind::unrelated}; }
  static Verdict accept_if(bool related) { return related ? accept() : unrelated(); }
};

/// A place where a pattern fits, with a read-only view of the model.
class Match {
 public:
  Match(const Pattern& pattern, const Model& model, const Evaluator& evaluator, Binding binding,
        bool frozen = false);

  const Pattern& pattern() const { return *pattern_; }
  const Model& model() const { return *model_; }
  int64_t opset() const { return model_->opset(); }

  const Node& root() const { return *nodes_.back(); }
  /// Each once, with the root last.
  const std::vector<const Node*>& nodes() const { return nodes_; }

  /// The group that a replacement joins: the root's, or else that of another matched node.
  std::shared_ptr<const Group> group() const;

  /// Null if the capture is in a part of the pattern that did not take part.
  const Value* find(const Capture& capture) const;
  bool has(const Capture& capture) const { return find(capture) != nullptr; }
  const Value& operator[](const Capture& capture) const;
  /// The producer of a captured value.
  const Node& node(const Capture& capture) const;
  const Tensor& constant(const Capture& capture) const;

  /// Whether a node of the root's graph stands before it, so that a replacement may use its results.
  bool precedes_root(const Node& node) const;

  /// The variables whose values the matched nodes read.
  Values variables() const;
  /// Whether a replacement has to read those too.
  bool keeps_variables() const { return !frozen_; }

  /// Computes values that depend on constants alone. Throws an Error if the runtime cannot.
  std::vector<Tensor> evaluate(const Values& values) const;

  template <typename T>
  const T& finding() const {
    return std::any_cast<const T&>(finding_);
  }
  void set_finding(std::any finding) { finding_ = std::move(finding); }

 private:
  const Pattern* pattern_;
  const Model* model_;
  const Evaluator* evaluator_;
  bool frozen_;
  std::vector<const Node*> nodes_;
  std::vector<std::pair<std::string, const Value*>> captures_;
  std::any finding_;
};

class Rewriter;

/// A rule: what to look for, when it applies, and what follows. The engine supplies the safety rules.
class Pattern {
 public:
  using Check = std::function<Verdict(const Match&)>;
  /// Returns a value for each output of the root; null, or too few, for those that are unused.
  using Replace = std::function<Values(const Match&, Rewriter&)>;
  /// Returns the kind of group that the matched nodes make, such as "FusedConvBNAct".
  using Fuse = std::function<std::string(const Match&)>;

  Pattern(std::string name, Expr expr) : name_(std::move(name)), expr_(std::move(expr)) {}

  Pattern&& check(Check check) && { return check_ = std::move(check), std::move(*this); }
  Pattern&& replace(Replace replace) && { return replace_ = std::move(replace), std::move(*this); }
  Pattern&& fuse(Fuse fuse) && { return fuse_ = std::move(fuse), std::move(*this); }

  /// Applies even where an inner node has other users, for whom it stays. For replacements that cost nothing
  /// more than the root did.
  Pattern&& sharing_inner_nodes() && { return shares_inner_nodes_ = true, std::move(*this); }

  const std::string& name() const { return name_; }
  const Expr& expr() const { return expr_; }
  bool shares_inner_nodes() const { return shares_inner_nodes_; }

  Verdict verdict(const Match& match) const { return check_ ? check_(match) : Verdict::accept(); }
  Values replacement(const Match& match, Rewriter& rewriter) const { return replace_(match, rewriter); }
  std::string group_kind(const Match& match) const { return fuse_(match); }

 private:
  std::string name_;
  Expr expr_;
  Check check_;
  Replace replace_;
  Fuse fuse_;
  bool shares_inner_nodes_ = false;
};

using Patterns = std::vector<Pattern>;

}  // namespace planish
