# Saves small made-up objects of the kinds that users bring from R. Run in this folder: Rscript make_objects.R
suppressMessages(library(SummarizedExperiment))
beta <- matrix(c(0.25, 0.75, 0.125, NA, 0.5, 0.375), 3, dimnames = list(c("cg02", "cg01", "cg03"), c("1_A", "s2")))
pheno <- data.frame(group = factor(c("b", "a"), c("b", "a")), age = c(NA, 40L), smoker = c(TRUE, NA), note = c("é", NA))
ranges <- GRanges(c("chr2", "chr17", "chr17"), IRanges(c(7, 100, 150), width = 1), gene = c("A", "B", NA))
genome(ranges) <- "hg38"
experiment <- function(...) SummarizedExperiment(list(...), rowRanges = ranges, colData = pheno)
rownames(pheno) <- colnames(beta)

saveRDS(experiment(CN = beta * 9, Beta = beta), "ranged.rds")
saveRDS(experiment(M = log2(beta / (1 - beta))), "m_values.rds")
saveRDS(experiment(Meth = 800 * beta, Unmeth = 800 * (1 - beta)), "signals.rds", compress = "xz")
saveRDS(experiment(Red = beta, Green = beta), "raw.rds")
frame <- data.frame(id = rownames(beta), beta, row.names = NULL)
myLoad <- list(beta = beta, M = beta * 3, detP = beta / 100, pd = data.frame(Sample_Name = c("s2", "1_A"), dose = 2:1))
save(myLoad, file = "champ.rda")
save(beta, frame, file = "several.rda")
