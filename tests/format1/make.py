"""Write the contents of files.tar.xz. They show format 1, so run this with dmrkit 0.1.0 (commit 865e3cc) alone."""

from pathlib import Path

import dmrkit as dk

here, study = Path(__file__).parent, dk.datasets.simulate(64, 240, n_regions=3, effect=2.0)
for name, half in (("a", study[:32]), ("b", study[32:])):
    dk.tl.dmrff_summary(half.copy(), "group").write_h5ad(here / f"cohort_{name}.h5ad", compression="gzip")
dk.pp.sva(study, "group", n_sv=1)
dk.tl.segment_blocks(study)
for tool in (dk.tl.ewas, dk.tl.gbdmr, dk.tl.scan):
    tool(study, "group", covariates=["age", "sva"])
dk.tl.rda_region(study, "group", region=["chr1", "chr2"], n_perms=99)
dk.tl.null_check(study, "ewas", n_shuffles=3)
study.write_h5ad(here / "study.h5ad", compression="gzip")
