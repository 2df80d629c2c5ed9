#pragma once

// The tests of this folder are linked to ranks that are threads, and to those of MPI.

#include "support/checks.hpp"

namespace tilemul::test {

using Engine = std::shared_ptr<Exchange>;

/// Runs `body` on each of up to four ranks.
void on_ranks(int count, const std::function<void(const Engine&)>& body);

/// Watches another exchange, whose messages it can also make short.
class Tap final : public Exchange {
 public:
  explicit Tap(Engine inner, Index longest = Index{1} << 30)
      : inner_(std::move(inner)), longest_(longest) {}

  [[nodiscard]] int rank() const override { return inner_->rank(); }
  [[nodiscard]] int ranks() const override { return inner_->ranks(); }
  [[nodiscard]] Index longest_message() const override { return longest_; }
  void maximum(std::span<Index> values) override { inner_->maximum(values); }
  void all_to_all(std::span<const Index> out, std::span<Index> in) override {
    inner_->all_to_all(out, in);
  }
  void start(std::span<const Message> sends, std::span<const Message> receives) override {
    sent = total(sends);
    received = total(receives);
    if (on_start) on_start();
    inner_->start(sends, receives);
  }
  void wait() override {
    if (on_wait) on_wait();
    inner_->wait();
  }

  Index sent = 0;
  Index received = 0;
  std::function<void()> on_start;
  std::function<void()> on_wait;

 private:
  [[nodiscard]] Index total(std::span<const Message> messages) const {
    Index bytes = 0;
    for (const Message& message : messages) {
      EXPECT_TRUE(!message.bytes.empty() && std::ssize(message.bytes) <= longest_);
      EXPECT_NE(message.rank, rank());
      bytes += std::ssize(message.bytes);
    }
    return bytes;
  }

  Engine inner_;
  Index longest_;
};

/// A matrix with random values, and NaN where they are absent or padding.
struct Sample {
  Sample(const Pattern& pattern, DType dtype, Random& random, Strides strides = Strides::row_major);
  /// Some of its block rows.
  [[nodiscard]] Sample rows(std::span<const Index> block_rows) const;

  Tensor values;
  BlockMatrix matrix;
};

/// Rows of a vector or a matrix.
Tensor rows_of(const ConstView& whole, std::span<const Index> rows,
               Strides strides = Strides::row_major);

/// Block rows of a band matrix with five blocks in a row, `reach` apart at most.
Pattern band(Range block_rows, Index count, Index side, Index reach);

/// Every rank has the same `whole` and `random`. Each judges its own rows by the reference.
void check_product(const DistributedMatrix& matrix, const BlockMatrix& whole, Random& random);

}  // namespace tilemul::test
