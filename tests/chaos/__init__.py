"""The fault test behind `scripts/chaos`. Other tests borrow its private clusters and clients."""
