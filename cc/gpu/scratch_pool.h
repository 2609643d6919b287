// Scratch memory for an op that repeats its steps, since Gpu::Scratch lasts until the op ends.
#pragma once

#include "cc/gpu/gpu.h"

namespace detops {
inline namespace DETOPS_BACKEND {

class ScratchPool {
 public:
  explicit ScratchPool(const Gpu& gpu) : context_(gpu.context()) {
    context_.allocate = [this, &gpu](size_t bytes) {
      Piece* best = nullptr;
      for (Piece& piece : pieces_) {
        if (piece.is_free && piece.bytes >= bytes && (!best || piece.bytes < best->bytes)) {
          best = &piece;
        }
      }
      if (!best) best = &pieces_.emplace_back(Piece{gpu.Scratch<char>(bytes), bytes, true});
      best->is_free = false;
      return best->memory;
    };
  }
  ScratchPool(const ScratchPool&) = delete;

  // For a Gpu whose scratch may be any that the pool gave out before. That is safe, because the
  // stream runs the launches in order.
  const Context& Recycled() {
    for (Piece& piece : pieces_) piece.is_free = true;
    return context_;
  }

 private:
  struct Piece {
    void* memory;
    size_t bytes;
    bool is_free;
  };

  Context context_;
  std::vector<Piece> pieces_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
