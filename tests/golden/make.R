# Simulates a small study and records what the original tools return for it. Run in this folder: Rscript make.R
# It needs the packages below, and comb-p on the PATH. versions.tsv lists those that made the files here.
suppressMessages({
  library(limma); library(vegan); library(sva); library(EpiDISH); library(dmrff); library(DMRcate)
  library(bumphunter); library(seqlm); library(gbdmr); library(maxLik); library(numDeriv); library(GenomicRanges)
})
save_tsv <- function(x, name) {
  x <- rapply(as.data.frame(x), signif, "numeric", how = "replace", digits = 10)
  write.table(x, paste0(name, ".tsv"), sep = "\t", quote = FALSE, row.names = FALSE)
}
save_cases <- function(cases, name) save_tsv(do.call(rbind, Map(data.frame, case = names(cases), cases)), name)

# The study ----

set.seed(1)
n <- 36
s <- data.frame(
  id = sprintf("s%02d", 1:n), group = rep(c("a", "b"), n / 2), site = sample(rep(c("x", "y", "z"), n / 3)),
  age = round(runif(n, 20, 80)), person = sprintf("p%02d", c(rep(1:10, each = 2), rep(11:12, each = 3), 13:22)),
  weight = round(runif(n, 0.5, 2), 2)
)
case <- as.numeric(s$group == "b")
as_betas <- function(y) round(2^y / (1 + 2^y), 4)

# Chromosome 1 has evenly spaced probes with unequal variances, an effect of the person, and missing values.
m <- 120
level <- runif(m, -4, 4)
spread <- (0.25 + 0.04 * abs(level)) * sqrt(6 / rchisq(m, 6)) * ifelse(1:m %% 40 == 0, 4, 1)
noise <- matrix(rnorm(m * n), m) + 0.7 * matrix(rnorm(m * 22), m)[, factor(s$person)]
even <- as_betas(level + spread * (noise + outer(rnorm(m) * (1:m <= 30), case)))
even[61:m, ][sample(60 * n, 40)] <- NA

# Chromosomes 2 and 3 have clusters of correlated probes and a hidden batch. Every third cluster differs by group.
sizes <- sample(rep(c(1, 2, 3, 5, 7, 10), 10))
cluster <- rep(seq_along(sizes), sizes)
m <- length(cluster)
rho <- runif(length(sizes), 0.1, 0.8)[cluster]
noise <- sqrt(rho) * matrix(rnorm(length(sizes) * n), ncol = n)[cluster, ] + sqrt(1 - rho) * rnorm(m * n)
effect <- (rnorm(length(sizes), 0, 2) * (seq_along(sizes) %% 3 == 0))[cluster] * runif(m, 0.3, 1.3)
batch <- outer(rnorm(m, 0, 0.5), rnorm(n))
level <- runif(length(sizes), -3, 3)[cluster] + rnorm(m, 0, 0.3)
clustered <- as_betas(level + 0.4 * sqrt(12 / rchisq(m, 12)) * (noise + batch + outer(effect, case)))
chrom <- ifelse(cluster <= length(sizes) / 2, "chr2", "chr3")
gaps <- ifelse(duplicated(cluster), sample(10:300, m, TRUE), sample(400:4000, m, TRUE))

betas <- rbind(even, clustered)
dimnames(betas) <- list(sprintf("cg%03d", 1:nrow(betas)), s$id)
p <- data.frame(
  id = rownames(betas), chrom = c(rep("chr1", 120), chrom), position = c(100 * 1:120, ave(gaps, chrom, FUN = cumsum))
)
# Chromosome 1 has a file of its own, as many tests need no more.
save_tsv(data.frame(id = p$id, betas)[1:120, ], "betas")
save_tsv(data.frame(id = p$id, betas)[-(1:120), ], "betas_clustered")
save_tsv(s, "samples")
save_tsv(p, "probes")

betas <- pmin(pmax(betas, 0.001), 0.999)
y <- log2(betas / (1 - betas))
chr1 <- y[1:120, ]
complete <- complete.cases(y)
design <- model.matrix(~ age + group, s)

# Each gene follows the probe at which it starts.
drivers <- c(20, 55, 150, 220, 300, 370)
genes <- data.frame(gene_id = paste0("gene", 1:6), chrom = p$chrom[drivers], start = p$position[drivers])
genes$end <- genes$start + 600
expression <- round(8 - 0.8 * y[drivers, ] + outer(rnorm(6, 0, 0.02), s$age) + rnorm(6 * n, 0, 0.5), 3)
save_tsv(data.frame(genes, expression), "expression")

# limma ----

last <- function(fit, ...) with(eBayes(fit, ...), data.frame(statistic = t[, ncol(t)], pvalue = p.value[, ncol(t)]))
joint <- topTable(eBayes(lmFit(y[1:60, ], model.matrix(~ age + site, s))), 3:4, number = Inf, sort.by = "none")
consensus <- duplicateCorrelation(chr1, design, block = s$person)$consensus.correlation
save_cases(list(
  plain = last(lmFit(y, design)),
  trend = last(lmFit(chr1, design), trend = TRUE),
  robust = last(lmFit(chr1, design), robust = TRUE),
  both = last(lmFit(chr1, design), trend = TRUE, robust = TRUE),
  weights = last(lmFit(chr1, design, weights = s$weight)),
  blocked = last(lmFit(chr1, design, block = s$person, correlation = consensus)),
  contrast = last(lmFit(chr1, model.matrix(~ age + factor(site, c("y", "x", "z")), s))),
  interaction = last(lmFit(chr1, model.matrix(~ age * group, s))),
  joint = data.frame(statistic = joint$F, pvalue = joint$P.Value),
  constant = last(lmFit(rbind(y[1:57, ], matrix(0, 3, n)), design))[1:57, ]
), "limma")

# DiffVar is limma on the absolute standardised residuals, here on each probe's observed samples.
deviations <- t(apply(chr1, 1, function(probe) {
  fit <- lm(probe ~ age + group, s, na.action = na.exclude)
  abs(rstandard(fit)) * sigma(fit)
}))
fit <- lmFit(deviations, design)
save_tsv(data.frame(estimate = fit$coefficients[, 3], last(fit, trend = TRUE, robust = TRUE)), "diffvar")

# vegan ----

region <- t(y[21:50, ])
fits <- list(
  group = rda(region ~ group, s),
  site = rda(region ~ site + Condition(age), s),
  two = rda(region ~ group + age + Condition(site), s)
)
save_cases(lapply(fits, function(fit) {
  test <- anova(fit, permutations = 99999)
  data.frame(
    r2 = RsquareAdj(fit)$r.squared, r2_adj = RsquareAdj(fit)$adj.r.squared, statistic = test$F[1], df = test$Df[1],
    df_resid = test$Df[2], total_inertia = fit$tot.chi, eig1 = fit$CCA$eig[1], resid_eig1 = fit$CA$eig[1],
    pvalue = test$`Pr(>F)`[1]
  )
}), "vegan")
save_tsv(fits$two$CCA$wa, "vegan_scores")
save_tsv(fits$two$CCA$v, "vegan_loadings")

# sva and EpiDISH ----

surrogates <- function(y) sva(na.omit(y), design, design[, 1:2], n.sv = 2)$sv
save_tsv(surrogates(chr1), "sva")
save_tsv(surrogates(y), "sva_whole")
# The first three samples stand in for cell types, and the next five for mixtures.
save_tsv(epidish(betas[1:60, 4:8], betas[1:60, 1:3], method = "RPC")$estF, "fractions")

# lm, of each gene on the probes within 1,000 bases ----

pairs <- subset(merge(p, genes), position >= start - 1000 & position <= end + 1000)
regress <- function(formula) do.call(rbind, Map(function(probe_id, gene_id) {
  data <- data.frame(s, meth = y[probe_id, ], rna = expression[genes$gene_id == gene_id, ])
  row <- coef(summary(lm(formula, data)))["meth", ]
  data.frame(probe_id, gene_id, estimate = row[[1]], statistic = row[[3]], pvalue = row[[4]])
}, pairs$id, pairs$gene_id))
save_cases(list(samples = regress(rna ~ meth + age + site), within = regress(rna ~ meth + age + person)), "eqtm")

# Regions, from the complete probes. "first" and "last" are the positions of their outer probes. ----

betas <- betas[complete, ]
y <- y[complete, ]
p <- p[complete, ]
ranges <- setNames(GRanges(p$chrom, IRanges(p$position, width = 1)), p$id)
spans <- function(chrom, first, last, ...) data.frame(chrom, first, last, ...)[order(paste(chrom), first), ]
least_squares <- function(samples = 1:n) {
  fit <- lmFit(y[, samples], design[samples, ])
  estimate <- fit$coefficients[, 3]
  se <- fit$stdev.unscaled[, 3] * fit$sigma
  data.frame(estimate, se, pvalue = 2 * pt(-abs(estimate / se), fit$df.residual))
}
ols <- least_squares()

dmrff_spans <- function(found) with(found, spans(
  chr, start, end, n_cpgs = n, estimate, se, statistic = z, pvalue = p.value, padj = p.adjust
))
save_tsv(dmrff_spans(dmrff(ols$estimate, ols$se, ols$pvalue, y, p$chrom, p$position)), "dmrff")
# The cohorts overlap, as dmrkit does not summarise one as small as half of this study.
cohorts <- lapply(list(1:30, 7:36), function(samples) {
  with(least_squares(samples), dmrff.pre(estimate, se, y[, samples], p$chrom, p$position))
})
save_tsv(dmrff_spans(dmrff.meta(cohorts)$dmrs), "dmrff_meta")

# cpg.annotate takes only the probes of Illumina's arrays, so dmrcate is handed limma's results directly.
tests <- topTable(eBayes(lmFit(y, design)), 3, number = Inf, sort.by = "none")
annotated <- ranges
mcols(annotated) <- with(tests, data.frame(
  stat = t, diff = lmFit(betas, design)$coefficients[, 3], rawpval = P.Value, ind.fdr = adj.P.Val,
  is.sig = adj.P.Val < 0.05
))
found <- dmrcate(new("CpGannotated", ranges = annotated), lambda = 1000, C = 2)
save_tsv(with(as.data.frame(GRanges(found@coord)), spans(
  seqnames, start, end, n_cpgs = found@no.cpgs, min_smoothed_fdr = found@min_smoothed_fdr, stouffer = found@Stouffer,
  hmfdr = found@HMFDR, fisher = found@Fisher, maxdiff = found@maxdiff, delta_beta = found@meandiff
)), "dmrcate")

found <- bumphunter(betas, design, p$chrom, p$position, coef = 3, cutoff = 0.03, maxGap = 500)$table
save_tsv(with(found, spans(chr, start, end, n_cpgs = L, estimate = value, area)), "bumphunter")

found <- as.data.frame(seqlm(betas, ranges, case))
save_tsv(with(found, spans(
  seqnames, start, end, n_cpgs = length, estimate = coef, statistic = tstat, pvalue = p.value, padj = bonferroni
)), "seqlm")

prefix <- tempfile()
bed <- data.frame(`#chrom` = p$chrom, start = p$position - 1, end = p$position, p = ols$pvalue, check.names = FALSE)
write.table(bed, paste0(prefix, ".bed"), sep = "\t", quote = FALSE, row.names = FALSE)
settings <- "pipeline -c 4 --dist 750 --acf-dist 750 --step 50 --seed 0.05 -p"
stopifnot(system2("comb-p", c(settings, prefix, paste0(prefix, ".bed"))) == 0)
save_tsv(with(read.delim(paste0(prefix, ".regions-p.bed.gz")), spans(
  X.chrom, start + 1, end, n_significant = n_probes, min_q = min_p, pvalue = z_p, padj = z_sidak_p
)), "combp")

# gbdmr() takes only the probes of the 450K array, so its fit is called block by block. That stops short of the
# optimum, and Newton's method then goes on with the package's own likelihood.
optimum <- function(fit) {
  # The last parameter is the shape, which must stay positive.
  unlog <- function(x) c(head(x, -1), exp(tail(x, 1)))
  loglik <- function(x) fit$objectiveFn(unlog(x))
  start <- unname(c(head(coef(fit), -1), log(tail(coef(fit), 1))))
  maxNR(loglik, function(x) grad(loglik, x), function(x) hessian(loglik, x, method.args = list(d = 0.01)),
        start, control = list(tol = 1e-12, reltol = 0))
}
k <- nrow(betas)
joined <- p$chrom[-1] == p$chrom[-k] & colCors(t(betas[-1, ]), t(betas[-k, ])) > 0.5
save_tsv(do.call(rbind, lapply(split(1:k, cumsum(c(TRUE, !joined))), function(block) {
  stopped <- lapply(list(cbind(1, s$age), cbind(1, case, s$age)), get.mle.reg, Z = t(betas[block, , drop = FALSE]))
  best <- lapply(stopped, optimum)
  spans(
    p$chrom[block[1]], p$position[min(block)], p$position[max(block)], n_cpgs = length(block),
    estimate = best[[2]]$estimate[[length(block) + 1]], loglik_null = best[[1]]$maximum, loglik = best[[2]]$maximum,
    stopped_null = stopped[[1]]$maximum, stopped = stopped[[2]]$maximum
  )
})), "gbdmr")

peers <- c("base", "limma", "vegan", "sva", "EpiDISH", "dmrff", "DMRcate", "bumphunter", "seqlm", "gbdmr")
combp <- sub("version: ", "", grep("^version", readLines(paste0(prefix, ".args.txt")), value = TRUE))
save_tsv(data.frame(
  package = c(peers, "comb-p"), version = c(sapply(peers, packageDescription, fields = "Version"), combp)
), "versions")
