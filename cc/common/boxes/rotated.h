// Rotated boxes and their overlap.
//
// A box is (cx, cy, width, height, angle). The point (u, v) of its own frame lies at
// (cx + u cos - v sin, cy + u sin + v cos).
//
// Clipping one polygon by another must decide on which side of an edge each corner lies, and goes
// wrong where edges coincide. Here nothing is decided. In the first box's frame, every point of the
// second box's outline is clamped to the first box. The clamped outline encloses exactly their
// intersection, and Green's theorem gives its area as the integral of x dy. That is continuous in
// every input, so shared edges and equal angles are not special. Float64 keeps thin boxes accurate.
#pragma once

#include "cc/common/boxes/box.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// By default it is one that overlaps nothing.
struct RotatedBox {
  Box<float> hull = {NAN, NAN, NAN, NAN};  // the upright box around it
  double cx = 0, cy = 0, half_width = 0, half_height = 0, cos = 1, sin = 0;

  DETOPS_INLINE double area() const { return 4 * half_width * half_height; }
};

template <typename R>
DETOPS_HOST_DEVICE RotatedBox RotatedBoxAt(const R* row) {
  const double cx = row[0], cy = row[1], width = row[2], height = row[3], angle = row[4];
  if (!(IsFinite(cx + cy + width + height + angle) && width > 0 && height > 0)) return {};
  const double cos = std::cos(angle), sin = std::sin(angle);
  const double reach_x = (width * std::abs(cos) + height * std::abs(sin)) / 2;
  const double reach_y = (width * std::abs(sin) + height * std::abs(cos)) / 2;
  const double hull[] = {cx - reach_x, cy - reach_y, cx + reach_x, cy + reach_y};
  return {BoxAt(hull), cx, cy, width / 2, height / 2, cos, sin};
}

// Holds for the hulls of all boxes that overlap: rounding to float32 keeps their edges' order.
template <typename V>
DETOPS_INLINE auto Touch(const Box<V>& a, const Box<V>& b) {
  return (a.x1 <= b.x2) & (b.x1 <= a.x2) & (a.y1 <= b.y2) & (b.y1 <= a.y2);
}

struct Point {
  double x, y;
};

// The mean of Clamp(x, -limit, limit) as x runs from `a` to `b`.
DETOPS_INLINE double MeanOfClamped(double a, double b, double limit) {
  const double low = Min(a, b), high = Max(a, b);
  const double first = Clamp(low, -limit, limit), last = Clamp(high, -limit, limit);
  const double below = Max(Min(high, -limit) - low, 0.0), above = Max(high - Max(low, limit), 0.0);
  const double within = last - first, length = below + within + above;
  return length > 0 ? (within * (first + last) / 2 + (above - below) * limit) / length : first;
}

// The integral of x dy along an edge whose points are clamped to within `limit` of the origin.
DETOPS_INLINE double ClampedIntegral(Point from, Point to, Point limit) {
  const double first = Clamp(from.y, -limit.y, limit.y), last = Clamp(to.y, -limit.y, limit.y);
  if (first == last) return 0;
  const double slope = (to.x - from.x) / (to.y - from.y);
  return (last - first) * MeanOfClamped(from.x + (first - from.y) * slope,
                                        from.x + (last - from.y) * slope, limit.x);
}

DETOPS_HOST_DEVICE inline double Intersection(const RotatedBox& a, const RotatedBox& b) {
  // `b` in the frame of `a`: its turn, its centre, and the steps from there to its edges.
  const double cos = a.cos * b.cos + a.sin * b.sin, sin = a.cos * b.sin - a.sin * b.cos;
  const double dx = b.cx - a.cx, dy = b.cy - a.cy;
  const Point centre = {dx * a.cos + dy * a.sin, dy * a.cos - dx * a.sin};
  const Point u = {b.half_width * cos, b.half_width * sin};
  const Point v = {-b.half_height * sin, b.half_height * cos};

  // Boxes that are apart along one of their four axes get exactly 0, not a rounding error.
  const double along = std::abs(cos), across = std::abs(sin);
  if (std::abs(centre.x) >= a.half_width + std::abs(u.x) + std::abs(v.x) ||
      std::abs(centre.y) >= a.half_height + std::abs(u.y) + std::abs(v.y) ||
      std::abs(dx * b.cos + dy * b.sin) >=
          b.half_width + a.half_width * along + a.half_height * across ||
      std::abs(dy * b.cos - dx * b.sin) >=
          b.half_height + a.half_width * across + a.half_height * along) {
    return 0;
  }

  const auto corner = [&](double i, double j) {
    return Point{centre.x + i * u.x + j * v.x, centre.y + i * u.y + j * v.y};
  };
  const Point corners[] = {corner(-1, -1), corner(1, -1), corner(1, 1), corner(-1, 1)};
  double area = 0;
  for (int n = 0; n < 4; ++n) {
    area += ClampedIntegral(corners[n], corners[(n + 1) % 4], {a.half_width, a.half_height});
  }
  return area;
}

// From 0 to 1, and never NaN.
DETOPS_HOST_DEVICE inline double Iou(const RotatedBox& a, const RotatedBox& b) {
  if (!Touch(a.hull, b.hull)) return 0;
  const double shared = Intersection(a, b), joint = a.area() + b.area() - shared;
  return shared > 0 && joint > 0 ? Min(shared / joint, 1.0) : 0;
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
