"""CEOE-Net: three attention-and-STFT networks on fused images, weighted by chaotic evolution."""
