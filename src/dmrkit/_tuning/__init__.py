"""The constants that shape p-values and that no theory fixes, each with what it does and how it was chosen.

Three more are at the top of _kernels/exact_tails.py, since they are compiled in. They concern eqtm alone.
"""
