"""What the tools that test a variable share, from their arguments to their stored result.

1. ``study.prepare`` checks the arguments and builds the design.
2. The tool runs its tests: ``probes`` fits single probes, and ``moderated`` tests them or their means.
3. ``finish.store_tests`` adds each group's methylation (``levels``), and stores the result.

``registry`` lists the tools, and repeats a stored analysis.
"""
