"""A problem's posterior from numpy and scipy alone, which shares no code with bpinn."""
