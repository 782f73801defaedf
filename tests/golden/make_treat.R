# Records limma's treat for the M-values of the study that make.R wrote. Run in this folder: Rscript make_treat.R
library(limma)
s <- read.delim("samples.tsv")
betas <- as.matrix(read.delim("betas.tsv", row.names = 1))
betas <- pmin(pmax(betas, 0.001), 0.999)
m <- log2(betas / (1 - betas))

cases <- list(
  plain = list(~group, 0.3), covariates = list(~ age + site + group, 0.3), continuous = list(~ group + age, 0.005),
  trend = list(~group, 0.3, trend = TRUE), robust = list(~group, 0.3, robust = TRUE)
)
tables <- lapply(names(cases), function(name) {
  case <- cases[[name]]
  design <- model.matrix(case[[1]], s)
  fit <- treat(lmFit(m, design), lfc = case[[2]], trend = isTRUE(case$trend), robust = isTRUE(case$robust))
  top <- topTreat(fit, ncol(design), number = Inf, sort.by = "none")
  data.frame(case = name, t = signif(top$t, 8), p = signif(top$P.Value, 8), fdr = signif(top$adj.P.Val, 8))
})
write.table(do.call(rbind, tables), "treat.tsv", sep = "\t", quote = FALSE, row.names = FALSE)
