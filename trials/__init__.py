"""Random problems with independent reference posteriors, which test that `ok` can be relied on.

Only `fitting.py` imports bpinn, and only its public API. `coverage/fitting.py` goes beneath that,
to write no run folder. See docs/trials.md.
"""
