"""The states of `mgreduce reduce --state` and `mgreduce merge`. docs/states.md describes them."""
