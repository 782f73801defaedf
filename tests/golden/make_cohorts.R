# Records what metafor, glm and survival return for the study of make.R. Run in this folder: Rscript make_cohorts.R
suppressMessages({library(metafor); library(survival)})
save_tsv <- function(x, name) {
  x <- rapply(as.data.frame(x), signif, "numeric", how = "replace", digits = 10)
  write.table(x, paste0(name, ".tsv"), sep = "\t", quote = FALSE, row.names = FALSE)
}
set.seed(2)

# Five cohorts, each of which lacks some probes ----

cohorts <- expand.grid(probe_id = sprintf("cg%02d", 1:30), cohort = letters[1:5], stringsAsFactors = FALSE)
cohorts$se <- round(runif(150, 0.1, 0.6), 4)
cohorts$estimate <- round(rnorm(150, rnorm(30, 0, 0.4), sqrt(cohorts$se^2 + c(0, 0.05, 0.3))), 4)
cohorts <- cohorts[runif(150) > 0.2, ]
save_tsv(cohorts, "cohorts")
save_tsv(do.call(rbind, lapply(split(cohorts, cohorts$probe_id), function(own) {
  do.call(rbind, lapply(c("FE", "DL", "REML"), function(method) {
    fit <- rma(own$estimate, sei = own$se, method = method, control = list(threshold = 1e-12, maxiter = 1e4, stepadj = 0.5))
    data.frame(
      probe_id = own$probe_id[1], method, estimate = fit$b[1], se = fit$se, pvalue = fit$pval, tau2 = fit$tau2, q = fit$QE,
      pvalue_heterogeneity = fit$QEp, i2 = fit$I2 / 100, pvalue_leave_one_out = max(leave1out(fit)$pval)
    )
  }))
})), "metafor")
save_tsv(do.call(rbind, lapply(split(cohorts, cohorts$probe_id), function(own) {
  control <- list(threshold = 1e-12, maxiter = 1e4, stepadj = 0.5)
  fit <- rma(own$estimate, sei = own$se, test = "adhoc", control = control)
  data.frame(probe_id = own$probe_id[1], se = fit$se, pvalue = fit$pval, ci_low = fit$ci.lb, ci_high = fit$ci.ub)
})), "metafor_adhoc")

# Outcomes, with tied times and missing values ----

s <- read.delim("samples.tsv")
betas <- as.matrix(read.delim("betas.tsv", row.names = 1))[, s$id]
betas <- pmin(pmax(betas[order(-rowSums(is.na(betas)))[c(3:8, 101:106)], ], 0.001), 0.999)
s <- transform(s, time = sample(12, 36, TRUE), died = rbinom(36, 1, 0.7), pair = rep(sprintf("t%02d", 1:18), each = 2))
save_tsv(s[c("id", "time", "died", "pair")], "follow_up")
save_tsv(do.call(rbind, lapply(rownames(betas), function(probe) {
  s$m <- log2(betas[probe, ] / (1 - betas[probe, ]))
  exact <- coxph.control(eps = 1e-11, iter.max = 100)
  fits <- list(
    logistic = glm(group == "b" ~ m + age + site, binomial, s, epsilon = 1e-14),
    matched = clogit(group == "b" ~ m + age + strata(pair), s, control = exact),
    cox = coxph(Surv(time, died) ~ m + age + site, s, control = exact),
    stratified = coxph(Surv(time, died) ~ m + age + strata(group), s, control = exact)
  )
  data.frame(probe_id = probe, case = names(fits), t(sapply(fits, function(f) c(estimate = coef(f)[["m"]], se = sqrt(vcov(f)["m", "m"])))))
})), "outcomes")
