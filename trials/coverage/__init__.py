"""Whether default intervals hold the truth when errors are not plain. See docs/trials.md."""
