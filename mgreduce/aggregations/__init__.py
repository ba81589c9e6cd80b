"""One aggregation for each family of calls. `contract.py` says what they have in common."""
