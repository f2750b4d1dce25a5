# SPDX-License-Identifier: MIT
"""What the manual promises, as a slow and exact program, and random input to compare it on.

It shares no code and no method with the product. To add an algorithm, give it a class in
algorithms.py and its keys in generate.py. ledger.py is for the commands instead.
"""
