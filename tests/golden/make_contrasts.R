# limma's contrasts on the study that make.R wrote. Run in this folder: Rscript make_contrasts.R
library(limma)
s <- read.delim("samples.tsv")
betas <- pmin(pmax(as.matrix(read.delim("betas.tsv", row.names = 1)), 0.001), 0.999)
y <- log2(betas / (1 - betas))
design <- model.matrix(~ 0 + site + age, s)
halves <- makeContrasts((sitey + sitez) / 2 - sitex, levels = design)

tested <- function(fit, column = 1) {
  with(eBayes(fit), data.frame(estimate = coefficients[, column], statistic = t[, column], pvalue = p.value[, column]))
}
# The first 60 probes have no missing value, and there contrasts.fit is exact.
complete <- y[1:60, ]
fewer <- -which(s$site == "z")[1:8]
sizes <- table(s$site[fewer])
rest <- c(-sizes["x"], y = sizes[["x"]] + sizes[["z"]], -sizes["z"], age = 0) / (sizes[["x"]] + sizes[["z"]])

# With missing values it is not, so the model is fitted with the contrast as its last coefficient.
refit <- design %*% solve(rbind(c(1, 0, 0, 0), c(0, 1, -1, 0), c(0, 0, 0, 1), t(halves)))
exact <- tested(lmFit(y, refit, weights = s$weight), 4)
approximate <- tested(contrasts.fit(lmFit(y, design, weights = s$weight), halves))
message("contrasts.fit's t is off by up to ", signif(max(abs(approximate$statistic / exact$statistic - 1)), 2))

cases <- list(
  halves = tested(contrasts.fit(lmFit(complete, design), halves)),
  rest = tested(contrasts.fit(lmFit(complete[, fewer], design[fewer, ]), unname(rest))),
  missing = exact
)
table <- do.call(rbind, Map(function(case, x) data.frame(case, signif(x, 10)), names(cases), cases))
write.table(table, "contrasts.tsv", sep = "\t", quote = FALSE, row.names = FALSE)
