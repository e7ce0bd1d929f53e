#include "model.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/jit/serialization/pickle.h>

#include <deque>

namespace {

constexpr int64_t kVocabulary = 4096;
constexpr int64_t kWidth = 64;
constexpr size_t kEmbeddingsKept = 512;

}  // namespace

struct Model::State {
  at::Tensor token_table = at::full({kVocabulary, kWidth}, 0.5F);
  at::Tensor mixer = at::full({kWidth, kWidth}, 1.0F / kWidth);
  std::deque<at::Tensor> embeddings;
};

Model::Model() : state_(std::make_unique<State>()) {}
Model::~Model() = default;

int64_t Model::handle(const std::vector<char>& message) {
  const c10::InferenceMode inference;
  const auto request = torch::jit::pickle_load(message).toGenericDict();
  std::vector<int64_t> tokens;
  for (const c10::IValue& token : request.at("tokens").toListRef()) tokens.push_back(token.toInt());
  const at::Tensor ids = at::tensor(tokens, at::kLong);
  const at::Tensor pixels = request.at("image").toTensor().to(at::kFloat);

  const at::Tensor words = state_->token_table.index_select(0, ids.remainder(kVocabulary));
  const at::Tensor patches = pixels.div(255).view({pixels.size(0), kWidth, -1}).mean(2);
  const at::Tensor embedding = at::cat({words, patches}).matmul(state_->mixer).relu().mean(0);

  state_->embeddings.push_back(embedding);
  if (state_->embeddings.size() > kEmbeddingsKept) state_->embeddings.pop_front();
  return ids.sum().item<int64_t>() + pixels.max().item<int64_t>() +
         embedding.gt(0).sum().item<int64_t>();
}
