// The GPU kernels of roi_pool(method="max").
//
// The plain algorithm is that of cpu.cc: a bin is the maximum over its window of cells. Here a
// thread searches one window for a pack of four channels, so that a warp reads consecutive memory.
//
//   1. A first launch finds every bin's window, once for all channels.
//   2. The gradient searches the window again, and adds with atomics (gpu/scatter.h).
#include "cc/ops/roi_max_pool/op.h"

#include "cc/common/rois/gpu_bad_rois.h"
#include "cc/gpu/scatter.h"
#include "cc/ops/roi_max_pool/geometry.h"

namespace detops {
namespace {

struct alignas(16) Window {
  int32_t image;       // -1 for a bad ROI
  int32_t first_cell;  // y * width + x
  int32_t height, width;

  DETOPS_INLINE bool empty() const { return height <= 0 || width <= 0; }
};

// Found once a bin, as the divisions would cost each thread more than its pooling does.
const Window* FindWindows(const Gpu& gpu, const MaxPoolGeometry& geometry) {
  Window* windows = gpu.Scratch<Window>(geometry.bins());
  const int64_t per_roi = geometry.rows * geometry.cols;
  gpu.ForEach(geometry.rois.count(), per_roi, [=] DETOPS_DEVICE(int64_t roi, int64_t bin) {
    const int64_t image = geometry.rois.Image(roi);
    const Range ys = geometry.Cells(roi, kY, bin / geometry.cols);
    const Range xs = geometry.Cells(roi, kX, bin % geometry.cols);
    windows[roi * per_roi + bin] =
        image < 0 ? Window{geometry.IsBad(roi) ? -1 : 0, 0, 0, 0}
                  : Window{static_cast<int32_t>(image),
                           static_cast<int32_t>(ys.begin * geometry.width + xs.begin),
                           static_cast<int32_t>(ys.size()), static_cast<int32_t>(xs.size())};
  });
  return windows;
}

template <typename R>
struct Maxima {
  Pack<R> values;
  Pack<int32_t> cells;
};

template <typename T>
DETOPS_DEVICE Maxima<Real<T>> Argmax(const Rows<const T>& features, Plane plane, Window window,
                                     int64_t pack) {
  Maxima<Real<T>> best;
  for (int i = 0; i < kPack; ++i) {
    best.values[i] = -INFINITY;
    best.cells[i] = window.first_cell;
  }
  for (int32_t y = 0; y < window.height; ++y) {
    const int32_t first = window.first_cell + y * static_cast<int32_t>(plane.width);
    for (int32_t cell = first; cell < first + window.width; ++cell) {
      const Pack<Real<T>> values = features.Read(plane.At(0, cell), pack);
      for (int i = 0; i < kPack; ++i) {
        if (Beats(values[i], best.values[i])) {
          best.values[i] = values[i];
          best.cells[i] = cell;
        }
      }
    }
  }
  return best;
}

// Writes 0 for an empty bin, NaN for a bad ROI's, and else choose(plane, pack, maxima).
template <typename T, typename Args, typename Choose>
void PoolBins(const Gpu& gpu, const RoiMaxPoolAttrs& op, const Args& args, Choose choose) {
  const MaxPoolGeometry geometry(op, args);
  const Window* windows = FindWindows(gpu, geometry);
  const Rows<const T> features(args.features.data, geometry.channels);
  const Rows<T> pooled(args.pooled.data, geometry.channels);
  gpu.ForEach(geometry.bins(), pooled.packs(), [=] DETOPS_DEVICE(int64_t bin, int64_t pack) {
    const Window window = windows[bin];
    const Plane plane = geometry.PlaneOf(window.image);
    Pack<Real<T>> result{};
    if (window.image < 0) result = NanPack<Real<T>>();
    if (!window.empty()) result = choose(plane, pack, Argmax(features, plane, window, pack));
    pooled.Write(bin * geometry.channels, pack, result);
  });
}

template <typename T>
void Run(const Gpu& gpu, const RoiMaxPool& op, const RoiMaxPool::Args<T>& args) {
  PoolBins<T>(gpu, op, args, [] DETOPS_DEVICE(Plane, int64_t, const Maxima<Real<T>>& best) {
    return best.values;
  });
}

template <typename T>
void Run(const Gpu& gpu, const RoiMaxPoolSelect& op, const RoiMaxPoolSelect::Args<T>& args) {
  const Rows<const T> values(args.values.data, args.values.shape[3]);
  PoolBins<T>(gpu, op, args,
              [=] DETOPS_DEVICE(Plane plane, int64_t pack, const Maxima<Real<T>>& best) {
                Pack<Real<T>> chosen;
                for (int i = 0; i < kPack; ++i) {
                  chosen[i] = values.Read(plane.At(0, best.cells[i]), pack)[i];
                }
                return chosen;
              });
}

template <typename T>
void Run(const Gpu& gpu, const RoiMaxPoolGrad& op, const RoiMaxPoolGrad::Args<T>& args) {
  using R = Real<T>;
  const MaxPoolGeometry geometry(op, args);
  const int64_t channels = geometry.channels;
  const Window* windows = FindWindows(gpu, geometry);
  const Rows<const T> features(args.features.data, channels), grads(args.grad.data, channels);
  const SumTarget<T> target = {args.features_grad.data, args.features.size(), channels, channels,
                               geometry.bins()};
  Scatter(gpu, target, geometry.bins(), grads.packs(),
          [=] DETOPS_DEVICE(int64_t bin, int64_t pack, const Sums<R>& sums) {
            const Window window = windows[bin];
            if (window.empty()) return;
            const Plane plane = geometry.PlaneOf(window.image);
            const Pack<R> grad = grads.Read(bin * channels, pack);
            const Pack<int32_t> cells = Argmax(features, plane, window, pack).cells;
            for (int i = 0; i < kPack; ++i) {
              if (grads.Has(pack, i)) sums.Add(plane.At(0, cells[i]) + pack * kPack + i, grad[i]);
            }
          });
  FillImagesWithNan(gpu, args.features_grad,
                    ImagesOfBadRois(gpu, geometry, args.features.shape[0]));
}

}  // namespace

DETOPS_KERNEL(RoiMaxPool)
DETOPS_KERNEL(RoiMaxPoolGrad)
DETOPS_KERNEL(RoiMaxPoolSelect)

}  // namespace detops
