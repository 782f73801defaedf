# Records what survival's clogit returns for simulated matched sets. Run in this folder: Rscript make_matched.R
suppressMessages(library(survival))
set.seed(3)

# Two sets of every make-up from 1 against 1 to 5 against 5, one of controls alone, one of cases alone, and a large one.
sizes <- rbind(expand.grid(cases = 1:5, controls = 1:5, copy = 1:2)[1:2], c(0, 2), c(3, 0), c(25, 35))
s <- data.frame(
  set = rep(sprintf("set%02d", seq_len(nrow(sizes))), rowSums(sizes)),
  ill = unlist(Map(function(cases, controls) rep(1:0, c(cases, controls)), sizes$cases, sizes$controls))
)
n <- nrow(s)
of_set <- rnorm(nrow(sizes))[factor(s$set)]
s$age <- round(rnorm(n, 50 + 3 * s$ill, 8))
s$site <- sample(c("a", "b", "c"), n, TRUE)
s$weak <- round(of_set + rnorm(n, 0.2 * s$ill), 2)
s$strong <- round(of_set + rnorm(n, 1.5 * s$ill, 0.6), 2)
s$gappy <- ifelse(runif(n) < 0.35, NA, round(rnorm(n, -0.7 * s$ill + 0.03 * (s$age - 50)), 2))
s$age[sample(n, 8)] <- NA
write.table(s, "matched_samples.tsv", sep = "\t", quote = FALSE, row.names = FALSE)

fits <- expand.grid(probe = c("weak", "strong", "gappy"), covariates = c("", "age+site"), stringsAsFactors = FALSE)
for (i in seq_len(nrow(fits))) {
  model <- as.formula(paste("ill ~", fits$probe[i], "+", fits$covariates[i], "+ strata(set)"))
  fit <- clogit(model, s, method = "exact", control = coxph.control(eps = 1e-11, iter.max = 100))
  fits$estimate[i] <- signif(coef(fit)[[1]], 10)
  fits$se[i] <- signif(sqrt(vcov(fit)[1, 1]), 10)
}
write.table(fits, "matched.tsv", sep = "\t", quote = FALSE, row.names = FALSE)
