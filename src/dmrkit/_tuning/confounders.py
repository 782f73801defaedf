"""The tuned constants of ``pp.sva``, which decide how surrogate variables are estimated and when it stops to ask.

Each was set by judgement. docs/benchmarks/arrays.md shows what they do together on real variables, planted batches
and shuffled labels. The constants of the sva package and of EpiDISH stay beside the code that follows those.
"""

N_SAMPLED_PROBES = 20_000
"""The most probes that the robust regression is fitted to, and that hits are counted among."""

# Whether the tested terms show in the data as a whole

N_PERMUTATIONS = 499
"""How many permutations of the tested terms that test takes."""

SHOWS_LEVEL = 0.01
"""Below this p-value the robust regression is used, and otherwise plain principal components.

It is strict because the regression adds false hits to a small study in which the variable has no effect.
"""

# Whether adjusting takes the signal away

HIT_FDR = 0.05
"""The false discovery rate at which a probe's F test counts as a hit."""

FEWEST_HITS = 10
"""With fewer hits than this, losing most of them says nothing."""

# Whether the hidden variables may be the tested terms' own biology

CLOSE_TIE = 1 / 3
"""Variables that explain more than this share of a tested contrast, beyond chance, may be its biology."""

SHARP_GROUPS_R2 = 0.9
"""Two groups of samples count as a batch if the variables' residuals explain more than this share of them."""

SAME_GROUPS_R2 = 0.8
"""Groups that follow the tested terms more closely than this are those terms, with a few samples mislabelled."""

MOST_TWO_MEANS_STEPS = 20
"""The search for such groups stops after this many steps, if they still change."""

# Which components are left out if the tied variation is kept

SURELY_TIED_LEVEL = 1e-4
"""A component that is associated with the tested terms at this p-value is always left out."""

MAYBE_TIED_LEVEL = 0.05
"""One that is associated at this p-value is left out only if adjusting loses hits."""

NEARLY_ALL_HITS = 0.8
"""Adjusting loses hits, in that sense, if it leaves less than this share of them."""
