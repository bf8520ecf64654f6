"""The rules of `pruner check`, with their policy and baseline.

To add a rule, define a `Rule` next to its check function and list it in `registry.RULES`.
"""
