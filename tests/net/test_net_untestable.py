"""Probes and samples that cannot be tested change nothing for the others."""

from net import studies
from net.tools import assert_same_tables, baseline, every, run


@every()
def test_probes(name, kind):
    # These tools do not compare the groups, and so can test a probe that one of them lacks.
    compares_groups = name not in ("cox", "eqtm", "null_check", "segment_blocks")
    study = studies.with_untestable_probes(studies.make(kind), lacking_in_a_group=compares_groups)
    assert_same_tables(run(name, study)[1], baseline(name, kind))


# Without a design, a sample needs no variables.
@every(lambda name: name != "segment_blocks")
def test_samples(name, kind):
    study = studies.with_untestable_samples(studies.make(kind))
    assert_same_tables(run(name, study)[1], baseline(name, kind))
