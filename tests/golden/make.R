# Simulates a small study and records what limma and vegan return for it. Run in this folder: Rscript make.R
# The files here are from limma 3.54.1 and vegan 2.6-4.
suppressMessages({library(limma); library(vegan)})
set.seed(1)
n <- 36; m <- 120
s <- data.frame(
  id = sprintf("s%02d", 1:n), group = rep(c("a", "b"), n / 2), site = sample(rep(c("x", "y", "z"), n / 3)),
  age = round(runif(n, 20, 80)), person = sprintf("p%02d", c(rep(1:10, each = 2), rep(11:12, each = 3), 13:22)),
  weight = round(runif(n, 0.5, 2), 2)
)
level <- runif(m, -4, 4)
spread <- (0.25 + 0.04 * abs(level)) * sqrt(6 / rchisq(m, 6)) * ifelse(1:m %% 40 == 0, 4, 1)
noise <- matrix(rnorm(m * n), m) + 0.7 * matrix(rnorm(m * 22), m)[, factor(s$person)]
y <- level + spread * (noise + outer(rnorm(m) * (1:m <= 30), s$group == "b"))
betas <- round(2^y / (1 + 2^y), 4)
betas[61:m, ][sample(60 * n, 40)] <- NA
dimnames(betas) <- list(sprintf("cg%03d", 1:m), s$id)
save_tsv <- function(x, name) write.table(x, name, sep = "\t", quote = FALSE, row.names = FALSE)
save_tsv(data.frame(id = rownames(betas), betas), "betas.tsv")
save_tsv(s, "samples.tsv")
save_tsv(data.frame(id = rownames(betas), chrom = "chr1", position = 100 * 1:m), "probes.tsv")

betas <- pmin(pmax(betas, 0.001), 0.999)
y <- log2(betas / (1 - betas))
design <- model.matrix(~ age + group, s)
last <- function(fit, ...) with(eBayes(fit, ...), data.frame(statistic = t[, ncol(t)], pvalue = p.value[, ncol(t)]))
joint <- topTable(eBayes(lmFit(y[1:60, ], model.matrix(~ age + site, s))), 3:4, number = m, sort.by = "none")
consensus <- duplicateCorrelation(y, design, block = s$person)$consensus.correlation
cases <- list(
  plain = last(lmFit(y, design)),
  trend = last(lmFit(y, design), trend = TRUE),
  robust = last(lmFit(y, design), robust = TRUE),
  both = last(lmFit(y, design), trend = TRUE, robust = TRUE),
  weights = last(lmFit(y, design, weights = s$weight)),
  blocked = last(lmFit(y, design, block = s$person, correlation = consensus)),
  contrast = last(lmFit(y, model.matrix(~ age + factor(site, c("y", "x", "z")), s))),
  interaction = last(lmFit(y, model.matrix(~ age * group, s))),
  joint = data.frame(statistic = joint$F, pvalue = joint$P.Value)
)
save_tsv(do.call(rbind, Map(function(case, x) data.frame(case, signif(x, 9)), names(cases), cases)), "limma.tsv")

region <- t(y[21:50, ])
fits <- list(
  group = rda(region ~ group, s),
  site = rda(region ~ site + Condition(age), s),
  two = rda(region ~ group + age + Condition(site), s)
)
describe <- function(case, fit) {
  test <- anova(fit, permutations = 99999)
  data.frame(
    case, r2 = RsquareAdj(fit)$r.squared, r2_adj = RsquareAdj(fit)$adj.r.squared, statistic = test$F[1],
    total_inertia = fit$tot.chi, eig1 = fit$CCA$eig[1], resid_eig1 = fit$CA$eig[1], pvalue = test$`Pr(>F)`[1]
  )
}
save_tsv(do.call(rbind, Map(describe, names(fits), fits)), "vegan.tsv")
save_tsv(signif(data.frame(fits$two$CCA$wa), 9), "vegan_scores.tsv")
save_tsv(signif(data.frame(fits$two$CCA$v), 9), "vegan_loadings.tsv")
