#pragma once

#include <cstdint>

// Whether the bytes lie within one of the mock device's allocations.
bool IsOnDevice(const void* data, uint64_t size);
