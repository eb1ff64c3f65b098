#include "graph/term.h"

#include <fmt/ranges.h>

#include <cctype>
#include <ranges>

namespace planish {

bool Term::follows_from_inputs() const {
  return std::ranges::none_of(
      symbols, [](const std::string& symbol) { return symbol.starts_with(invented_symbol_mark); });
}

// A dimension spells a term as "49*batch". Inference gives inputs symbols that have no star or leading digit.
std::optional<Term> to_term(const Dim& dim) {
  if (dim.is_fixed()) return Term{dim.size};
  if (dim.symbol.empty()) return std::nullopt;
  Term term;
  for (const auto part : std::views::split(dim.symbol, '*')) {
    const std::string text(part.begin(), part.end());
    if (std::isdigit(static_cast<unsigned char>(text[0]))) {
      term.factor = std::strtoll(text.c_str(), nullptr, 10);
    } else {
      term.symbols.push_back(text);
    }
  }
  return term;
}

Terms to_terms(const Dims& dims) {
  Terms terms;
  for (const Dim& dim : dims) terms.push_back(to_term(dim));
  return terms;
}

Dim to_dim(const std::optional<Term>& term) {
  if (!term || term->factor < 0) return {};
  if (term->is_constant()) return {.size = term->factor};
  const std::string symbols = fmt::format("{}", fmt::join(term->symbols, "*"));
  return {.symbol = term->factor == 1 ? symbols : fmt::format("{}*{}", term->factor, symbols)};
}

std::optional<std::vector<int64_t>> to_constants(const Terms& terms) {
  std::vector<int64_t> constants;
  for (const auto& term : terms) {
    if (!term || !term->is_constant()) return std::nullopt;
    constants.push_back(term->factor);
  }
  return constants;
}

std::optional<Term> multiply(const std::optional<Term>& a, const std::optional<Term>& b) {
  // Repeated squaring would otherwise double the list of symbols at every node.
  constexpr size_t most_symbols = 16;
  Term result;
  if (!a || !b || a->symbols.size() + b->symbols.size() > most_symbols ||
      __builtin_mul_overflow(a->factor, b->factor, &result.factor)) {
    return std::nullopt;
  }
  if (result.factor != 0) std::ranges::merge(a->symbols, b->symbols, back_inserter(result.symbols));
  return result;
}

std::optional<Term> divide_exactly(const std::optional<Term>& a, const std::optional<Term>& b) {
  if (!a || !b || b->factor <= 0 || a->factor % b->factor != 0 ||
      !std::ranges::includes(a->symbols, b->symbols)) {
    return std::nullopt;
  }
  Term result{a->factor / b->factor};
  std::ranges::set_difference(a->symbols, b->symbols, back_inserter(result.symbols));
  return result;
}

std::optional<Term> add(const std::optional<Term>& a, const std::optional<Term>& b) {
  if (!a || !b) return std::nullopt;
  if (a->factor == 0) return b;
  if (b->factor == 0) return a;
  Term result = *a;
  if (a->symbols != b->symbols || __builtin_add_overflow(a->factor, b->factor, &result.factor))
    return std::nullopt;
  if (result.factor == 0) result.symbols.clear();
  return result;
}

std::optional<Term> product(const Terms& terms) {
  std::optional<Term> result = Term{};
  for (const auto& term : terms) result = multiply(result, term);
  return result;
}

}  // namespace planish
