// A LibTorch worker: dequeues a message, deserialises it, runs it, and gives its memory back.
//
//   worker QUEUE [epoch|purge|none]
//
// QUEUE is a file or a named pipe of messages, each preceded by its length in 8 bytes. The worker
// takes one command a line on standard input, as bench/workloads/worker.py does:
//   start   opens the queue with a new model and a purged heap, and replies with 0
//   next    handles a message, and replies with its checksum and the nanoseconds it took; the
//           checksum is "failed" if the message passed EPOCHALLOC_MESSAGE_LIMIT
//   costs   replies with the messages so far, and their median and largest peak in bytes
//   cpu     replies with the CPU time of all threads so far, in nanoseconds
//   ledger  replies with the bytes that are live in all, live in tensors, and cached
//   fork    hands over to a child, which replies with its process ID and takes the next commands
//   join    ends that child; its parent replies with 0
#include <c10/util/Exception.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <ctime>
#include <epochalloc/epochalloc.hpp>
#include <epochalloc/torch.hpp>
#include <fstream>
#include <functional>
#include <iostream>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "model.h"
#include "peers.h"

namespace {

constexpr uint64_t kLongestMessageBytes = uint64_t{1} << 32;

bool is_failed_allocation(const c10::Error& error) {
  return error.msg().find("DefaultCPUAllocator") != std::string::npos;
}

std::vector<char> dequeue(std::istream& queue) {
  uint64_t bytes = 0;
  if (!queue.read(reinterpret_cast<char*>(&bytes), sizeof bytes))
    throw std::runtime_error("the queue has no more messages");
  if (bytes > kLongestMessageBytes) throw std::runtime_error("a message's length is implausible");
  std::vector<char> message;
  try {
    message.resize(bytes);
  } catch (const std::bad_alloc&) {
    queue.ignore(static_cast<std::streamsize>(bytes));  // so that the next message can be read
    throw;
  }
  if (!queue.read(message.data(), std::ssize(message)))
    throw std::runtime_error("the queue ends inside a message");
  return message;
}

class Worker {
 public:
  Worker(std::string queue_path, std::string boundary)
      : queue_path_(std::move(queue_path)), boundary_(std::move(boundary)) {
    if (boundary_ != "epoch" && boundary_ != "purge" && boundary_ != "none")
      throw std::invalid_argument("'" + boundary_ + "' is not one of epoch, purge and none");
    // When a peer is being measured, its malloc keeps the tensors too.
    if (boundary_ == "epoch" || epochalloc_serves_malloc() != 0) {
      const auto installed = epochalloc::torch::install();
      if (!installed.reason.empty()) std::cerr << "worker: " << installed.reason << '\n';
    }
  }

  void start() {
    queue_ = std::ifstream(queue_path_, std::ios::binary);
    if (!queue_) throw std::runtime_error("cannot open " + queue_path_);
    model_.emplace();
    purge_();
  }

  // Nothing if the message needed more memory than it may have.
  std::optional<int64_t> handle_next() {
    if (!model_) throw std::invalid_argument("'start' must come before 'next'");
    if (boundary_ == "epoch") {
      // The message and its temporaries are gone when this ends, so their memory goes back.
      const epochalloc::Epoch epoch(label_);
      try {
        return model_->handle(dequeue(queue_));
      } catch (const std::bad_alloc&) {
        return std::nullopt;
      } catch (const c10::Error& error) {
        if (!is_failed_allocation(error)) throw;
        return std::nullopt;
      }
    }
    const int64_t checksum = model_->handle(dequeue(queue_));
    if (boundary_ == "purge") purge_();
    return checksum;
  }

 private:
  std::string queue_path_;
  std::string boundary_;
  std::ifstream queue_;
  std::optional<Model> model_;
  epochalloc::Label label_{"execute"};
  std::function<void()> purge_ = find_purge();
};

std::chrono::nanoseconds cpu_time() {
  timespec used{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

// Returns its own ID in the child, and 0 in the parent once the child has ended.
pid_t hand_over_to_child() {
  const pid_t child = fork();
  if (child == 0) return getpid();
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) < 0) throw std::runtime_error("cannot run a child");
  if (status == 0) return 0;
  const int code = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
  throw std::runtime_error("the forked child ended with status " + std::to_string(code));
}

void obey(Worker& worker, const std::string& command) {
  if (command == "start") {
    worker.start();
    std::cout << 0;
  } else if (command == "next") {
    const auto began = std::chrono::steady_clock::now();
    const std::optional<int64_t> checksum = worker.handle_next();
    const std::chrono::nanoseconds took = std::chrono::steady_clock::now() - began;
    std::cout << (checksum ? std::to_string(*checksum) : "failed") << ' ' << took.count();
  } else if (command == "costs") {
    for (const auto& [label, cost] : epochalloc::costs()) {
      std::cout << cost.count << ' ' << cost.median_peak_bytes << ' ' << cost.max_peak_bytes;
    }
  } else if (command == "cpu") {
    std::cout << cpu_time().count();
  } else if (command == "ledger") {
    const epochalloc::Stats stats = epochalloc::stats();
    std::cout << stats.live_bytes << ' ' << stats.domain_live_bytes[EPOCHALLOC_DOMAIN_TORCH] << ' '
              << stats.cached_bytes;
  } else if (command == "fork") {
    std::cout << hand_over_to_child();
  } else if (command == "join") {
    _exit(0);
  } else {
    throw std::invalid_argument("'" + command +
                                "' is not one of start, next, costs, cpu, ledger, fork and join");
  }
  std::cout << '\n' << std::flush;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc < 2 || argc > 3) throw std::invalid_argument("usage: worker QUEUE [epoch|purge|none]");
    Worker worker(argv[1], argc == 3 ? argv[2] : "epoch");
    for (std::string command; std::getline(std::cin, command);) obey(worker, command);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "worker: " << error.what() << '\n';
    return 1;
  }
}
