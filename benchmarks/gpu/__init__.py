"""The GPU benchmark: detops's CUDA kernels beside torchvision's and plain PyTorch."""
