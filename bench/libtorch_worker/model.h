// What the worker does with a message. It knows nothing of epochalloc.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

class Model {
 public:
  Model();
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model();

  // Runs one request: a dict with "tokens" (a list of int) and "image" (a matrix of patches), as
  // written by torch.save. Keeps a small embedding of it, and returns a checksum.
  int64_t handle(const std::vector<char>& message);

 private:
  struct State;
  std::unique_ptr<State> state_;
};
