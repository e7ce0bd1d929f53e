// What C and C++ programs do with memory. It takes the arguments of program.py, and answers as that
// does, but marks no epochs.
#include <barrier>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <thread>
#include <vector>

namespace {

using Random = std::mt19937_64;
using Block = std::unique_ptr<char, decltype([](char* block) { std::free(block); })>;
using Blocks = std::vector<Block>;
// Takes about how many bytes to go through, and the blocks that outlive the round. What it returns
// is kept until every thread has finished the round.
using Round = std::function<Blocks(size_t, Blocks&)>;

// Each order of magnitude is as likely as the next.
size_t any_size(Random& random, double least, double most) {
  const double share = std::uniform_real_distribution<>()(random);
  return static_cast<size_t>(least * std::pow(most / least, share));
}

Block written(void* block, size_t bytes) {
  if (block == nullptr) std::abort();
  return Block(static_cast<char*>(std::memset(block, 1, bytes)));
}

Block filled(size_t bytes) { return written(std::malloc(bytes), bytes); }

// Nodes of many sizes, of which some survive.
Round nodes(Random& random) {
  return [most = any_size(random, 32, 40'000), every = any_size(random, 20, 2000)](size_t size,
                                                                                   Blocks& kept) {
    Blocks blocks;
    Random sizes(kept.size());
    for (size_t count = 1; count < size / (most / 2 + 32); ++count) {
      (count % every == 0 ? kept : blocks).push_back(filled(1 + sizes() % most));
    }
    return blocks;
  };
}

// Buffers of a power of two and a header, as network code has them.
Round packets(Random& random) {
  return [bytes = (size_t{1024} << random() % 9) + 16 * (random() % 4)](size_t size, Blocks&) {
    Blocks blocks(1 + size / bytes);
    for (Block& block : blocks) block = filled(bytes);
    return blocks;
  };
}

// Hash tables from calloc, with few entries.
Round tables(Random& random) {
  return [bytes = any_size(random, 16e3, 64e6), gap = any_size(random, 2e4, 4e6)](size_t size,
                                                                                  Blocks&) {
    Blocks blocks(1 + 4 * size / bytes);
    for (Block& block : blocks) {
      block = written(std::calloc(1, bytes), 1);
      for (size_t offset = 0; offset < bytes; offset += gap) block.get()[offset] = 1;
    }
    return blocks;
  };
}

// Buffers that grow in turn, by a fixed step.
Round logs(Random& random) {
  return
      [count = any_size(random, 1, 300), step = any_size(random, 500, 2e4)](size_t size, Blocks&) {
        Blocks blocks(count);
        for (size_t bytes = 0; bytes * count < size; bytes += step) {
          for (Block& block : blocks) {
            block = written(std::realloc(block.release(), bytes + step), 1);
            std::memset(block.get() + bytes, 1, step);
          }
        }
        return blocks;
      };
}

// Aligned buffers for direct I/O, a few at a time.
Round aligned(Random& random) {
  return [alignment = size_t{64} << random() % 12](size_t size, Blocks&) {
    Blocks blocks(16);
    for (size_t count = 0; count < size / alignment / 8; ++count) {
      blocks[count % 16] = written(std::aligned_alloc(alignment, 2 * alignment), 2 * alignment);
    }
    return blocks;
  };
}

// A new thread for each task, whose result outlives it.
Round tasks(Random& random) {
  return [most = any_size(random, 64, 20'000)](size_t size, Blocks& kept) {
    Blocks results;
    for (size_t task = 0; task < std::min<size_t>(1 + size / most / 100, 300); ++task) {
      std::thread([&] {
        for (size_t count = 0; count < 100; ++count)
          results.push_back(filled(1 + count * most / 100));
        kept.push_back(filled(100));
      }).join();
    }
    return results;
  };
}

}  // namespace

int main(int count, char** arguments) {
  if (count < 6) return 2;
  const std::map<std::string, Round (*)(Random&)> habits = {
      {"nodes", nodes}, {"packets", packets}, {"tables", tables},
      {"logs", logs},   {"aligned", aligned}, {"tasks", tasks}};
  Random random(std::strtoul(arguments[1], nullptr, 10));
  const size_t threads = std::strtoul(arguments[2], nullptr, 10);
  const size_t size = (std::strtoul(arguments[3], nullptr, 10) << 20) / threads;
  std::vector<Round> rounds;
  for (int index = 5; index < count; ++index) rounds.push_back(habits.at(arguments[index])(random));

  std::string line;
  std::getline(std::cin, line);
  std::cout << "0\n" << std::flush;
  std::getline(std::cin, line);
  const std::clock_t began = std::clock();
  std::barrier together(static_cast<ptrdiff_t>(threads));
  const auto serve = [&](bool answers) {
    Blocks kept;
    for (const size_t divisor : {1, 4, 1, 1, 4, 1}) {
      for (const Round& run : rounds) {
        const Blocks result = run(size / divisor, kept);
        together.arrive_and_wait();
      }
    }
    together.arrive_and_wait();
    if (answers) {
      std::cout << (std::clock() - began) * (1'000'000'000 / CLOCKS_PER_SEC) << '\n' << std::flush;
      std::getline(std::cin, line);
    }
    together.arrive_and_wait();
  };
  std::vector<std::jthread> others;
  while (others.size() + 1 < threads) others.emplace_back(serve, false);
  serve(true);
}
