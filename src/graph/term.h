#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/signature.h"

namespace planish {

/// A whole number times a product of dimensions that are only known at run time, such as 49 * batch.
struct Term {
  int64_t factor = 1;
  std::vector<std::string> symbols;  ///< Sorted.

  bool is_constant() const { return symbols.empty(); }
  /// False if the term depends on a size that is decided inside the graph, which may well be zero.
  bool follows_from_inputs() const;
  bool operator==(const Term&) const = default;
};

/// Entries are empty where nothing is known.
using Terms = std::vector<std::optional<Term>>;

/// These start the symbols that inference invents, inside the graph and for inputs.
inline constexpr char invented_symbol_mark = '#';
inline constexpr char unnamed_input_mark = '@';

std::optional<Term> to_term(const Dim& dim);
Terms to_terms(const Dims& dims);

/// Unknown if the term is, or if it is negative.
Dim to_dim(const std::optional<Term>& term);

/// Empty unless every term is a constant.
std::optional<std::vector<int64_t>> to_constants(const Terms& terms);

/// Each of these is empty where the result is not a term, or overflows.
std::optional<Term> multiply(const std::optional<Term>& a, const std::optional<Term>& b);
std::optional<Term> divide_exactly(const std::optional<Term>& a, const std::optional<Term>& b);
std::optional<Term> add(const std::optional<Term>& a, const std::optional<Term>& b);
std::optional<Term> product(const Terms& terms);

}  // namespace planish
