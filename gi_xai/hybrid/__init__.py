"""The GI hybrid: EfficientNet-B3, ResNet-50 and Swin-T in one network, under a boosted stack."""
