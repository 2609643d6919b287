// Sorts what belongs to the images of a batch by image, on the CPU.
#pragma once

#include "cc/core/backend.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// The numbers of the items (ROIs, pixels) of each image, in order.
class ItemsByImage {
 public:
  // image_of(item) is -1 for an item that belongs to none.
  template <typename ImageOf>
  ItemsByImage(int64_t batch, int64_t count, ImageOf image_of) : items_(batch + 1) {
    for (int64_t item = 0; item < count; ++item) items_[image_of(item) + 1].push_back(item);
  }

  const std::vector<int64_t>& operator[](int64_t image) const { return items_[image + 1]; }

 private:
  std::vector<std::vector<int64_t>> items_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
